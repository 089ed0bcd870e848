"""The best element of each window, and the number of the tap that holds it."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._arrays.coverage import first_real_tap
from jaxpool._arrays.fusion import stored
from jaxpool._arrays.reducing import COMBINE, identity
from jaxpool._arrays.slicing import tap_slices
from jaxpool._arrays.style import Style
from jaxpool._lowerings.pooling import tiles
from jaxpool._plan.plans import Pool
from jaxpool._plan.staging import tap_dtype


def by_equality(
    x: Array, plan: Pool, style: Style, *, pool: Callable[..., Array], locate: Callable[..., Array]
) -> tuple[Array, Array]:
    """Pool, then look for the result among the taps.

    XLA may compute `x` anew for each reader, with other rounding, unless `style` can store it.
    """
    x = stored(x, style)
    best = pool(x)
    if style.on_cpu:  # a GPU kernel can write both results
        best = stored(best, style)
    number = locate(x, best, plan, style)
    # No tap matches where the back end has its own idea of NaN or of a window of -inf.
    return best, stored(_never_padding(number, best, plan, number == plan.taps), style)


def by_contest(x: Array, plan: Pool, style: Style) -> tuple[Array, Array]:
    """For large tiles. Taps meet only each other, so `x` may be computed more than once."""
    best, number = tiles.contest(x, plan, style)
    return best, _never_padding(number, best, plan, False)


def in_one_pass(x: Array, plan: Pool, style: Style) -> tuple[Array, Array]:
    """Carry the best value and its tap along the slices, which a GPU does in one kernel."""
    best, *others = tap_slices(x, plan.axes, identity(plan.reduction, x.dtype), style)
    number = jnp.zeros(best.shape, np.int32)
    for tap, values in enumerate(others, 1):
        better = COMBINE[plan.reduction](best, values)
        best, number = better, jnp.where((better != best) & ~jnp.isnan(best), tap, number)
    # Storing keeps the search out of the backward pass, which would repeat it for every tap.
    return best, stored(_never_padding(number, best, plan, False), style)


def _never_padding(number: Array, best: Array, plan: Pool, unmatched: Array | bool) -> Array:
    """Padding ties with the data only where all of it equals the padding; the first of it wins."""
    if any(axis.is_padded for axis in plan.axes):
        unmatched |= best == identity(plan.reduction, best.dtype)
    if unmatched is not False:
        number = jnp.where(unmatched, first_real_tap(plan.axes, best.ndim), number)
    return number.astype(tap_dtype(plan))
