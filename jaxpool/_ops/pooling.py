"""Max, min, sum and average pooling of any supported type, for every front end."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import as_index, counting, meets_data, window_starts
from jaxpool._arrays.dtypes import is_float8, widened
from jaxpool._jax.jit import compiled
from jaxpool._plan.finished_sum import FinishedSum
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import Size
from jaxpool._primitives.pooling import (
    Trail,
    find_winners,
    follow_winners,
    window_extreme,
    window_sum,
)

EXACT_TERMS = 2**16
"""float32 adds up this many bytes exactly. The mean of more is taken one axis at a time."""


@compiled("plan", "lowering")
def extreme(x: Array, plan: Pool, lowering: str) -> Array:
    """The maximum or minimum of each window, as `plan.reduction` says."""
    values = window_extreme(comparable(x), plan=plan, lowering=lowering)
    return where_windows_meet_data(values, 0, plan).astype(x.dtype)


@compiled("plan", "lowering")
def extreme_with_indices(x: Array, plan: Pool, lowering: str) -> tuple[Array, Array]:
    """`extreme`, and each winner's row-major index over the windowed axes of `x`."""
    values, trail = find_winners(comparable(x), plan, lowering)
    values = where_windows_meet_data(values, 0, plan).astype(x.dtype)
    return values, where_windows_meet_data(winners_indices(trail, plan, lowering), -1, plan)


@compiled("plan", "lowering")
def total(x: Array, plan: Pool, lowering: str) -> Array:
    """The sum of each window. Integers widen as in `jnp.sum`."""
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        x = x.astype(jax.eval_shape(jnp.sum, jax.ShapeDtypeStruct((), x.dtype)).dtype)
    sums: Array = window_sum(x, plan=FinishedSum.of(plan), lowering=lowering)
    return sums


@compiled("plan", "counted", "lowering")
def average(x: Array, plan: Pool, counted: tuple[tuple[Size, Size], ...], lowering: str) -> Array:
    """The mean of each window. `counted` is, per axis, the padding that the divisor includes."""
    x = as_inexact(x)
    if plan.taps > EXACT_TERMS and len(plan.axes) > 1:
        rows = average(widened(x), plan.over(plan.axes[:1]), counted[:1], lowering)
        return average(rows, plan.over(plan.axes[1:]), counted[1:], lowering).astype(x.dtype)
    means: Array = window_sum(x, plan=FinishedSum.of(plan, counted), lowering=lowering)
    return means


def as_inexact(x: Array) -> Array:
    return x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(np.float32)


def where_windows_meet_data(values: Array, otherwise: Any, plan: Pool) -> Array:
    mask = meets_data(plan.axes, values.ndim)
    return values if mask is None else jnp.where(mask, values, otherwise)


def unravel(flat: Array, sizes: list[Size]) -> list[Array]:
    """Row-major coordinates of non-negative indices, without `remainder`, which Apple's lack."""
    coordinates = []
    for size in reversed(sizes[1:]):
        higher = lax.div(flat, as_index(size))
        coordinates.append(flat - higher * as_index(size))
        flat = higher
    return [flat, *reversed(coordinates)]


def comparable(x: Array) -> Array:
    """`x` in a type that has the maximum and the minimum, and their identities."""
    return x.astype(np.uint8) if x.dtype == bool else widened(x) if is_float8(x.dtype) else x


def winners_indices(trail: Trail, plan: Pool, lowering: str) -> Array:
    (first, winners), *later = trail
    return follow_winners(_flat_indices(winners, first, plan), later, lowering)


def _flat_indices(winners: Array, stage: Pool, plan: Pool) -> Array:
    taps = unravel(winners.astype(np.int32), [axis.window for axis in stage.axes])
    pooled = {
        axis.position: window_starts(axis, winners.ndim) + tap * axis.dilation
        for axis, tap in zip(stage.axes, taps)
    }
    indices = as_index(0)
    for axis in plan.axes:
        coordinate = pooled.get(axis.position)
        if coordinate is None:
            coordinate = counting(winners.shape, axis.position)
        indices = indices * as_index(axis.size) + coordinate
    return indices
