"""Winograd's and Fourier's transforms are used only where nobody could tell."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxpool as jp
from jaxpool._backends.cpu import library as cpu
from tests.conformance.comparisons import ConvolutionCase as Case
from tests.support.arrays import assert_equal, normal, whole
from tests.support.unfriendly import DATA, WEIGHTS, made

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only CPUs take transforms")


class Filter(Case):
    def expected(self, x, kernel, bias, cotangent):
        """The reference's loops are slow on so many taps."""
        rows, taps, g = (np.float64(a).squeeze() for a in (x, kernel, cotangent))
        padded = np.pad(rows, ((0, 0), (len(taps) // 2,) * 2))
        return (
            np.array([np.correlate(row, taps) for row in padded])[..., None] + bias,
            np.array([np.convolve(row, taps, "same") for row in g])[..., None],
            sum(map(np.correlate, padded, g))[:, None, None],
            g.sum(keepdims=True)[0],
        )


CASES = {
    "Winograd kernel": Case((2, 19, 23, 24), (3, 3), 16, dict(padding="SAME")),
    "blocked FFT": Filter((2, 9000, 1), (1501,), 1, dict(padding="SAME")),
}


@pytest.fixture(params=CASES)
def case(request):
    if request.param.endswith("kernel") and cpu.kernels().absence:
        pytest.skip(cpu.kernels().absence)
    case = CASES[request.param]
    report = jp.explain(case.compiled("auto"), *case.arguments())
    assert {operation.lowering for operation in report} == {request.param}
    return case


def test_each_element_is_accurate_on_any_data(case):
    run, (inputs, kernel, bias, outputs) = case.compiled("auto"), case.shapes
    pairs = [(data, weights) for data in DATA for weights in ("normal", "positive")]
    pairs += itertools.product(("rectified", "small outliers"), WEIGHTS)
    for data, weights in pairs:
        arguments = (
            made(DATA[data], inputs),
            made(WEIGHTS[weights], kernel, 1),
            np.zeros(bias, np.float32),
            made(DATA[data], outputs, 2),
        )
        expected = case.expected(*arguments)
        errors = [np.abs(a - b) for a, b in zip(run(*arguments), expected)]
        products = case.expected(*map(np.abs, arguments))
        for error, own in zip(errors[:2], products):
            assert (error <= 1e-4 * own).all(), (data, weights)
        assert np.linalg.norm(errors[2]) <= 1e-5 * np.linalg.norm(expected[2]), (data, weights)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_whole_numbers_are_exact(case, dtype):
    x, kernel, bias, cotangent = case.arguments(lambda shape, seed: whole(shape, 1, 9, seed))
    expected = case.expected(x, kernel, bias, cotangent)
    y = case.function("auto", preferred_element_type=np.float32)(
        x.astype(dtype), kernel.astype(dtype), bias
    )
    assert_equal(y, expected[0])
    for result, wanted in zip(case.compiled("auto")(x, kernel, bias, cotangent), expected):
        assert_equal(result, wanted)


def test_what_meets_only_zero_weights_changes_no_bit(case):
    x, kernel, bias, _ = case.arguments()
    kernel = made(WEIGHTS["masked"], kernel.shape)
    centre = (0, *(size // 2 for size in x.shape[1:-1]))
    changed = x.copy()
    changed.reshape(-1, x.shape[-1])[np.ravel_multi_index(centre, x.shape[:-1]) :] *= 1.5
    convolve = case.function("auto")
    assert_equal(convolve(changed, kernel, bias)[centre], convolve(x, kernel, bias)[centre])
    reached = jax.grad(lambda x: convolve(x, kernel, bias)[centre].sum())(x)
    assert not np.any(np.asarray(reached)[changed != x])


def padded_by_hand(x, kernel):
    padded = jnp.pad(x, ((0, 0), (len(kernel) - 1, 0), (0, 0)))
    return lax.conv_general_dilated(
        padded, kernel, (1,), "VALID", None, None, ("NWC", "WIO", "NWC")
    )


@pytest.mark.parametrize(
    "convolve",
    [lambda x, kernel: jp.conv(x, kernel, padding="CAUSAL"), jp.accelerate(padded_by_hand)],
)
@pytest.mark.parametrize("value", [0.5, 1e9])
def test_later_samples_change_no_bit_of_a_causal_filter(convolve, value):
    x, kernel = normal((1, 30_000, 1)), normal((2000, 1, 1), 1)
    before = convolve(x, kernel)
    x[0, 17_000] = value
    assert_equal(convolve(x, kernel)[:, :17_000], before[:, :17_000])


def test_sums_of_squares_are_never_negative():
    x = np.zeros(48_000, np.float32)
    x[20_000:24_000] = 1.1
    for kernel in (np.ones(512, np.float32), np.hanning(2050)[1:-1].astype(np.float32)):
        energy = jp.accelerate(lambda x, k: jnp.sqrt(jnp.convolve(x, k, "same")))(x, kernel)
        np.testing.assert_allclose(energy, np.sqrt(np.convolve(x, kernel, "same")), rtol=1e-4)


def test_bright_pixels_leave_a_dim_image_positive():
    image = np.full((1, 256, 256, 1), 0.001, np.float32)
    image[0, [40, 200], [90, 17]] = 1e6
    bell = np.exp(-(np.linspace(-3, 3, 45) ** 2))
    kernel = np.outer(bell, bell).astype(np.float32)[..., None, None]
    exact = jp.conv(image, kernel, precision="highest")
    np.testing.assert_allclose(jp.conv(image, kernel), exact, rtol=1e-4)
