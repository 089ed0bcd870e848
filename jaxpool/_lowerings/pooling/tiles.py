"""Windows that do not overlap: a reshape gives each its own axes, whatever its size."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.contest import first_best
from jaxpool._arrays.coverage import counting
from jaxpool._arrays.fusion import stored
from jaxpool._arrays.reducing import COMBINE, identity, reduce
from jaxpool._arrays.style import Style
from jaxpool._arrays.tiling import joined, separated, tap_positions
from jaxpool._plan.axis import Axes, output_shape
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import Shape, ceil_div, split_axes


def pool(x: Array, plan: Pool, style: Style) -> Array:
    tiles = separated(x, plan.axes, identity(plan.reduction, x.dtype), style)
    reduced = reduce(tiles, tap_positions(plan.axes), plan.reduction, style)
    return reduced.reshape(output_shape(x.shape, plan.axes))


def fold(x: Array, plan: Pool, style: Style, parts: int) -> Array:
    """A max or min along one axis, by laying `parts` stretches of each tile over each other.

    Unlike a CPU's `reduce` this keeps NaN, and unlike strided slices it reads runs of memory.
    """
    tiles = separated(x, plan.axes, identity(plan.reduction, x.dtype), style)
    if plan.axes[0].is_padded:
        tiles = stored(tiles, style)
    (position,) = tap_positions(plan.axes)
    while (length := tiles.shape[position]) > 1:
        stretch = ceil_div(length, parts)
        starts = (min(start, length - stretch) for start in range(0, length, stretch))
        layers = (lax.slice_in_dim(tiles, s, s + stretch, axis=position) for s in starts)
        tiles = stored(functools.reduce(COMBINE[plan.reduction], layers), style)
    return tiles.reshape(output_shape(x.shape, plan.axes))


def locate(x: Array, best: Array, plan: Pool, style: Style) -> Array:
    """The first tap that holds `best` or NaN; the number of taps if none does."""
    tiles = separated(x, plan.axes, identity(plan.reduction, x.dtype), style)
    found = (tiles == _per_tile(best, plan.axes)) | jnp.isnan(tiles)
    numbers = jnp.where(found, _tap_grid(tiles.shape, plan.axes), plan.taps)
    return reduce(numbers, tap_positions(plan.axes), "min", style).reshape(best.shape)


def contest(x: Array, plan: Pool, style: Style) -> tuple[Array, Array]:
    """The best element of each tile, and the first tap that holds it."""
    best = separated(x, plan.axes, identity(plan.reduction, x.dtype), style)
    numbers = _tap_grid(best.shape, plan.axes)
    for position in tap_positions(plan.axes):
        best, numbers = first_best(best, numbers, position, plan.reduction == "max")
    shape = output_shape(x.shape, plan.axes)
    return best.reshape(shape), numbers.reshape(shape)


def gather(x: Array, winners: Array, plan: Pool, style: Style) -> Array:
    tiles = separated(x, plan.axes, 0, style)
    chosen = _tap_grid(tiles.shape, plan.axes) == _per_tile(winners, plan.axes).astype(np.int32)
    kept = jnp.where(chosen, tiles, 0)
    return reduce(kept, tap_positions(plan.axes), "sum", style).reshape(winners.shape)


def scatter(g: Array, winners: Array, plan: Pool, style: Style) -> Array:
    axes = plan.axes
    shape = split_axes(g.shape, {axis.position: (axis.outputs, axis.window) for axis in axes})
    chosen = _tap_grid(shape, axes) == _per_tile(winners, axes).astype(np.int32)
    return joined(jnp.where(chosen, _per_tile(g, axes), 0), axes, style)


def _per_tile(y: Array, axes: Axes) -> Array:
    return y.reshape(split_axes(y.shape, {axis.position: (axis.outputs, 1) for axis in axes}))


def _tap_grid(shape: Shape, axes: Axes) -> Array:
    number = jnp.zeros((1,) * len(shape), np.int32)
    for axis, position in zip(axes, tap_positions(axes)):
        number = number * axis.window + counting(shape, position)
    return number
