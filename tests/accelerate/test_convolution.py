"""Stock convolution and its derivative forms, with lax itself as the oracle."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxpool as jp
from tests.accelerate.support import (
    assert_accelerates,
    assert_all_replaced,
    assert_same,
    integers,
    primitives,
    with_gradients,
)

NHWC = ("NHWC", "HWIO", "NHWC")


def stock(strides=(1, 1), padding="SAME", layouts=NHWC, groups=1, **options):
    return partial(
        lax.conv_general_dilated,
        window_strides=strides,
        padding=padding,
        dimension_numbers=layouts,
        feature_group_count=groups,
        **options,
    )


IMAGE, UNEVEN = (2, 9, 8, 4), ((2, 1), (0, 3))
CASES = {
    "dense": (stock(), IMAGE, (3, 2, 4, 6)),
    "pointwise": (stock(), IMAGE, (1, 1, 4, 6)),
    "strided_dilated": (stock((3, 2), UNEVEN, rhs_dilation=(2, 3)), IMAGE, (3, 2, 4, 6)),
    "cropping": (stock((2, 1), ((-1, 1), (1, -2))), IMAGE, (3, 2, 4, 6)),
    "grouped": (stock((2, 1), groups=2), IMAGE, (3, 2, 2, 6)),
    "depthwise_nchw": (stock((2, 2), layouts=None, groups=4), (2, 4, 9, 8), (8, 1, 3, 2)),
    "mixed_layouts": (stock((2, 1), UNEVEN, ("NWCH", "OHIW", "HNWC")), (2, 8, 4, 9), (6, 3, 4, 2)),
    "transposed": (stock(padding=UNEVEN, lhs_dilation=(2, 3)), IMAGE, (4, 3, 4, 6)),
    "transposed_grouped": (
        stock(padding=UNEVEN, lhs_dilation=(2, 3), rhs_dilation=(1, 2), groups=2),
        IMAGE,
        (4, 3, 2, 6),
    ),
    "one_axis": (stock((2,), layouts=None, groups=2), (2, 4, 9), (6, 2, 3)),
    "three_axes": (stock((1, 2, 1), layouts=None), (1, 2, 4, 5, 3), (3, 2, 2, 3, 2)),
}


def case(name):
    fn, x, kernel = CASES[name]
    return fn, integers(*x), integers(*kernel, seed=1)


@pytest.mark.parametrize("name", CASES)
def test_a_training_step_becomes_the_three_forms_with_the_kernels_window(name):
    fn, x, kernel = case(name)
    assert_accelerates(with_gradients(fn), x, kernel)
    forms = ["jaxpool_conv", "jaxpool_conv_input_gradient", "jaxpool_conv_kernel_gradient"]
    whole_step = jp.accelerate(with_gradients(fn))
    assert primitives(whole_step, x, kernel) == dict.fromkeys(forms, 1)
    model_only = with_gradients(jp.accelerate(fn))
    (window,) = {operation.window for operation in jp.explain(model_only, x, kernel)}
    assert {math.prod(op.window) for op in jp.explain(whole_step, x, kernel)} == {math.prod(window)}


@pytest.mark.parametrize("name", ["strided_dilated", "grouped", "transposed"])
def test_per_example_gradients(name):
    fn, x, kernel = case(name)
    per_example = jax.vmap(with_gradients(fn), (0, None))
    assert_accelerates(per_example, x[:, None], kernel)
    windows = {op.window for op in jp.explain(jp.accelerate(per_example), x[:, None], kernel)}
    assert windows == {kernel.shape[:2]}


@pytest.mark.parametrize("name", ["grouped", "transposed"])
def test_second_derivatives(name):
    fn, x, kernel = case(name)

    def twice(wrap):
        first = wrap(with_gradients(fn))
        return jax.grad(lambda *a: sum((g**2).sum() for g in first(*a)[1]), (0, 1))

    assert_accelerates(twice(lambda f: f), x, kernel, tolerance=1e-6)
    assert_same(jax.jit(twice(jp.accelerate))(x, kernel), jax.jit(twice(lambda f: f))(x, kernel))


def test_batch_groups():
    fn = stock((2, 1), UNEVEN, batch_group_count=2)
    assert_accelerates(with_gradients(fn), integers(4, 9, 8, 3), integers(3, 2, 3, 6))


@pytest.mark.parametrize(
    ("dtype", "preferred"),
    [(np.int8, None), (np.int8, np.int32), (jnp.bfloat16, np.float32), (np.complex64, None)],
)
def test_result_types(dtype, preferred):
    x, kernel = integers(*IMAGE) * 25, integers(3, 2, 4, 6, seed=1)
    fn = stock(preferred_element_type=preferred)
    fast = jp.accelerate(fn)
    assert_all_replaced(fast, x.astype(dtype), kernel.astype(dtype))
    exact = np.asarray(stock()(x, kernel)).astype(np.int32)
    assert_same(fast(x.astype(dtype), kernel.astype(dtype)), exact.astype(preferred or dtype))


@pytest.mark.parametrize("precision", ["high", "highest"])
def test_precision_is_kept(precision):
    _, x, kernel = case("dense")
    step = jp.accelerate(with_gradients(stock(precision=precision)))
    text = jp.explain(step, x, kernel, platform="tpu").stablehlo()
    assert text.count(f"precision {precision.upper()}>") == 6


@pytest.mark.parametrize(
    ("fn", "x", "kernel"),
    [
        (stock((), (), None), (2, 4), (6, 4)),
        (stock(), (0, 9, 8, 4), (3, 2, 4, 6)),
    ],
    ids=["no_spatial_axis", "empty"],
)
def test_other_forms_are_left_as_they_are(fn, x, kernel):
    arguments = integers(*x), integers(*kernel)
    assert primitives(jp.accelerate(fn), *arguments) == {"conv_general_dilated": 1}
    assert_same(jp.accelerate(fn)(*arguments), fn(*arguments))
