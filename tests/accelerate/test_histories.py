"""A call gives what `fn` gives, whatever calls came before. The histories are seeded."""

import copy
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxpool as jp
from tests.accelerate.support import assert_same, integers

pytestmark = pytest.mark.filterwarnings("ignore:.*keeps changing")


def pool(x, width):
    return lax.reduce_window(x, -np.inf, lax.max, (width,), (1,), "SAME")


def scale_in_place(x, n):
    batch = x if isinstance(x, dict) else {"x": x}
    batch["x"] = batch["x"] / 2
    return batch["x"] * n


FUNCTIONS = {
    "negative power": lambda x, n: x * 2**-n,
    "large product": lambda x, n: x * (n * 2**40 / 1e10),
    "key": lambda x, n: {f"top{n}": x * n},
    "type": lambda x, n: x * n if isinstance(n, int) else x + n,
    "sign": lambda x, n: x * np.copysign(1, n),
    "shape": lambda x, n: pool(x, 1 + int(abs(n)) % 3),
    "loop": lambda x, n: lax.fori_loop(0, int(n) % 4, lambda _, y: 2 * y, x),
    "rounding": lambda x, n: x * ((n + 1e-9) - n) * 1e9,
    "returned": lambda x, n: (x, n, n + 1),
}
NUMBERS = [0, 1, 2, 3, 30, -1, 0.0, -0.0, 1.0, 2.5, True, False]


def history(seed, length=14):
    draw = random.Random(seed)
    for _ in range(length):
        x = integers(draw.choice([3, 4]), seed=draw.randrange(9))
        yield draw.choice([np.asarray, jnp.asarray])(x), draw.choice(NUMBERS)


def assert_alike(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected)):
        assert np.shape(b) or type(a) is type(b)
        np.testing.assert_allclose(a, b, rtol=1e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_against_the_function(name):
    fast = jp.accelerate(fn := FUNCTIONS[name])
    for x, n in history(name):
        assert_alike(fast(x, n), fn(x, n))


@pytest.mark.parametrize("name", ["negative power", "type", "returned"])
def test_against_filter_jit(name):
    eqx = pytest.importorskip("equinox")
    fast, stock = jp.accelerate(FUNCTIONS[name]), eqx.filter_jit(FUNCTIONS[name])
    for x, n in history(name):
        n = int(n)  # Equinox takes equal numbers of different types for one
        assert_alike(fast(x, n), stock(x, n))


@pytest.mark.parametrize("seed", range(2))
def test_against_jit(seed):
    stock = jax.jit(scale_in_place)
    wrapped = [jp.accelerate(stock), jax.jit(jp.accelerate(scale_in_place))]
    batch = {}
    for x, n in history(seed):
        batch["x"] = x
        for fast in (*wrapped, jp.accelerate(scale_in_place)):
            assert_same(fast(batch, n), stock(copy.copy(batch), n))
        assert batch["x"] is x


def test_against_nnx_jit():
    nnx = pytest.importorskip("flax.nnx")

    def step(norm, batch, shift):
        batch["x"] = batch["x"] + shift
        return norm(batch["x"].reshape(-1, 1))

    draw, runs = random.Random(0), [jp.accelerate(step), nnx.jit(step)]
    norms = [nnx.BatchNorm(1, momentum=0.5, rngs=nnx.Rngs(0)) for _ in runs]
    for x, n in history(0):
        switch, batch = draw.choice([nnx.Module.train, nnx.Module.eval]), {"x": x}
        for norm in norms:
            switch(norm)
        assert_same(*(run(norm, batch, n) for run, norm in zip(runs, norms)), 1e-5)
        assert_same(*map(nnx.state, norms), 1e-5)
