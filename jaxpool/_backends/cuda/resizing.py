"""Resizing by a CUDA kernel, one axis at a time, with float32 between them."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxpool._arrays.resize_tables import Table
from jaxpool._backends.cuda import launcher
from jaxpool._backends.cuda.sliding import PRESENT, THREADS, declarations
from jaxpool._backends.method import Method, Need, Problem
from jaxpool._backends.xla.resizing import HAS_TABLES, tables
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import INDEX_LIMIT, around, ceil_div, with_sizes

_NUMBERS = 8
"""That a thread makes."""
_MOST_TAPS = 128


def _resize(p: Problem, x: Array) -> Array:
    """The last axis, which moves no vectors, has its turn while the array is smallest."""

    def turn(step: tuple[Table, int]) -> tuple[bool, int]:
        t, position = step
        return t.outputs > t.size, -position if t.outputs > t.size else position

    *steps, last = sorted(zip(tables(p), p.plan.sizes), key=turn)
    y = x
    for step in steps:
        y = _along(y, *step, np.dtype(np.float32))
    return _along(y, *last, x.dtype)


def _along(x: Array, t: Table, position: int, dtype: Any) -> Array:
    batch, _, channels = around(x.shape, position)
    lanes = math.gcd(channels, 16 // max(x.dtype.itemsize, dtype.itemsize))
    rows = math.gcd(batch, _NUMBERS // lanes)
    sizes = dict(kBatch=batch, kSize=t.size, kChannels=channels, kOutputs=t.outputs, kTaps=t.taps)
    stated = declarations(
        x.dtype, Result=dtype.name.capitalize(), kLanes=lanes, kRows=rows, **sizes
    )
    result = jax.ShapeDtypeStruct(with_sizes(x.shape, {position: t.outputs}), dtype)
    kernel = launcher.Kernel(
        "resize", stated, ceil_div(result.size // (lanes * rows), THREADS), THREADS
    )
    sources, weights = t.dense()
    taps = np.stack([sources.T, weights.T.astype(np.float32).view(np.int32)], -1)
    return launcher.call(kernel, [result], x, jax.numpy.asarray(taps))[0]


def _fits(p: Problem) -> bool:
    growth = math.prod(max(t.outputs / t.size, 1) for t in tables(p))
    short = all(not t.skipped and t.taps <= _MOST_TAPS for t in tables(p))
    return short and bool(math.prod(p.operands[0].shape) * growth <= INDEX_LIMIT)


OF_SPEED = (Need(lambda p: not all(s.copies for s in p.plan.scalings), "XLA copies as fast"),)
METHOD = Method(
    "CUDA resize kernel",
    "each result is one pass over its taps",
    _resize,
    Kind.RESIZE,
    *PRESENT,
    HAS_TABLES,
    Need(_fits, "an axis is long or shrinks steeply"),
    *OF_SPEED,
)
