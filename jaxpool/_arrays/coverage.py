"""Which taps of each window meet data. Counted per axis, so that XLA folds no large constant."""

import functools
import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._plan.axis import Axes, Axis
from jaxpool._plan.finished_sum import FinishedSum
from jaxpool._plan.sizes import Shape, Size, surely_at_least, with_sizes


def counting(shape: Shape, position: int) -> Array:
    """0, 1, 2, ... along one axis of `shape`, with size 1 along the others."""
    sizes = with_sizes((1,) * len(shape), {position: shape[position]})
    return lax.broadcasted_iota(np.int32, sizes, position % len(shape))


def as_index(size: Size) -> Array:
    return jnp.asarray(size, np.int32)


def window_starts(axis: Axis, rank: int) -> Array:
    """The input position of each window's first tap."""
    outputs = counting((axis.outputs,) * rank, axis.position)
    return outputs * axis.stride - as_index(axis.before)


def taps_below(axis: Axis, rank: int, bound: Size) -> Array:
    """How many taps of each window lie before input position `bound`."""
    distance = jnp.clip(as_index(bound) - window_starts(axis, rank), 0, axis.span)
    if axis.dilation == 1:
        return distance
    return lax.div(distance + (axis.dilation - 1), np.int32(axis.dilation))


def taps_within(axis: Axis, rank: int, before: Size = 0, after: Size = 0) -> Array:
    """How many taps of each window lie in the data, extended by `before` and `after`."""
    return taps_below(axis, rank, axis.size + after) - taps_below(axis, rank, -before)


def window_counts(plan: FinishedSum, rank: int, dtype: Any) -> Array:
    """The divisors of a mean."""
    real = jnp.finfo(dtype).dtype
    counts = jnp.ones((1,) * rank, real)
    for axis, (before, after) in zip(plan.axes, plan.counted):
        if surely_at_least(before, axis.before) and surely_at_least(after, axis.overrun):
            counts *= float(axis.window)
        else:
            counts *= jnp.maximum(taps_within(axis, rank, before, after), 1).astype(real)
    return counts.astype(dtype)


def meets_data(axes: Axes, rank: int) -> Array | None:
    """Which windows hold a real element, or None if they all do."""
    masks = [taps_within(axis, rank) > 0 for axis in axes if axis.may_have_empty_windows]
    return functools.reduce(operator.and_, masks) if masks else None


def first_real_tap(axes: Axes, rank: int) -> Array:
    """The row-major number of each window's first tap that is not padding."""
    number = jnp.zeros((1,) * rank, np.int32)
    for axis in axes:
        number *= axis.window
        if axis.is_padded:
            number += jnp.minimum(taps_below(axis, rank, 0), axis.window - 1)
    return number
