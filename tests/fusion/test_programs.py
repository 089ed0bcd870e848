"""The CPU's passes against XLA's own results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax

import jaxpool as jp
from tests.conftest import SEED
from tests.fusion.programs import BINARY, MAGNITUDES, arguments, assert_as_xla_has_it, program
from tests.support.arrays import assert_close, assert_equal, normal, sprinkled


@pytest.mark.parametrize("number", range(24))
def test_values_and_gradients(number, request):
    if number % 2:
        request.getfixturevalue("always_an_arena")
    assert_as_xla_has_it(f"{SEED} {number}")


@pytest.mark.parametrize("seed", ["1160 0", "1361 0", *(f"{SEED} {n}" for n in range(12))])
def test_nan_goes_where_xla_takes_it(seed):
    (fn, _), (x, *small) = program(seed), arguments(seed)
    x, *small = map(jnp.asarray, (sprinkled(x, np.nan, 0), *small))
    # One operation at a time, since XLA can lose NaN in a maximum that it fuses with a sum.
    for result, wanted in zip(jp.accelerate(fn)(x, *small), fn(x, *small)):
        assert_equal(np.isnan(result), np.isnan(wanted), seed)


def fused(fn, *arrays):
    def beside_a_pool(*arrays):
        return fn(*arrays), jp.max_pool(arrays[0], 2, layout="NW")

    assert jp.explain(jp.accelerate(beside_a_pool), *arrays).fused
    return np.asarray(jp.accelerate(beside_a_pool)(*arrays)[0])


NUMBERS = np.float32([MAGNITUDES, -MAGNITUDES])


@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "tanh", "logistic", "erf", "erfc", "sqrt"]
)
def test_functions_are_within_a_few_roundings(name):
    exact = getattr(np, name, None) or getattr(scipy.special, name, scipy.special.expit)
    with np.errstate(all="ignore"):
        wanted = exact(np.float64(NUMBERS)).astype(np.float32)
    # Squaring the argument rounds it.
    roundings = 5 + (name == "erfc") * np.fmin(np.abs(NUMBERS), 10) ** 2
    result = fused(getattr(lax, name), NUMBERS)
    assert np.isclose(result, wanted, roundings * 2.0**-23, 2e-38, equal_nan=True).all()


def exact_gelu(x):
    return x * scipy.special.ndtr(x)


def gelu_by_tanh(x):
    return x * scipy.special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))


@pytest.mark.parametrize(
    ("fn", "exact"),
    [
        (jax.nn.silu, lambda x: x * scipy.special.expit(x)),
        (jax.nn.gelu, gelu_by_tanh),
        (lambda x: jax.nn.gelu(x, approximate=False), exact_gelu),
        (lambda x: x * (lax.erf(x / np.float32(2**0.5)) + 1) / 2, exact_gelu),
    ],
)
def test_activations_are_accurate_in_their_tails(fn, exact):
    x = np.float64(NUMBERS)
    with np.errstate(all="ignore"):
        wanted = exact(x)
    # The exponential's argument is rounded.
    roundings = 6 + np.fmin(np.abs(x), 100) ** 2 * 2
    assert np.isclose(fused(fn, NUMBERS), wanted, roundings * 2.0**-23, 2e-36, equal_nan=True).all()


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x * jax.nn.sigmoid(1.702 * x),
        lambda x: -x * jax.nn.sigmoid(x),
        lambda x: jax.nn.silu(x) + jax.nn.sigmoid(x),
        lambda x: jax.nn.silu(2 * x) * x,
        lambda x: x * jax.nn.sigmoid(x + 1),
        lambda x: 0.5 * x * lax.erfc(x * 0.5**0.5),
        lambda x: 0.5 * x * (2 + lax.erf(x * 0.5**0.5)),
        lambda x: 0.5 * x * (1 + jnp.tanh(0.7978846 * (x + 0.05 * x**3))),
        lambda x: 0.5 * x * (1 + jnp.tanh(0.7978846 * (x + 0.044715 * x**2))),
        lambda x: 0.5 * x * (1 + jnp.tanh(0.8 * (x + 0.044715 * x**3))),
    ],
)
def test_what_only_resembles_an_activation(fn):
    x = 2 * normal((8, 400))
    assert_close(fused(fn, x), jax.jit(fn)(x), tolerance=2e-6)


@pytest.mark.parametrize("fn", [*BINARY, lambda a, b: jax.nn.relu6(a) + jnp.minimum(b, 1)])
def test_every_pair_of_special_values(fn):
    special = np.float32([0, -0.0, 0.5, -2, np.inf, -np.inf, np.nan, 3e38])
    a, b = (np.tile(each, 40) for each in np.meshgrid(special, special))
    np.testing.assert_allclose(fused(fn, a, b), jax.jit(fn)(a, b), 1e-6)


@pytest.mark.parametrize("shape", [(8, 400), (1, 400), (400,), ()])
def test_a_product_with_a_mask_drops_nan_only_where_xla_does(shape):
    def fn(x, m):
        return x * (m > 0) + 1

    x, m = sprinkled(normal((8, 400)), np.nan, 0.1), -np.ones(shape, np.float32)
    assert_equal(fused(fn, x, m), jax.jit(fn)(x, m))


@pytest.mark.parametrize("shape", [(2**20, 3), (3, 2**20), (700, 2500)])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_long_sums_keep_their_accuracy(shape, axis):
    x = normal(shape) + np.float32(1000)
    assert_close(fused(lambda x: (x * x).sum(axis), x), (np.float64(x) ** 2).sum(axis), "", 1e-6)


def test_a_long_chain():
    def chain(x):
        for _ in range(700):
            x = jnp.abs(x - 0.5) + 0.25
        return x

    x = normal((8, 300))
    assert_close(fused(chain, x), jax.jit(chain)(x))
