"""Sharded axes with few inputs or outputs, where XLA's partitioner gets some forms wrong."""

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.scale.cases import Case, assert_same, conv, pool
from tests.scale.meshes import mesh_of, split

# Each with its height, which is sharded.
CASES = {
    "global max": (pool(jp.adaptive_max_pool, 1), 16),
    "one max": (pool(jp.max_pool, 3), 4),
    "one average": (pool(jp.avg_pool, (5, 1), (7, 1), [(2, 0), 0]), 4),
    "one norm": (pool(jp.lp_pool, (3, 2), (4, 1), p=3), 4),
    "one grouped output": (conv((3, 2), groups=2, strides=(4, 1), padding="VALID"), 4),
    "one padded output": (conv((5, 1), strides=(3, 1), padding=[(2, 0), 0]), 4),
    "kernel as tall as the image": (conv((12, 1), strides=(2, 1), padding="VALID"), 12),
    "strided and dilated": (conv((4, 8), strides=(2, 7), dilation=(2, 1)), 8),
    "transposed, wide halos": (conv((5, 1), strides=2, dilation=3, function=jp.conv_transpose), 4),
    "two outputs of two taps": (conv((2, 3), (2, 32), strides=(2, 1), padding="VALID"), 4),
    "one tap over padding": (conv((1, 1), strides=(2, 1), padding=[(0, 3), 0]), 4),
}


def on_sharded_rows(case, height):
    x, *others = arguments = case.arguments(batch=2, height=height, width=4)
    sharded = jax.device_put(x, split(mesh_of(H=4), "NHWC"))
    assert_same(jax.jit(case.train)(sharded, *others), jax.jit(case.train)(*arguments))


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_that_of_one_device(name):
    on_sharded_rows(*CASES[name])


def test_an_accelerated_global_max():
    def stock(x):
        return jax.lax.reduce_window(x, -float("inf"), jax.lax.max, *[(1, 16, 4, 1)] * 2, "VALID")

    on_sharded_rows(Case(jp.accelerate(stock)), 16)


@pytest.mark.parametrize("lowering", ["auto", "lax"])
def test_gradients_of_a_kernel_taller_than_the_image_with_its_columns_sharded(lowering):
    options = dict(strides=(7, 2), dilation=(1, 2), lowering=lowering)
    case = conv((8, 4), (15, 4), **options)
    x, *others = arguments = case.arguments(batch=3, height=1, width=8)
    sharded = jax.device_put(x, split(mesh_of(W=4), "NHWC"))
    assert_same(jax.jit(case.train)(sharded, *others), jax.jit(case.train)(*arguments))


def on_three_columns(case, **sizes):
    """Three columns do not divide among four devices, so only a constraint can split them."""
    sharding = split(mesh_of(W=4), case.layout)
    arguments = case.arguments(width=3, **sizes)

    def train(x, *others):
        return case.train(jax.lax.with_sharding_constraint(x, sharding), *others)

    everywhere = split(mesh_of(W=4))
    sharded = jax.jit(train, in_shardings=everywhere, out_shardings=everywhere)
    assert_same(sharded(*arguments), jax.jit(case.train)(*arguments))


def test_a_cropped_transposed_convolution_of_two_taps():
    options = dict(strides=(2, 6), padding=[(6, 1), (2, 1)], lowering="lax")
    on_three_columns(conv((2, 3), (1, 1), function=jp.conv_transpose, **options), height=4)


@pytest.mark.parametrize("lowering", ["auto", "lax"])
@pytest.mark.parametrize("window", [(3, 2), (11, 9)])
def test_nan_stays_in_its_groups_kernel_gradient(lowering, window):
    case = conv(window, (4, 4), groups=4, lowering=lowering)
    x, weights, cotangent = case.arguments(batch=4, height=12, width=10)
    x[1, 5, 5, 2] = np.nan
    sharded = jax.device_put(x, split(mesh_of(N=4), "NHWC"))
    *_, (gradient, *_) = jax.jit(case.train)(sharded, weights, cotangent)
    assert np.isnan(gradient).any((0, 1, 2)).tolist() == [False, False, True, False]
