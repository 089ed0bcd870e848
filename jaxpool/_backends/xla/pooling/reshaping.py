"""Windows that do not overlap: a reshape gives each its own axes, whatever its size."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import counting
from jaxpool._arrays.reductions import COMBINE, identity
from jaxpool._backends.flags import Flags
from jaxpool._backends.xla.contest import first_best
from jaxpool._backends.xla.disjoint import joined, separated, tap_positions
from jaxpool._backends.xla.fusion import stored
from jaxpool._backends.xla.reducing import reduce
from jaxpool._plan.axis import Axes, output_shape
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import Shape, ceil_div, split_axes


def pool(x: Array, plan: Pool, flags: Flags) -> Array:
    windows = separated(x, plan.axes, identity(plan.reduction, x.dtype), flags)
    reduced = reduce(windows, tap_positions(plan.axes), plan.reduction, flags)
    return reduced.reshape(output_shape(x.shape, plan.axes))


def tree_reduce(x: Array, plan: Pool, flags: Flags, parts: int) -> Array:
    """A max or min along one axis, by laying `parts` stretches of each window over each other.

    Unlike a CPU's `reduce` this keeps NaN, and unlike strided slices it reads runs of memory.
    """
    windows = separated(x, plan.axes, identity(plan.reduction, x.dtype), flags)
    if plan.axes[0].is_padded:
        windows = stored(windows, flags)
    (position,) = tap_positions(plan.axes)
    while (length := windows.shape[position]) > 1:
        stretch = ceil_div(length, parts)
        starts = (min(start, length - stretch) for start in range(0, length, stretch))
        layers = (lax.slice_in_dim(windows, s, s + stretch, axis=position) for s in starts)
        windows = stored(functools.reduce(COMBINE[plan.reduction], layers), flags)
    return windows.reshape(output_shape(x.shape, plan.axes))


def locate(x: Array, best: Array, plan: Pool, flags: Flags) -> Array:
    """The first tap that holds `best` or NaN; the number of taps if none does."""
    windows = separated(x, plan.axes, identity(plan.reduction, x.dtype), flags)
    found = (windows == _per_window(best, plan.axes)) | jnp.isnan(windows)
    numbers = jnp.where(found, _tap_grid(windows.shape, plan.axes), plan.taps)
    return reduce(numbers, tap_positions(plan.axes), "min", flags).reshape(best.shape)


def contest(x: Array, plan: Pool, flags: Flags) -> tuple[Array, Array]:
    """The best element of each window, and the first tap that holds it."""
    best = separated(x, plan.axes, identity(plan.reduction, x.dtype), flags)
    numbers = _tap_grid(best.shape, plan.axes)
    for position in tap_positions(plan.axes):
        best, numbers = first_best(best, numbers, position, plan.reduction == "max")
    shape = output_shape(x.shape, plan.axes)
    return best.reshape(shape), numbers.reshape(shape)


def gather(x: Array, winners: Array, plan: Pool, flags: Flags) -> Array:
    windows = separated(x, plan.axes, 0, flags)
    chosen = _tap_grid(windows.shape, plan.axes) == _per_window(winners, plan.axes).astype(np.int32)
    kept = jnp.where(chosen, windows, 0)
    return reduce(kept, tap_positions(plan.axes), "sum", flags).reshape(winners.shape)


def scatter(g: Array, winners: Array, plan: Pool, flags: Flags) -> Array:
    axes = plan.axes
    shape = split_axes(g.shape, {axis.position: (axis.outputs, axis.window) for axis in axes})
    chosen = _tap_grid(shape, axes) == _per_window(winners, axes).astype(np.int32)
    return joined(jnp.where(chosen, _per_window(g, axes), 0), axes, flags)


def _per_window(y: Array, axes: Axes) -> Array:
    return y.reshape(split_axes(y.shape, {axis.position: (axis.outputs, 1) for axis in axes}))


def _tap_grid(shape: Shape, axes: Axes) -> Array:
    number = jnp.zeros((1,) * len(shape), np.int32)
    for axis, position in zip(axes, tap_positions(axes)):
        number = number * axis.window + counting(shape, position)
    return number
