"""Pooling over the taps that a footprint keeps, as pools over its runs."""

import functools
import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import window_counts
from jaxpool._arrays.dtypes import widened
from jaxpool._jax.jit import compiled
from jaxpool._ops import masks, pooling
from jaxpool._ops.merging import by_runs
from jaxpool._plan.axis import Axes
from jaxpool._plan.finished_sum import FinishedSum
from jaxpool._plan.footprints import Footprint
from jaxpool._plan.plans import Pool
from jaxpool._primitives.means import divided


@compiled("plan", "footprint", "lowering")
def total(x: Array, plan: Pool, footprint: Footprint, lowering: str) -> Array:
    def pool(axes: Axes) -> Array:
        return pooling.total(widened(x), plan.over(axes), lowering)

    sums: Array = functools.reduce(operator.add, by_runs(pool, plan.axes, footprint, lowering))
    return sums.astype(x.dtype) if jnp.issubdtype(x.dtype, jnp.inexact) else sums


@compiled("plan", "footprint", "lowering")
def average(
    x: Array, mask: Array | None, plan: FinishedSum, footprint: Footprint, lowering: str
) -> Array:
    """`x` is 0 where `mask` is false. With `plan.counted` the divisor counts what is left out."""
    x = pooling.as_inexact(x)
    sums = total(widened(x), plan.plain, footprint, lowering)
    if plan.counted:
        divisor = window_counts(plan, x.ndim, sums.dtype)
    else:
        divisor = jnp.maximum(counts(mask, plan.axes, footprint, x.ndim, lowering), 1)
    return divided(sums, divisor, lowering).astype(x.dtype)


def counts(mask: Array | None, axes: Axes, footprint: Footprint, rank: int, lowering: str) -> Array:
    """How many real elements each window has, in float32."""
    if mask is None and not any(axis.is_padded for axis in axes):
        return jnp.full((1,) * rank, len(footprint), np.float32)
    return total(masks.presence(mask, axes, rank), Pool(axes), footprint, lowering)


@compiled("plan", "footprint", "with_indices", "lowering")
def extreme(
    x: Array,
    mask: Array | None,
    plan: Pool,
    footprint: Footprint,
    with_indices: bool,
    lowering: str,
) -> Any:
    numbers = pooling.comparable(x)
    has_gaps = mask is not None or any(axis.is_padded for axis in plan.axes)

    def pool(axes: Axes) -> tuple[Array, Any, Any]:
        """The values, their indices, and whether the run holds a real element."""
        some, found = plan.over(axes), None
        if mask is not None:
            values = masks.masked_extreme(numbers, mask, some, with_indices, lowering)
        else:
            plain = pooling.extreme_with_indices if with_indices else pooling.extreme
            values = plain(numbers, some, lowering)
        if with_indices:
            values, found = values
        if not has_gaps:
            return values, found, None
        return values, found, masks.counts(masks.presence(mask, axes, x.ndim), some, lowering) > 0

    (best, index, any_held), *later = by_runs(pool, plan.axes, footprint, lowering)
    for values, found, held in later:
        a, b = lax.stop_gradient((values, best))
        wins = (b == b) & ~(a <= b if plan.reduction == "max" else a >= b)
        if held is not None:
            wins, any_held = held & (wins | ~any_held), held | any_held
        best = jnp.where(wins, values, best)
        index = None if found is None else jnp.where(wins, found, index)
    return (best.astype(x.dtype), index) if with_indices else best.astype(x.dtype)
