"""Seeded elementwise programs with sums, around convolutions."""

from random import Random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxpool as jp
from tests.support.arrays import normal

MAGNITUDES = np.r_[np.geomspace(1e-30, 1e30, 2001), np.linspace(0, 12, 3001), np.inf, np.nan]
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
    kernel = kernel.astype(x.dtype)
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
        return results, pull_back(tuple(normal(y.shape, 7).astype(y.dtype) for y in results))

    return fn, with_gradients


def arguments(seed):
    random = Random(seed)
    shape = random.choice([(3, 9, 11, 7), (2, 12, 12, 32), (1, 2, 3, 400), (2, 33, 50, 3)])
    small = ([random.choice([1, n]) for n in shape] for _ in range(3))
    return [normal(each, n) for n, each in enumerate((shape, *small, ()))]


def assert_as_xla_has_it(seed):
    (_, fn), given = program(seed), arguments(seed)
    results, expected = jp.accelerate(fn)(*given), jax.jit(fn)(*given)
    for result, wanted in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
        # A gradient jumps where rounding puts a value on the other side of a kink.
        wrong = np.abs(result - wanted) > 1e-4 * max(np.abs(wanted).max(), 1)
        assert wrong.mean() <= 0.005, seed
