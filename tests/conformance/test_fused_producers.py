"""XLA may compute an operation's input once for each reader, with different rounding each time."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from tests.support.arrays import assert_close, assert_equal, normal, whole
from tests.support.variants import is_cuda_form_on_a_cpu

SHAPE = (3, 16, 14, 14)
PLANES = dict(layout="NCHW")
OPERATIONS = {
    "max": partial(jp.max_pool, window=3, strides=2, padding=1, return_indices=True),
    "tiled min": partial(jp.min_pool, window=2, return_indices=True),
    "staged max": partial(jp.max_pool, window=5, strides=1, return_indices=True),
    "large tiles": partial(jp.max_pool, window=7, return_indices=True),
    "masked max": partial(jp.max_pool, window=2, where=normal((14, 14)) < 1, return_indices=True),
    "adaptive max": partial(jp.adaptive_max_pool, output_size=(1, 3), return_indices=True),
    "median": partial(jp.median_pool, window=3, strides=1),
    "large median": partial(jp.median_pool, window=(7, 9), strides=(7, 2)),
    "footprint": partial(jp.max_pool, window=2, footprint=[[1, 0], [1, 1]], return_indices=True),
    "variance": partial(jp.var_pool, window=3),
    "norm": partial(jp.lp_pool, window=2, p=3),
    "average": partial(jp.avg_pool, window=3, padding=1),
}


def norm(x, scale, shift):
    return (x - x.mean((0, 2, 3), keepdims=True)) * scale + shift


def results(operation, produce, *arguments):
    """What `operation` gives, and which of its inputs get a gradient."""

    def total(offset):
        found = operation(produce(*arguments) - offset)
        return jax.tree.leaves(found)[0].sum(), found

    return jax.grad(total, has_aux=True)(jnp.zeros(arguments[0].shape))


def assert_as_on_a_stored_input(operation, produce, *arguments):
    fused = jax.jit(partial(results, operation, produce))(*arguments)
    stored = jax.jit(partial(results, operation, jnp.asarray))(jax.jit(produce)(*arguments))
    for result, wanted in zip(*map(jax.tree.leaves, (fused, stored)), strict=True):
        (assert_equal if result.dtype == np.int32 else assert_close)(result, wanted)


def after_a_norm(operation):
    factors = normal((1, 16, 1, 1), 1), normal((1, 16, 1, 1), 2)
    assert_as_on_a_stored_input(partial(operation, **PLANES), norm, normal(SHAPE), *factors)


@pytest.mark.parametrize("name", OPERATIONS)
def test_after_a_norm(variant, lowering, name):
    if is_cuda_form_on_a_cpu(variant):
        pytest.skip("a CPU drops the barriers that a GPU heeds")
    after_a_norm(partial(OPERATIONS[name], lowering=lowering))


@pytest.mark.parametrize("name", ["max", "large tiles", "median", "large median"])
def test_in_stock_operations(name):
    after_a_norm(jp.to_lax(OPERATIONS[name]))


@pytest.mark.parametrize("ratio", [0, 2, 3])
def test_boxes_that_come_out_on_pixels(lowering, ratio):
    """A sample on a pixel may be rounded to either side of it."""
    image, corners = normal((1, 64, 64, 2)), whole((1, 200, 2), 0, 20)
    boxes = np.concatenate(
        [corners, corners + 7 * ratio * whole((1, 200, 2), 1, 2, 1) + 6.5 * (not ratio)], -1
    )
    scale, shift = np.abs(normal((1, 200, 1), 1)) + 1, normal((1, 200, 1), 2)
    align = partial(jp.roi_align, output_size=7, sampling_ratio=ratio, lowering=lowering)
    fused = jax.jit(lambda x, a, b: align(image, x * a + b))((boxes - shift) / scale, scale, shift)
    assert_close(fused, align(image, boxes), tolerance=1e-4)
