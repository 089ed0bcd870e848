"""The variance of windows, from deviations that stay small whatever the data's offset."""

import functools
import operator
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._jax.jit import compiled
from jaxpool._ops import masks
from jaxpool._ops.merging import by_runs, merged
from jaxpool._ops.pooling import as_inexact
from jaxpool._plan.axis import Axes
from jaxpool._plan.footprints import Footprint
from jaxpool._plan.plans import Pool
from jaxpool._primitives.storing import stored


class _Moments(NamedTuple):
    """The sums of the deviations from `centre`, and of their squares. Single elements have none."""

    count: Any
    centre: Array
    first: Any = None
    second: Any = None


@compiled("plan", "footprint", "ddof", "lowering")
def variance(
    x: Array, mask: Array | None, plan: Pool, footprint: Footprint | None, ddof: int, lowering: str
) -> Array:
    """`x` is 0 where `mask` is false."""
    x = as_inexact(x)
    wide, merge = widened(x), partial(_merge, lowering=lowering)
    has_gaps = mask is not None or any(axis.is_padded for axis in plan.axes)
    count = masks.presence(mask, plan.axes, x.ndim).astype(wide.dtype) if has_gaps else 1

    def pool(axes: Axes) -> _Moments:
        return merged(_Moments(count, wide), plan.over(axes), merge, lowering)

    parts = by_runs(pool, plan.axes, footprint, lowering) if footprint else [pool(plan.axes)]
    n, _, first, second = (
        parts[0] if len(parts) == 1 and parts[0].first is not None else merge(parts)
    )
    spread = second - first * (first / jnp.maximum(n, 1))
    # Equal elements leave only rounding. Their second derivative is not 0.
    spread -= lax.stop_gradient(
        jnp.where(spread < 8 * jnp.finfo(wide.dtype).eps * second, spread, 0)
    )
    result: Array = spread * jnp.where(n > ddof, 1 / jnp.maximum(n - ddof, 1), 0)
    return result.astype(x.dtype)


def _merge(parts: list[_Moments], lowering: str) -> _Moments:
    """Any centre gives the same variance. One near the mean loses no digits."""
    count = _sum([part.count for part in parts])
    share = 1 / count if isinstance(count, int) else 1 / jnp.maximum(count, 1)
    means = [lax.stop_gradient(part.centre) * (part.count * share) for part in parts]
    # Apple's forms store nothing, so each reader may compute the centre again. The minimum keeps
    # a product from being fused with its sum, which would round differently in some of them.
    centre = stored(_sum([jnp.minimum(x, jnp.finfo(x.dtype).max) for x in means]), lowering)
    firsts, seconds = [], []
    for part in parts:
        offset = part.centre - centre
        if not isinstance(part.count, int):
            offset = jnp.where(part.count > 0, offset, 0)
        first = offset * part.count if part.first is None else offset * part.count + part.first
        firsts.append(first)
        seconds.append(
            offset * first if part.first is None else offset * (first + part.first) + part.second
        )
    return _Moments(count, centre, _sum(firsts), _sum(seconds))


def _sum(terms: list[Any]) -> Any:
    return functools.reduce(operator.add, terms)
