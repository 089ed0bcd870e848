"""The transposes of pooling: spreading a sum's gradient, and scattering a winner's."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._arrays.dtypes import widened
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import STATIC, Choice, Method, Need, Problem, planned
from jaxpool._backends.xla.fusion import stored
from jaxpool._backends.xla.padding import pad, spaced
from jaxpool._backends.xla.pooling import reshaping, tuning
from jaxpool._backends.xla.pooling.tuning import LARGE_AND_DISJOINT, MOST_SLICES
from jaxpool._backends.xla.slicing import tap_numbers, tap_slices
from jaxpool._backends.xla.stride_phases import (
    add_covering_windows,
    covering_axis,
    covers_every_phase,
    tap_of_phase,
)
from jaxpool._plan.axis import Axes, strides_over_padding
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Pool
from jaxpool._plan.stages import reversed_axis, some_taps
from jaxpool._plan.staging import ONE_AXIS_TAPS
from jaxpool._plan.trimming import trimmed

_SPREAD_TERMS = 9


def spread(g: Array, plan: Pool, flags: Flags) -> Array:
    def term(shifts: Sequence[int], values: Array) -> Array:
        if covers_every_phase(plan.axes, shifts):  # a GPU would launch a kernel for the mask
            return values
        return jnp.where(tap_of_phase(plan.axes, shifts, g.ndim) >= 0, values, 0)

    return add_covering_windows(term, [g], plan.axes, flags)


def scatter(g: Array, winners: Array, plan: Pool, flags: Flags) -> Array:
    def term(shifts: Sequence[int], values: Array, won: Array) -> Array:
        tap = tap_of_phase(plan.axes, shifts, g.ndim)
        return jnp.where(won.astype(np.int32) == tap, widened(values), 0)

    if not flags.on_cpu:  # a GPU would repeat the work behind `g` for every tap
        g = stored(g, flags)
    return add_covering_windows(term, [g, winners], plan.axes, flags)


def scatter_spaced(g: Array, winners: Array, plan: Pool, flags: Flags) -> Array:
    axes = tuple(map(reversed_axis, plan.axes))
    values, won = (tap_slices(spaced(a, plan.axes, flags), axes, 0, flags) for a in (g, winners))
    terms = (jnp.where(won[~tap] == tap, widened(values[~tap]), 0) for tap in range(plan.taps))
    return functools.reduce(operator.add, terms).astype(g.dtype)


def spread_by_tap(g: Array, plan: Pool, flags: Flags) -> Array:
    return _add_each_tap(lambda _: g, plan.axes, flags)


def scatter_by_tap(g: Array, winners: Array, plan: Pool, flags: Flags) -> Array:
    def won(tap: int) -> Array:
        return jnp.where(winners == tap, widened(g), 0)

    return _add_each_tap(won, plan.axes, flags).astype(g.dtype)


def _add_each_tap(outputs: Callable[[int], Array], axes: Axes, flags: Flags) -> Array:
    """Each tap's `outputs` put where it read them. Only those that met data are spaced out."""

    def placed(number: int, tap: Sequence[int]) -> Array:
        trims = [trimmed(some_taps(axis, first, 1)) for axis, first in zip(axes, tap)]
        crops = {t.axis.position: (-t.windows[0], -t.windows[1], 0) for t in trims}
        read = tuple(trim.axis for trim in trims)
        apart = spaced(pad(outputs(number), 0, crops, flags), read, flags)
        return pad(apart, 0, {a.position: (-a.before, -a.overrun, 0) for a in read}, flags)

    return functools.reduce(operator.add, itertools.starmap(placed, enumerate(tap_numbers(axes))))


def _terms(p: Problem) -> int:
    """How many windows may cover an input."""
    return math.prod(covering_axis(axis).window for axis in p.plan.axes)


def _sums_backwards(p: Problem) -> Choice:
    """With zeros between the outputs there is one phase, and spreading is a window sum."""
    return tuning.values(p, p.plan.over(tuple(map(reversed_axis, p.plan.axes))))


def _spread_spaced(p: Problem, sums: Callable[..., Array], g: Array) -> Array:
    return sums(spaced(g, p.plan.axes, p.flags))


_SPREAD, _SCATTER = Kind.WINDOW_SPREAD, Kind.SCATTER_WINNERS
_GATHERS, _CROWDED = "each input adds the few windows over it", "too many windows cover each input"
_FAR, _APART = "the strides pass mostly over padding", "the windows do not overlap"
_FEW_TERMS = Need(lambda p: _terms(p) <= 2 * min(p.plan.taps, ONE_AXIS_TAPS), _CROWDED)
_FAR_STRIDES = (
    STATIC,
    Need(lambda p: strides_over_padding(p.plan.axes), "the outputs fit over the input"),
    Need(lambda p: p.plan.taps <= MOST_SLICES, "the window is large"),
)
SCATTERS = (
    Method("stride phases", _GATHERS, planned(scatter), _SCATTER, STATIC, _FEW_TERMS),
    Method(
        "reshape and broadcast", _APART, planned(reshaping.scatter), _SCATTER, LARGE_AND_DISJOINT
    ),
    Method("tap by tap", _FAR, planned(scatter_by_tap), _SCATTER, *_FAR_STRIDES),
    Method("interior padding and selects", "one select per tap", planned(scatter_spaced), _SCATTER),
)
SPREAD_BY_PHASES = Method(
    "stride phases",
    _GATHERS,
    planned(spread),
    _SPREAD,
    STATIC,
    Need(lambda p: any(axis.stride > 1 for axis in p.plan.axes), "there is no stride"),
    Need(lambda p: _terms(p) <= _SPREAD_TERMS, _CROWDED),
)
SPREADS = (
    Method("tap by tap", _FAR, planned(spread_by_tap), _SPREAD, *_FAR_STRIDES),
    Method("{}", "", _spread_spaced, _SPREAD, builds_on=_sums_backwards),
)
