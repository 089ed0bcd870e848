"""Element types: what results have, what sums accumulate in, and the range of norms."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from tests.conformance.comparisons import ConvolutionCase
from tests.support import reference
from tests.support.arrays import assert_close, assert_equal, normal, sprinkled, whole

WINDOWS = dict(window=(2, 3), strides=(2, 1), padding=[(2, 1), (1, 1)])


def limits(dtype):
    return (0, 1) if dtype is bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32])
def test_max_and_min_keep_integers_and_padding_never_wins(lowering, dtype):
    low, high = limits(dtype)
    x = sprinkled(sprinkled(whole((2, 5, 6, 3), low, high, dtype=dtype), high, 0.6), low, 0.5, 1)
    pools = {"max": jp.max_pool, "min": jp.min_pool}
    options = dict(WINDOWS, return_indices=True, lowering=lowering)
    results = jax.jit(lambda x: {kind: pool(x, **options) for kind, pool in pools.items()})(x)
    for kind, (values, indices) in results.items():
        expected = reference.pool(kind, x, **WINDOWS)
        assert values.dtype == dtype
        assert_equal(values, expected.values, kind)
        assert_equal(indices, expected.indices, kind)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32])
def test_integer_sums_widen_and_averages_are_float32(lowering, dtype):
    low, high = limits(dtype)
    x = whole((2, 5, 6, 3), max(low, -(2**27)), min(high, 2**27), dtype=dtype)
    options = dict(WINDOWS, lowering=lowering)
    sums, means = jax.jit(lambda x: (jp.sum_pool(x, **options), jp.avg_pool(x, **options)))(x)
    assert (sums.dtype, means.dtype) == (jax.eval_shape(jnp.sum, x).dtype, np.float32)
    assert_equal(sums, reference.pool("sum", x, **WINDOWS).values)
    assert_close(means, reference.pool("avg", x, **WINDOWS).values)


def assert_rounded_once(result, exact, dtype, what):
    assert result.dtype == dtype, what
    np.testing.assert_allclose(
        np.float64(result), exact, jnp.finfo(dtype).eps * 0.51, 1e-4, True, what
    )


@pytest.mark.parametrize(
    ("kind", "dtype", "options"),
    [
        ("avg", np.float16, dict(window=(3, 3), strides=1, padding=1)),
        ("sum", jnp.bfloat16, dict(window=(19, 20), strides=1, padding="SAME")),
        ("max", jnp.bfloat16, dict(window=(19, 20), strides=1, padding="SAME")),
        ("max", jnp.bfloat16, dict(window=(3, 3), strides=1, padding=1)),
        ("avg", jnp.bfloat16, dict(output_size=(3, 24))),
    ],
    ids=["avg 3", "sum 19", "max 19", "max 3", "adaptive"],
)
def test_half_precision_accumulates_in_float32(lowering, dtype, kind, options):
    adaptive = "output_size" in options
    x = (normal((1, 20, 21, 2)) + 3).astype(dtype)
    expected = (reference.adaptive_pool if adaptive else reference.pool)(kind, x, **options)
    g = (normal(expected.values.shape, 1) + 3).astype(dtype)
    pool = partial(
        getattr(jp, f"{'adaptive_' * adaptive}{kind}_pool"), lowering=lowering, **options
    )
    values, gradient = jax.jit(lambda x, g: (pool(x), jax.vjp(pool, x)[1](g)[0]))(x, g)
    assert_rounded_once(values, expected.values, dtype, "values")
    assert_rounded_once(gradient, expected.vjp(g), dtype, "gradient")


CONVOLUTIONS = {
    "dense": ConvolutionCase((2, 9, 10, 16), (3, 3), 8, dict(padding=1)),
    "dilated": ConvolutionCase((2, 9, 10, 16), (3, 2), 8, dict(padding=1, dilation=2)),
    "depthwise": ConvolutionCase((2, 12, 15, 16), (5, 5), 16, dict(groups=16, strides=(1, 2))),
    "transposed": ConvolutionCase((2, 5, 6, 16), (4, 3), 8, dict(groups=2, strides=2), True),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_bfloat16_convolution_accumulates_in_float32(lowering, name):
    case, dtype = CONVOLUTIONS[name], jnp.bfloat16
    x, kernel, bias, g = case.arguments(lambda shape, seed: whole(shape, 1, 9, seed, dtype))
    bias = np.zeros_like(bias)
    for result, exact in zip(
        case.compiled(lowering)(x, kernel, bias, g), case.expected(x, kernel, bias, g)
    ):
        assert_rounded_once(result, exact, dtype, name)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_int8_convolution_is_exact_in_int32(lowering, name):
    case = CONVOLUTIONS[name]
    x, kernel, _, _ = case.arguments(lambda shape, seed: whole(shape, -128, 127, seed, np.int8))
    bias = whole((case.features,), -(2**30), 2**30, dtype=np.int32)
    y = jax.jit(case.function(lowering))(x, kernel, bias)
    assert y.dtype == np.int32
    assert_equal(y, case.reference.forward(x, kernel) + bias)


INTEGERS = ConvolutionCase((2, 40, 41, 3), (3, 2), 4, dict(strides=(1, 2)))
INTEGER_OPERANDS = INTEGERS.arguments(lambda shape, seed: whole(shape, -999, 999, seed, np.int32))


def transposes(lowering):
    @jax.jit
    def run(x, kernel, _, cotangent):
        fn = INTEGERS.function(lowering)
        by_input = jax.linear_transpose(lambda x: fn(x, kernel), x)
        by_kernel = jax.linear_transpose(lambda kernel: fn(x, kernel), kernel)
        return fn(x, kernel), *by_input(cotangent), *by_kernel(cotangent)

    return run


def test_integer_convolution_transposes_exactly(lowering):
    x, kernel, bias, cotangent = INTEGER_OPERANDS
    expected = INTEGERS.expected(x, kernel, 0 * bias, cotangent)
    for result, wanted in zip(transposes(lowering)(*INTEGER_OPERANDS), expected):
        assert_equal(result, wanted)


def test_integer_convolution_is_exact_beyond_what_float32_holds(lowering):
    x, kernel = np.full((1, 3, 3001), 255, np.uint8), np.full((3, 3001, 1), -127, np.int8)
    assert jp.conv(x, kernel, lowering=lowering).item() == 3 * 3001 * 255 * -127


def test_preferred_element_type_keeps_the_accumulator(lowering):
    x, kernel = np.full((1, 2, 1), 300, np.float16), np.full((2, 1, 1), 301, np.float16)
    y = jp.conv(x, kernel, preferred_element_type=np.float32, lowering=lowering)
    assert (y.dtype, y.item()) == (np.float32, 2 * 300 * 301)


def test_complex_sums_and_convolutions(lowering):
    case = CONVOLUTIONS["transposed"]
    a, b, _, _ = case.arguments()
    c, d = a[::-1], b[::-1]

    @jax.jit
    def run(x, kernel):
        return jp.avg_pool(x, lowering=lowering, **WINDOWS), case.function(lowering)(x, kernel)

    means, y = run(a + 1j * c, b + 1j * d)
    assert_close(means.real, reference.pool("avg", a, **WINDOWS).values)
    assert_close(means.imag, reference.pool("avg", c, **WINDOWS).values)
    assert_close(y.real, case.reference.forward(a, b) - case.reference.forward(c, d))
    assert_close(y.imag, case.reference.forward(a, d) + case.reference.forward(c, b))


@pytest.mark.parametrize("p", [0.5, 1.5, 2, 3, 40])
def test_norms_and_their_gradients_hold_over_the_whole_range(lowering, p):
    scales = np.array([1e-36, 1e-25, 1e-19, 1e-10, 1, 1e10, 1e19, 1e25, 1e36])[:, None]
    unit = np.array([[3.0, -4, 0, 0, 0, 0, 0.5, 0, -2]])
    options = dict(window=(3,), layout="NW")
    pool = partial(jp.lp_pool, p=p, lowering=lowering, **options)
    run = jax.jit(lambda x: (pool(x), jax.grad(lambda x: pool(x).sum())(x)))
    values, gradient = run(np.float32(unit * scales))
    expected = reference.pool("lp", unit, p=p, **options)
    np.testing.assert_allclose(values, expected.values * scales, rtol=2e-5)
    assert_close(gradient, np.tile(expected.vjp(np.ones((1, 3))), (len(scales), 1)), tolerance=2e-5)

    special, _ = run(np.tile(np.float32([-np.inf, 1, 2, np.nan, np.inf, 0, 0, 0, 0]), (9, 1)))
    assert_equal(special[0], [np.inf, np.nan, 0])


@pytest.mark.parametrize("p", [2, 3])
def test_norms_give_no_gradient_to_unread_elements_that_are_not_finite(lowering, p):
    x = np.float32([[0, 4, np.inf], [4, 0, np.nan]])
    gradient = jax.jit(
        jax.grad(lambda x: jp.lp_pool(x, 2, p=p, layout="NW", lowering=lowering).sum())
    )
    assert_close(gradient(x), [[0, 1, 0], [1, 0, 0]])


@pytest.fixture
def float64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def test_64_bit_types_lose_nothing(lowering, float64):
    case = CONVOLUTIONS["depthwise"]
    x, kernel, _, _ = case.arguments(lambda shape, seed: np.float64(normal(shape, seed)) / 3)
    options = dict(WINDOWS, lowering=lowering)

    @jax.jit
    def run(x, kernel):
        pools = {"avg": jp.avg_pool(x, **options), "l2": jp.l2_pool(x, **options)}
        winners = jp.max_pool(x, return_indices=True, **options)
        return pools, winners, case.function(lowering)(x, kernel)

    pools, (values, indices), y = run(x, kernel)
    for kind, result in {**pools, "max": values}.items():
        assert_close(result, reference.pool(kind, x, **WINDOWS).values, kind, 1e-14)
    assert indices.dtype == np.int32
    assert_close(y, case.reference.forward(x, kernel), tolerance=1e-14)
