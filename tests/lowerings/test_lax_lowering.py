"""lowering="lax" is one reduce_window or convolution that carries the padding and dilation."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.support.stablehlo import named

IMAGE = jax.ShapeDtypeStruct((2, 10, 13, 4), np.float32)
GEOMETRY = dict(strides=(2, 1), padding=[(1, 2), (0, 1)], dilation=(1, 3), lowering="lax")
every_platform = pytest.mark.parametrize("platform", ["cpu", "cuda", "METAL"])


def kernel(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


@every_platform
@pytest.mark.parametrize(
    ("pool", "reducer"),
    [
        (jp.max_pool, "maximum"),
        (jp.min_pool, "minimum"),
        (jp.avg_pool, "add"),
        (jp.sum_pool, "add"),
    ],
)
def test_pooling(pool, reducer, platform):
    op, *others = named(
        "reduce_window", partial(pool, window=(3, 2), **GEOMETRY), IMAGE, platform=platform
    )
    # A CPU's own max can lose NaN, so a second one counts those.
    assert len(others) == (platform == "cpu" and reducer != "add")
    assert [step.name for step in op.body()] == [reducer]
    assert op.shape() == IMAGE.shape
    assert op.integers("window_dimensions") == (1, 3, 2, 1)
    assert op.integers("window_strides") == (1, 2, 1, 1)
    assert op.integers("window_dilations") == (1, 1, 3, 1)
    assert op.integers("padding") == (0, 0, 1, 2, 0, 1, 0, 0)


@pytest.mark.parametrize("pool", [jp.max_pool, jp.avg_pool, jp.l2_pool])
def test_forward_values_under_grad_come_from_reduce_window(pool):
    fn = partial(pool, window=(3, 2), **GEOMETRY)
    ops = named("reduce_window", lambda x: jax.vjp(fn, x)[0], IMAGE)
    assert {op.integers("window_dimensions") for op in ops} == {(1, 3, 2, 1)}


@every_platform
@pytest.mark.parametrize("groups", [1, 4])
def test_convolution(groups, platform):
    fn = partial(jp.conv, groups=groups, **GEOMETRY)
    (op,) = named("convolution", fn, IMAGE, kernel(3, 2, 4 // groups, 8), platform=platform)
    assert op.integers("window_strides") == (2, 1)
    assert op.integers("rhs_dilation") == (1, 3)
    assert op.integers("padding") == (1, 2, 0, 1)
    assert op.integers("feature_group_count") == (groups,)


def test_transposed_convolution():
    (op,) = named("convolution", partial(jp.conv_transpose, **GEOMETRY), IMAGE, kernel(3, 2, 4, 8))
    assert op.integers("lhs_dilation") == (2, 1)
    assert op.integers("rhs_dilation") == (1, 3)
    assert op.integers("padding") == (1, 0, 3, 2)


@pytest.mark.parametrize("lowering", ["auto", "lax", "apple"])
@pytest.mark.parametrize("window", [(1, 1), (3, 2)])
@pytest.mark.parametrize("op", [jp.conv, jp.conv_transpose])
def test_precision_reaches_every_product_on_cuda(op, window, lowering):
    fn = partial(op, strides=2, precision="highest", lowering=lowering)
    step, args = (
        jax.value_and_grad(lambda *args: fn(*args).sum(), (0, 1)),
        (IMAGE, kernel(*window, 4, 8)),
    )
    with jax.default_matmul_precision("bfloat16"):
        products = [
            o
            for name in ("convolution", "dot_general")
            for o in named(name, step, *args, platform="cuda")
        ]
    assert products
    assert all(product.text("precision_config").count("HIGHEST") == 2 for product in products)
