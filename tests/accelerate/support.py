"""Comparing a function with its accelerated self, and seeing what is left of lax in it."""

import functools
import re
from collections import Counter

import jax
import numpy as np

import jaxpool as jp

_STOCK = r"reduce_window\w*|select_and_\w+|conv_general_dilated"


def integers(*shape, seed=0, dtype=np.float32):
    """Sums of these are exact, so any order of adding gives the same result."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def distinct(*shape):
    """No ties, on which lax's forward and reverse modes disagree."""
    return np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape).astype(np.float32)


def primitives(fn, *args):
    """How often each pooling and convolution primitive, lax's or ours, is in the traced program."""
    printed = str(jax.make_jaxpr(fn)(*args))
    return Counter(re.findall(rf"= ({_STOCK}|jaxpool_(?!region)\w+)\[", printed))


def assert_all_replaced(fn, *args):
    found = primitives(fn, *args)
    assert found
    assert all(name.startswith("jaxpool_") for name in found), found


def assert_same(actual, expected, tolerance=0.0):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def assert_accelerates(fn, *args, tolerance=0.0):
    fast = jp.accelerate(fn)
    assert_all_replaced(fast, *args)
    assert_same(fast(*args), jax.jit(fn)(*args), tolerance)


def with_gradients(fn):
    """`fn`'s result and its gradients, for a cotangent that differs from place to place."""

    def run(*args):
        y, pull_back = jax.vjp(fn, *args)
        return y, pull_back(integers(*y.shape, seed=9, dtype=y.dtype))

    return run


def counted(fn):
    """`fn`, with the number of times that its Python code has run as `traces`."""

    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        wrapper.traces += 1
        return fn(*args, **kwargs)

    wrapper.traces = 0
    return wrapper
