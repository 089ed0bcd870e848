"""Any window: a copy of it is sorted. The taps lie along the last axis of `patches` and `real`."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.contest import first_best
from jaxpool._arrays.coverage import counting
from jaxpool._arrays.reducing import reduce
from jaxpool._arrays.style import Style


def middles(patches: Array, real: Array | None, style: Style) -> tuple[Array, Array]:
    taps = patches.shape[-1]
    if real is None:
        ranked = lax.sort(patches)
        pair = [ranked[..., (taps - 1) // 2], ranked[..., taps // 2]]
    else:
        ranked = lax.sort(jnp.where(real, patches, np.inf))
        count = reduce(real.astype(np.int32), [-1], "sum", style)
        ranks = (lax.div(n, np.int32(2)) for n in (count - 1, count))
        chosen = (jnp.where(counting(ranked.shape, -1) == rank, ranked, 0) for rank in ranks)
        pair = [reduce(one, [-1], "sum", style)[..., 0] for one in chosen]
    last = ranked[..., taps - 1]  # where sorting puts a NaN
    lower, upper = (jnp.where(jnp.isnan(last), last, middle) for middle in pair)
    return lower, upper


def find(patches: Array, wanted: Array, real: Array | None, style: Style) -> Array:
    gaps = distance(patches, wanted[..., None], real)
    return first_best(gaps, counting(gaps.shape, -1), -1, largest=False)[1][..., 0]


def distance(values: Array, wanted: Array, real: Array | None) -> Array:
    """The least wins. It may not be 0: XLA can compute the values twice, with other rounding."""
    gap, far = jnp.abs(values - wanted), jnp.finfo(values.dtype).max
    gap = jnp.where((values == wanted) | jnp.isnan(values), -1, jnp.where(gap < far, gap, far))
    return gap if real is None else jnp.where(real, gap, np.inf)
