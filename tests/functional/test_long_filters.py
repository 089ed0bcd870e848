"""Long kernels go through Fourier transforms, which keep the rules of direct sums."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxpool as jp
from tests.conformance.comparisons import ConvolutionCase as Case
from tests.support.arrays import normal

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only CPUs take transforms")

CASES = {
    "many blocks": Case((1, 9000, 1), (500,), 1, dict(padding=[(20, 290)])),
    "one block": Case((2, 40, 37, 1), (33, 31), 1, dict(padding="SAME")),
    "a column": Case((1, 700, 3, 2), (400, 1), 2, dict(groups=2, padding="SAME")),
    "strides and groups": Case(
        (2, 3000, 4), (1000,), 6, dict(groups=2, strides=2, padding=[(700, 3)])
    ),
    "transposed": Case((1, 900, 2), (600,), 1, dict(strides=2), True, ("NCL", "IOL")),
    "a volume": Case((1, 22, 20, 24, 1), (11, 12, 13), 1, dict(padding=4)),
}
SIGNAL, KERNEL = normal((1, 60_000, 1)), normal((2500, 1, 1), 1)


def methods(fn, *arguments):
    return {operation.lowering for operation in jp.explain(fn, *arguments).operations}


def relative_error(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    case = CASES[name]
    run, arguments = case.compiled("xla"), case.arguments()
    assert methods(run, *arguments) == {"blocked FFT"}
    for result, expected in zip(run(*arguments)[:3], case.expected(*arguments)):
        assert relative_error(result, expected) < 1e-6


@jax.jit
def filtered(x, kernel):
    return jp.conv(x, kernel)[0, :, 0]


def direct(x, kernel):
    return np.correlate(x.ravel().astype(np.float64), kernel.ravel())


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_reaches_only_its_windows(value):
    x = SIGNAL.copy()
    x[0, 5000] = value
    assert methods(filtered, x, KERNEL) == {"blocked FFT"}
    np.testing.assert_allclose(filtered(x, KERNEL), direct(x, KERNEL), atol=1e-3)


def test_a_spike_spoils_neither_the_result_nor_far_outputs():
    x, kernel = SIGNAL.copy(), KERNEL.copy()
    x[0, 0] = 1e7
    far = slice(16 * len(kernel), None)
    assert relative_error(filtered(x, kernel)[far], direct(x, kernel)[far]) < 1e-6
    kernel[0] = 0  # no output is large now, but the spike's rounding errors would be
    assert relative_error(filtered(x, kernel), direct(x, kernel)) < 1e-5


def test_values_that_would_overflow_a_transform():
    x, kernel = np.abs(SIGNAL) * np.float32(1e37), KERNEL * np.float32(1e-30)
    assert relative_error(filtered(x, kernel), direct(x, kernel)) < 1e-5


def test_highest_precision_and_integers_get_direct_sums():
    highest, default = (partial(jp.conv, precision=level) for level in ("highest", "default"))
    assert "blocked FFT" not in methods(highest, SIGNAL, KERNEL)
    assert "blocked FFT" not in methods(default, SIGNAL.astype(int), KERNEL.astype(int))


@pytest.mark.parametrize(
    ("fn", "shapes", "method"),
    [
        (jnp.convolve, [(20_000,), (1000,)], "blocked FFT"),
        (jax.scipy.signal.convolve2d, [(40, 50), (5, 5)], "shifted products"),
        (
            lambda x: lax.conv_general_dilated_patches(x, (4, 4), (4, 4), "VALID"),
            [(2, 3, 8, 12)],
            "reshape",
        ),
    ],
)
def test_jaxs_own_filters_under_accelerate(fn, shapes, method):
    arrays, accelerated = list(map(normal, shapes)), jp.accelerate(fn, lowering="xla")
    assert methods(accelerated, *arrays) == {method}
    assert relative_error(accelerated(*arrays), fn(*arrays)) < 1e-5
