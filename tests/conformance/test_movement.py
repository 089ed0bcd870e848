"""The primitives that only move or round data, and pooling of integers, on worked examples."""

import jax
import numpy as np
import pytest

import jaxpool as jp
from jaxpool._plan.plans import Collapse
from jaxpool._primitives.broadcast import collapse
from jaxpool._primitives.rounding import round_to_half
from tests.support.arrays import assert_equal

VALUES = np.array([1, 2, 3], np.float32)


def unpool(values, cotangent, lowering):
    indices = np.array([3, 0, 3])
    y, pull_back = jax.vjp(
        lambda v: jp.max_unpool(v, indices, 4, layout="W", lowering=lowering), values
    )
    return y, *pull_back(cotangent)


def pool_integers(x, lowering):
    return [pool(x, 2, 1, layout="W", lowering=lowering) for pool in (jp.max_pool, jp.sum_pool)]


def round_weights(weights, lowering):
    return [round_to_half(weights, lowering)]


def add_up(x, lowering):
    return [collapse(x, Collapse((-3, -1)), lowering)]


CASES = {
    "sums": (
        add_up,
        [np.arange(24, dtype=np.float32).reshape(3, 2, 4)],
        [[[[114], [162]]]],
    ),
    "unpooling": (unpool, [VALUES, np.array([5, 6, 7, 8], np.float32)], [[2, 0, 0, 3], [0, 5, 8]]),
    "integers": (pool_integers, [np.array([4, -9, 2], np.int8)], [[4, 2], [-5, -7]]),
    "rounding": (
        round_weights,
        [np.array([2049, -1 - 2**-12, 3 * 2**-25], np.float32)],
        [[2048, -1, 2**-23]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_worked_examples(lowering, name):
    fn, arguments, expected = CASES[name]
    for result, wanted in zip(
        jax.jit(lambda *a: fn(*a, lowering))(*arguments), expected, strict=True
    ):
        assert_equal(result, wanted)
