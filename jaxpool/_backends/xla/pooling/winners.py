"""The best element of each window, and the number of the tap that holds it."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import first_real_tap
from jaxpool._arrays.dtypes import widened
from jaxpool._arrays.reductions import COMBINE, identity
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import Choice, Method, Need, Problem, planned
from jaxpool._backends.xla.fusion import stored
from jaxpool._backends.xla.pooling import reshaping, tuning
from jaxpool._backends.xla.pooling.tuning import LARGE_AND_DISJOINT, has_large_disjoint_windows
from jaxpool._backends.xla.slicing import tap_slices
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Pool
from jaxpool._plan.staging import tap_dtype


def by_equality(
    x: Array, plan: Pool, flags: Flags, pool: Callable[..., Array], reshapes: bool
) -> tuple[Array, Array]:
    """Pool, then look for the result among the taps.

    XLA may compute `x` anew for each reader, with other rounding, unless `flags` can store it.
    """
    x = stored(x, flags)
    best = pool(x)
    if flags.on_cpu:  # a GPU kernel can write both results
        best = stored(best, flags)
    number = (reshaping.locate if reshapes else _locate)(x, best, plan, flags)
    # No tap matches where the back end has its own idea of NaN or of a window of -inf.
    return best, stored(_never_padding(number, best, plan, number == plan.taps), flags)


def _locate(x: Array, best: Array, plan: Pool, flags: Flags) -> Array:
    """The first tap that holds `best` or NaN; the number of taps if none does."""
    if flags.pad_each_tap and flags.on_cpu:
        # Otherwise XLA shares these slices with those that gave `best`, and stores them all.
        x = lax.optimization_barrier(x)
    holds_best = _bits_match(best) if flags.on_cpu else _values_match(best)
    slices = tap_slices(x, plan.axes, identity(plan.reduction, x.dtype), flags)
    number = jnp.full(best.shape, len(slices), np.int32)
    for tap, values in reversed(list(enumerate(slices))):
        number = jnp.where(holds_best(values), tap, number)
    return number


def _values_match(best: Array) -> Callable[[Array], Array]:
    return lambda values: (values == best) | jnp.isnan(values)


def _bits_match(best: Array) -> Callable[[Array], Array]:
    """`_values_match` for CPUs, where XLA fuses a padded slice only if it is read once.

    The values equal to `best` are a range of bit patterns: itself, or apart from the sign every
    NaN, or every zero and subnormal number, which XLA takes for zero on CPUs.
    """
    if not jnp.issubdtype(best.dtype, jnp.floating):
        return _values_match(best)
    best = widened(best)
    unsigned = np.dtype(f"uint{8 * best.dtype.itemsize}").type
    fraction = unsigned(2 ** jnp.finfo(best.dtype).nmant - 1)
    every_bit = ~unsigned(0)
    magnitude = every_bit >> unsigned(1)
    nan, zero = jnp.isnan(best), best == 0
    mask = jnp.where(nan | zero, magnitude, every_bit)
    exact = jnp.where(zero, unsigned(0), best.view(unsigned))
    lowest = jnp.where(nan, magnitude - fraction + unsigned(1), exact)
    extent = jnp.where(nan | zero, fraction, unsigned(0))
    return lambda values: (widened(values).view(unsigned) & mask) - lowest <= extent


def in_one_pass(x: Array, plan: Pool, flags: Flags) -> tuple[Array, Array]:
    """Carry the best value and its tap along the slices, which a GPU does in one kernel."""
    best, *others = tap_slices(x, plan.axes, identity(plan.reduction, x.dtype), flags)
    number = jnp.zeros(best.shape, np.int32)
    for tap, values in enumerate(others, 1):
        better = COMBINE[plan.reduction](best, values)
        best, number = better, jnp.where((better != best) & ~jnp.isnan(best), tap, number)
    # Storing keeps the search out of the backward pass, which would repeat it for every tap.
    return best, stored(_never_padding(number, best, plan, False), flags)


def _never_padding(number: Array, best: Array, plan: Pool, unmatched: Array | bool) -> Array:
    """Padding ties with the data only where all of it equals the padding; the first of it wins."""
    if any(axis.is_padded for axis in plan.axes):
        unmatched |= best == identity(plan.reduction, best.dtype)
    if unmatched is not False:
        number = jnp.where(unmatched, first_real_tap(plan.axes, best.ndim), number)
    return number.astype(tap_dtype(plan))


def _gather(x: Array, winners: Array, plan: Pool, flags: Flags) -> Array:
    result, *others = tap_slices(x, plan.axes, 0, flags)
    for tap, values in enumerate(others, 1):
        result = jnp.where(winners == tap, values, result)
    return result


def _values(p: Problem) -> Choice:
    return tuning.values(p, p.plan)


def _compare(p: Problem, pool: Callable[..., Array], x: Array) -> tuple[Array, Array]:
    return by_equality(x, p.plan, p.flags, pool, has_large_disjoint_windows(p))


def _search(p: Problem, pool: Callable[..., Array], x: Array) -> tuple[Array, Array]:
    """Taps are compared only with each other, so `x` may be computed more than once."""
    if not has_large_disjoint_windows(p):
        return pool(x), in_one_pass(x, p.plan, p.flags)[1]
    best, number = reshaping.contest(x, p.plan, p.flags)
    return pool(x), _never_padding(number, best, p.plan, False)


_WINNER, _GATHER = Kind.WINDOW_WINNER, Kind.GATHER_WINNERS
ONE_PASS = Method(
    "slices, one pass",
    "one kernel finds value and tap",
    planned(in_one_pass),
    _WINNER,
    Need(lambda p: not has_large_disjoint_windows(p), "the window is large"),
    Need(lambda p: len(p.plan.axes) > 1, "there is one windowed axis"),
)
_APART, _STORES = "the windows do not overlap", Need(lambda p: p.flags.barriers)
METHODS = (
    Method("{}, then compare", "", _compare, _WINNER, _STORES, builds_on=_values),
    Method("{}, and a search", "", _search, _WINNER, builds_on=_values),
    Method("reshape and reduce", _APART, planned(reshaping.gather), _GATHER, LARGE_AND_DISJOINT),
    Method("slices and selects", "one select per tap", planned(_gather), _GATHER),
)
