"""The transposes of pooling: spreading a sum's gradient, and scattering a winner's."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._arrays.dtypes import widened
from jaxpool._arrays.fusion import stored
from jaxpool._arrays.padding import pad, spaced
from jaxpool._arrays.slicing import tap_numbers, tap_slices
from jaxpool._arrays.stride_phases import add_covering_windows, covers_every_phase, tap_of_phase
from jaxpool._arrays.style import Style
from jaxpool._plan.axis import Axes
from jaxpool._plan.plans import Pool
from jaxpool._plan.stages import reversed_axis, some_taps
from jaxpool._plan.trimming import trimmed


def spread(g: Array, plan: Pool, style: Style) -> Array:
    def term(shifts: Sequence[int], values: Array) -> Array:
        if covers_every_phase(plan.axes, shifts):  # a GPU would launch a kernel for the mask
            return values
        return jnp.where(tap_of_phase(plan.axes, shifts, g.ndim) >= 0, values, 0)

    return add_covering_windows(term, [g], plan.axes, style)


def scatter(g: Array, winners: Array, plan: Pool, style: Style) -> Array:
    def term(shifts: Sequence[int], values: Array, won: Array) -> Array:
        tap = tap_of_phase(plan.axes, shifts, g.ndim)
        return jnp.where(won.astype(np.int32) == tap, widened(values), 0)

    if not style.on_cpu:  # a GPU would repeat the work behind `g` for every tap
        g = stored(g, style)
    return add_covering_windows(term, [g, winners], plan.axes, style)


def scatter_spaced(g: Array, winners: Array, plan: Pool, style: Style) -> Array:
    axes = tuple(map(reversed_axis, plan.axes))
    values, won = (tap_slices(spaced(a, plan.axes, style), axes, 0, style) for a in (g, winners))
    terms = (jnp.where(won[~tap] == tap, widened(values[~tap]), 0) for tap in range(plan.taps))
    return functools.reduce(operator.add, terms).astype(g.dtype)


def spread_by_tap(g: Array, plan: Pool, style: Style) -> Array:
    return _add_each_tap(lambda _: g, plan.axes, style)


def scatter_by_tap(g: Array, winners: Array, plan: Pool, style: Style) -> Array:
    def won(tap: int) -> Array:
        return jnp.where(winners == tap, widened(g), 0)

    return _add_each_tap(won, plan.axes, style).astype(g.dtype)


def _add_each_tap(outputs: Callable[[int], Array], axes: Axes, style: Style) -> Array:
    """Each tap's `outputs` put where it read them. Only those that met data are spaced out."""

    def placed(number: int, tap: Sequence[int]) -> Array:
        trims = [trimmed(some_taps(axis, first, 1)) for axis, first in zip(axes, tap)]
        crops = {t.axis.position: (-t.windows[0], -t.windows[1], 0) for t in trims}
        read = tuple(trim.axis for trim in trims)
        apart = spaced(pad(outputs(number), 0, crops, style), read, style)
        return pad(apart, 0, {a.position: (-a.before, -a.overrun, 0) for a in read}, style)

    return functools.reduce(operator.add, itertools.starmap(placed, enumerate(tap_numbers(axes))))
