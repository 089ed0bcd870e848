"""Winners' indices over any trailing axes, counted in the input or within the window."""

import functools
import math
import operator
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import as_index, window_starts
from jaxpool._jax.jit import compiled
from jaxpool._ops.edges import broadcast_against
from jaxpool._ops.pooling import as_inexact, extreme_with_indices, unravel
from jaxpool._ops.unpooling import add_at
from jaxpool._plan.axis import Axes, Axis
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import Size
from jaxpool._plan.staging import ROUTED_TAPS, tap_dtype
from jaxpool._primitives.pooling import scatter_winners


@dataclass(frozen=True, slots=True)
class Numbering:
    """Row-major numbers over `axes`: of a winner's tap if `local`, otherwise of its position."""

    axes: Axes
    local: bool

    @property
    def sizes(self) -> list[Size]:
        return [axis.window if self.local else axis.size for axis in self.axes]


@compiled("plan", "numbering", "lowering")
def extreme_with_numbers(
    x: Array, plan: Pool, numbering: Numbering, lowering: str
) -> tuple[Array, Array]:
    """The pooled values and their winners' numbers, which are -1 for empty windows."""
    values, indices = extreme_with_indices(x, plan, lowering)
    pooled = Numbering(plan.axes, local=False)
    if numbering == pooled:
        return values, indices
    numbers = _number(_decode(indices, pooled, numbering.axes), numbering, indices.ndim)
    return values, jnp.where(indices < 0, -1, numbers)


@compiled("plan", "numbering", "lowering")
def add_at_winners(
    gradient: Array, numbers: Array, plan: Pool, numbering: Numbering, lowering: str
) -> Array:
    """Add each output's gradient to the input that its number names, if its window holds that."""
    numbers = numbers.astype(np.int32)
    axes = tuple({axis.position: axis for axis in (*numbering.axes, *plan.axes)}.values())
    places = _decode(numbers, numbering, axes)
    checks = [numbers >= 0, numbers < as_index(math.prod(numbering.sizes))]
    checks += [_is_real_tap(places[axis.position], axis, numbers.ndim) for axis in axes]
    valid = functools.reduce(operator.and_, checks)
    gradient = jnp.where(valid, broadcast_against(as_inexact(gradient), numbers, lowering), 0)

    # Tap numbers need no scatter, but would make the program grow with a large window.
    by_tap = plan.taps <= ROUTED_TAPS or all(axis.is_disjoint for axis in plan.axes)
    target = Numbering(plan.axes, local=by_tap)
    winners = jnp.where(valid, _number(places, target, numbers.ndim), 0)
    if not by_tap:
        positions = tuple(axis.position for axis in plan.axes)
        result: Array = add_at(gradient, winners, positions, tuple(target.sizes), lowering)
    else:
        winners = winners.astype(tap_dtype(plan))
        result = scatter_winners(gradient, winners, plan=plan, lowering=lowering)
    return result


def _decode(numbers: Array, numbering: Numbering, wanted: Axes) -> dict[int, Array]:
    """Winners' positions along the `wanted` axes; along unnumbered ones, the window's start."""
    digits = dict(zip((a.position for a in numbering.axes), unravel(numbers, numbering.sizes)))
    places = {}
    for axis in wanted:
        start, digit = window_starts(axis, numbers.ndim), digits.get(axis.position)
        if digit is None:
            places[axis.position] = start
        else:
            places[axis.position] = start + digit * axis.dilation if numbering.local else digit
    return places


def _number(places: dict[int, Array], numbering: Numbering, rank: int) -> Array:
    number = as_index(0)
    for axis, size in zip(numbering.axes, numbering.sizes):
        place = places[axis.position]
        number = number * as_index(size) + (_tap(place, axis, rank) if numbering.local else place)
    return number


def _tap(place: Array, axis: Axis, rank: int) -> Array:
    return lax.div(place - window_starts(axis, rank), np.int32(axis.dilation))


def _is_real_tap(place: Array, axis: Axis, rank: int) -> Array:
    tap = jnp.clip(_tap(place, axis, rank), 0, axis.window - 1)
    in_window = place == window_starts(axis, rank) + tap * axis.dilation
    return in_window & (place >= 0) & (place < as_index(axis.size))
