"""Adaptive pooling: rows are copied so that every bin has one size, then pooled as tiles."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._arrays.bin_indices import bounds
from jaxpool._arrays.coverage import counting
from jaxpool._arrays.dtypes import widened
from jaxpool._arrays.reductions import identity
from jaxpool._jax.jit import compiled
from jaxpool._ops import pooling
from jaxpool._plan.bins import Bins
from jaxpool._plan.plans import Pool, Rows
from jaxpool._plan.sizes import with_sizes
from jaxpool._primitives.indexing import copy_rows
from jaxpool._primitives.means import divided
from jaxpool._primitives.pooling import window_sum


@compiled("bins", "lowering")
def adaptive_avg_pool(x: Array, bins: tuple[Bins, ...], lowering: str) -> Array:
    x = pooling.as_inexact(x)
    plan = Pool(tuple(b.axis for b in bins), "sum", "adaptive_avg_pool")
    if plan.taps > pooling.EXACT_TERMS and len(bins) > 1:
        rows = adaptive_avg_pool(widened(x), bins[:1], lowering)
        return adaptive_avg_pool(rows, bins[1:], lowering).astype(x.dtype)
    sums: Array = window_sum(_evened(widened(x), bins, lowering), plan=plan, lowering=lowering)
    divisor = jnp.ones((1,) * x.ndim, sums.dtype)
    for b in bins:
        divisor *= b.longest if b.is_even else _along(b, _lengths(b), x.ndim, sums.dtype)
    return divided(sums, divisor, lowering).astype(x.dtype)


@compiled("bins", "with_indices", "lowering")
def adaptive_max_pool(x: Array, bins: tuple[Bins, ...], with_indices: bool, lowering: str) -> Any:
    plan = Pool(tuple(b.axis for b in bins), "max", "adaptive_max_pool")
    # The gradients of a row's copies add up, and should round only once.
    evened = _evened(x if all(b.is_even for b in bins) else widened(x), bins, lowering)
    evened = _with_losing_filler(evened, bins)
    if not with_indices:
        return pooling.extreme(evened, plan, lowering).astype(x.dtype)
    values, found = pooling.extreme_with_indices(evened, plan, lowering)
    indices = jnp.zeros((), np.int32)
    for b, place in zip(bins, pooling.unravel(found, [axis.size for axis in plan.axes])):
        indices = indices * b.size + place
        if not b.is_even:
            shifts = _bounds(b)[0] - np.arange(b.count) * b.axis.stride
            indices += _along(b, shifts, x.ndim, np.int32)
    return values.astype(x.dtype), indices


def _evened(x: Array, bins: tuple[Bins, ...], lowering: str) -> Array:
    for b in bins:
        if not b.is_even:
            x = copy_rows(x, plan=Rows(b), lowering=lowering)
    return x


def _with_losing_filler(evened: Array, bins: tuple[Bins, ...]) -> Array:
    """The filler comes after a bin's rows, so it loses even a tie."""
    lowest = np.False_ if evened.dtype == bool else identity("max", evened.dtype)
    for b in bins:
        if not b.is_even and (lengths := _lengths(b).astype(np.int32)).min() < b.longest:
            real = counting((b.count, b.longest), -1) < lengths[:, None]
            along = real.reshape(with_sizes((1,) * evened.ndim, {b.position: -1}))
            evened = jnp.where(along, evened, lowest)
    return evened


def _bounds(bins: Bins) -> tuple[Any, Any]:
    return bounds(bins, np.arange(bins.count, dtype=np.uint32))


def _lengths(bins: Bins) -> Any:
    starts, ends = _bounds(bins)
    return ends - starts


def _along(bins: Bins, values: Any, rank: int, dtype: Any) -> Any:
    return np.array(values, dtype).reshape(with_sizes((1,) * rank, {bins.position: -1}))
