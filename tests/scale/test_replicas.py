"""Arrays that several devices hold alike, which XLA's partitioner miscounts or misplaces."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.scale.cases import CONVOLUTIONS, WIDER_THAN_THE_IMAGE, Case, assert_same, conv, pool
from tests.scale.meshes import compile_training, mesh_of, needs_explicit_meshes, split
from tests.support.arrays import assert_equal, whole

SPACED = {
    "long strided max": pool(jp.max_pool, (80, 1), (3, 1), [(39, 40), 0]),
    "dilated max": pool(jp.max_pool, (3, 1), (3, 1), "SAME", dilation=(7, 1), lowering="lax"),
    "strided average": pool(jp.avg_pool, 3, 2, 1, lowering="lax"),
    "dilated patches": Case(partial(jp.unfold, window=(3, 1), strides=(3, 1), dilation=(2, 1))),
}


def assert_trains_as_on_one_device(case, mesh, **sizes):
    x, *others = arguments = case.arguments(**sizes)
    train = jax.jit(case.train, out_shardings=split(mesh))
    sharded = jax.device_put(x, split(mesh, case.layout))
    assert_same(train(sharded, *others), jax.jit(case.train)(*arguments))


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_mesh_axis_that_splits_nothing(name):
    assert_trains_as_on_one_device(CONVOLUTIONS[name], mesh_of(idle=2, H=2), batch=2, height=16)


@pytest.mark.parametrize("name", WIDER_THAN_THE_IMAGE)
def test_a_kernel_that_xla_would_split(name):
    case = WIDER_THAN_THE_IMAGE[name]
    assert_trains_as_on_one_device(case, mesh_of(idle=2, W=2), batch=1, height=24)


@pytest.mark.parametrize("mesh", [dict(C=4), dict(idle=2, C=2)])
@pytest.mark.parametrize("lowering", ["lax", "apple"])
def test_groups_with_one_tap(lowering, mesh):
    x, kernel = whole((2, 64, 8, 6), -3, 3), whole((64, 8, 1, 1), -3, 3, 1)
    pointwise = partial(jp.conv, groups=8, layout="NCHW", kernel_layout="OIHW", lowering=lowering)
    shardings = split(mesh_of(**mesh), "NCHW"), split(mesh_of(**mesh))
    expected = np.einsum("ngihw,goi->ngohw", x.reshape(2, 8, 8, 8, 6), kernel.reshape(8, 8, 8))
    assert_equal(jax.jit(pointwise, in_shardings=shardings)(x, kernel), expected.reshape(x.shape))


@pytest.mark.parametrize("lowering", ["auto", "lax"])
def test_an_idle_axis_that_only_jit_is_told_of(lowering):
    case = conv((3, 3), lowering=lowering)
    arguments = case.arguments(height=16)
    compiled = compile_training(case, mesh_of(idle=2, H=2), arguments)
    assert_same(compiled(*arguments), jax.jit(case.train)(*arguments))


@needs_explicit_meshes
@pytest.mark.parametrize("mesh", [dict(N=4), dict(N=4, idle=1), dict(N=2, idle=2, explicit=True)])
def test_meshes_that_are_safe_keep_xlas_kernel_gradient(mesh):
    case = conv((3, 3))
    x, *others = case.arguments(height=16, width=7)
    sharded = jax.device_put(x, split(mesh_of(**mesh), "NHWC"))
    cotangent = jax.device_put(others[1], sharded.sharding)
    assert "dot_general" not in jax.jit(case.train).lower(sharded, others[0], cotangent).as_text()


@pytest.mark.parametrize("name", SPACED)
def test_a_whole_cotangent_spread_over_a_sharded_image(name):
    case, mesh = SPACED[name], mesh_of(H=4)
    arguments = case.arguments(batch=2, height=96, width=2)
    rows, every = split(mesh, "NHWC"), split(mesh)
    train = jax.jit(
        case.train, in_shardings=(rows, every, every), out_shardings=(every, rows, every)
    )
    assert_same(train(*arguments), jax.jit(case.train)(*arguments))
