"""Seeded elementwise programs with sums, around convolutions, against XLA's own results."""

from random import Random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax

import jaxpool as jp
from tests.conftest import SEED
from tests.support.arrays import assert_close, assert_equal, normal, sprinkled

UNARY = [
    *(jnp.negative, jnp.abs, jnp.square, jnp.tanh, lax.erf, lax.erfc, jnp.sin, lax.stop_gradient),
    *(jax.nn.relu, jax.nn.relu6, jax.nn.silu, jax.nn.gelu, jax.nn.elu, jax.nn.softplus),
    *(jax.nn.hard_swish, jax.nn.leaky_relu, jax.nn.sigmoid, lambda x: x / 3, lambda x: 2 - x),
    *(lambda x: lax.rsqrt(1 + x * x), lambda x: jnp.clip(x, -0.3, 0.7), lambda x: (2 + x**2) ** -2),
    lambda x: x.reshape(-1).reshape(x.shape),
]
BINARY = [
    *(jnp.add, jnp.subtract, jnp.multiply, jnp.maximum, jnp.minimum),
    lambda a, b: a / (1 + b * b),
    lambda a, b: jnp.where((a > 0.1) | ~(b <= 0.2), a, 2 * b),
    lambda a, b: jnp.where((a > -0.4) & (a < 0.6), b, 0),
    lambda a, b: a * (b >= 0.05),
]


def convolved(x, random):
    channels, window = x.shape[-1], random.choice([1, 3])
    groups = random.choice([1, channels])
    kernel = normal((window, window, channels // groups, channels), 9) / window
    numbers, kernel = ("NHWC", "HWIO", "NHWC"), kernel * (groups / channels) ** 0.5
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, numbers, groups)


def program(seed):
    def fn(x, *small):
        random = Random(seed)
        full, others = [convolved(x, random), x], list(small)
        for _ in range(random.randint(3, 14)):
            a, step = random.choice(full[-3:]), random.random()
            if step < 0.3:
                full.append(random.choice(UNARY)(a))
            elif step < 0.7:
                pair = [a, random.choice(full + others + others[-2:])]
                result = random.choice(BINARY)(*pair[:: random.choice([1, -1])])
                full.append(jnp.broadcast_to(result, x.shape))
            elif step < 0.9:
                others.append(a.mean(random.sample(range(4), random.randint(1, 4)), keepdims=True))
            else:
                full.append(convolved(a, random))
        return full[-1] + full[0], random.choice(full), others[-1]

    def with_gradients(*arrays):
        results, pull_back = jax.vjp(fn, *arrays)
        return results, pull_back(tuple(normal(y.shape, 7) for y in results))

    return fn, with_gradients


def arguments(seed):
    random = Random(seed)
    shape = random.choice([(3, 9, 11, 7), (2, 12, 12, 32), (1, 2, 3, 400), (2, 33, 50, 3)])
    small = ([random.choice([1, n]) for n in shape] for _ in range(3))
    return [normal(each, n) for n, each in enumerate((shape, *small, ()))]


@pytest.mark.parametrize("number", range(24))
def test_values_and_gradients(number, request):
    if number % 2:
        request.getfixturevalue("always_an_arena")
    seed = f"{SEED} {number}"
    (_, fn), given = program(seed), arguments(seed)
    results, expected = jp.accelerate(fn)(*given), jax.jit(fn)(*given)
    for result, wanted in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
        # A gradient jumps where rounding puts a value on the other side of a kink.
        wrong = np.abs(result - wanted) > 1e-4 * max(np.abs(wanted).max(), 1)
        assert wrong.mean() <= 0.005, seed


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


MAGNITUDES = np.r_[np.geomspace(1e-30, 1e30, 2001), np.linspace(0, 12, 3001), np.inf, np.nan]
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
