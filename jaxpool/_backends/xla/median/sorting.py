"""Any window: a copy of it is sorted."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import counting
from jaxpool._backends.method import Method, Problem
from jaxpool._backends.xla.contest import first_best
from jaxpool._backends.xla.median import operands
from jaxpool._backends.xla.reducing import reduce
from jaxpool._plan.kinds import Kind


def middles(p: Problem, x: Array, real: Array | None) -> tuple[Array, Array]:
    real = _real_taps(p, real, x.ndim)
    patches, taps, flags = operands.patches(p, x), p.plan.taps, p.flags
    if real is None:
        ranked = lax.sort(patches)
        pair = [ranked[..., (taps - 1) // 2], ranked[..., taps // 2]]
    else:
        ranked = lax.sort(jnp.where(real, patches, np.inf))
        count = reduce(real.astype(np.int32), [-1], "sum", flags)
        ranks = (lax.div(n, np.int32(2)) for n in (count - 1, count))
        chosen = (jnp.where(counting(ranked.shape, -1) == rank, ranked, 0) for rank in ranks)
        pair = [reduce(one, [-1], "sum", flags)[..., 0] for one in chosen]
    last = ranked[..., taps - 1]  # where sorting puts a NaN
    lower, upper = (jnp.where(jnp.isnan(last), last, middle) for middle in pair)
    return lower, upper


def find(p: Problem, x: Array, wanted: Array, real: Array | None) -> Array:
    real = _real_taps(p, real, x.ndim)
    gaps = distance(operands.patches(p, x), wanted[..., None], real)
    return first_best(gaps, counting(gaps.shape, -1), -1, largest=False)[1][..., 0]


def _real_taps(p: Problem, real: Array | None, rank: int) -> Array | None:
    if real is None and p.plan.footprint:
        return operands.within_footprint(p, jnp.ones((*(1,) * rank, p.plan.taps), bool))
    return None if real is None else operands.patches(p, real)


def distance(values: Array, wanted: Array, real: Array | None) -> Array:
    """The least wins. It may not be 0: XLA can compute the values twice, with other rounding."""
    gap, far = jnp.abs(values - wanted), jnp.finfo(values.dtype).max
    gap = jnp.where((values == wanted) | jnp.isnan(values), -1, jnp.where(gap < far, gap, far))
    return gap if real is None else jnp.where(real, gap, np.inf)


METHODS = (
    Method("unfold and sort", "", operands.with_mask(middles, find), Kind.WINDOW_MIDDLES),
    Method("unfold and compare", "", operands.with_mask(middles, find), Kind.FIND_TAPS),
)
