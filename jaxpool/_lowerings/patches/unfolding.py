"""Copying windows out."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import counting
from jaxpool._arrays.fusion import stored
from jaxpool._arrays.padding import framed, pad
from jaxpool._arrays.slicing import tap_slices
from jaxpool._arrays.style import Style
from jaxpool._arrays.tiling import separated, tap_positions
from jaxpool._plan.axis import Axes, output_shape
from jaxpool._plan.patches import behind_taps, in_pieces


class Steps(NamedTuple):
    """One step selects among up to `unroll` taps, and longer windows are cut into `parts` pieces.

    With `reshapes`, windows that do not overlap are separated by a reshape instead.
    """

    unroll: int
    parts: int
    reshapes: bool


def by_reshape(x: Array, axes: Axes, style: Style) -> Array:
    tiles = separated(x, axes, 0, style)
    return _row_major(jnp.moveaxis(tiles, tap_positions(axes), range(-len(axes), 0)), style)


def by_gather(x: Array, axes: Axes, style: Style) -> Array:
    """One slice of all the other axes for each undilated window."""
    windowed = [axis.position % x.ndim for axis in axes]
    others = [dimension for dimension in range(x.ndim) if dimension not in windowed]
    frame = framed(x, axes, 0, style).transpose(*others, *windowed)
    grid = (*(axis.outputs for axis in axes), 1)
    starts = [lax.broadcasted_iota(np.int32, grid, n) * a.stride for n, a in enumerate(axes)]
    numbers = lax.GatherDimensionNumbers(
        offset_dims=(*others, *range(x.ndim, x.ndim + len(axes))),
        collapsed_slice_dims=(),
        start_index_map=tuple(range(len(others), x.ndim)),
    )
    sizes = (*frame.shape[: len(others)], *(axis.window for axis in axes))
    copied = lax.gather(
        frame, jnp.concatenate(starts, -1), numbers, sizes, mode="promise_in_bounds"
    )
    return _row_major(copied, style)


def _row_major(patches: Array, style: Style) -> Array:
    """XLA would write transposed patches in the order of their source, and then copy them."""
    if not style.barriers or style.devices.count > 1:
        return patches
    merged: Array = lax.optimization_barrier(lax.collapse(patches, patches.ndim - 2))
    return merged.reshape(patches.shape)


def by_selects(x: Array, axes: Axes, style: Style) -> Array:
    """Unlike a concatenation along the last axis, this writes the result in order."""
    shape = output_shape(x.shape, axes)
    first, *others = (tap.reshape(*shape, 1) for tap in tap_slices(x, axes, 0, style))
    numbers = counting((*shape, 1 + len(others)), -1)
    for number, tap in enumerate(others, 1):
        first = jnp.where(numbers == number, tap, first)
    return first.reshape(*shape, *(axis.window for axis in axes))


def in_stages(x: Array, axes: Axes, style: Style, steps: Steps) -> Array:
    axis, *others = axes
    if others:
        first = stored(in_stages(x, (axis,), style, steps), style)
        return in_stages(first, tuple(behind_taps(a, 1) for a in others), style, steps)
    if steps.reshapes and axis.is_tiled:
        return by_reshape(x, axes, style)
    if axis.window <= steps.unroll:
        return by_selects(x, axes, style)
    shifts, pieces = in_pieces(axis, steps.parts)
    copies = stored(by_selects(x, (shifts,), style), style)
    digits = in_stages(copies, (pieces,), style, steps)
    taps = digits.reshape(*digits.shape[:-2], shifts.window * pieces.window)
    return pad(taps, 0, {-1: (0, axis.window - taps.shape[-1], 0)}, style)
