"""Copying windows out."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import counting
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import DISJOINT, ONE_DEVICE, STATIC, Method, Need, Problem
from jaxpool._backends.xla.disjoint import separated, tap_positions
from jaxpool._backends.xla.fusion import stored
from jaxpool._backends.xla.padding import framed, pad
from jaxpool._backends.xla.slicing import tap_slices
from jaxpool._plan.axis import Axes, output_shape
from jaxpool._plan.kinds import Kind
from jaxpool._plan.patches import behind_taps, in_pieces

_SELECTED_TAPS = 9
"""Each element of the result selects among up to this many taps."""


def by_reshape(x: Array, axes: Axes, flags: Flags) -> Array:
    tiles = separated(x, axes, 0, flags)
    return _row_major(jnp.moveaxis(tiles, tap_positions(axes), range(-len(axes), 0)), flags)


def by_gather(x: Array, axes: Axes, flags: Flags) -> Array:
    """One slice of all the other axes for each undilated window."""
    windowed = [axis.position % x.ndim for axis in axes]
    others = [dimension for dimension in range(x.ndim) if dimension not in windowed]
    frame = framed(x, axes, 0, flags).transpose(*others, *windowed)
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
    return _row_major(copied, flags)


def _row_major(patches: Array, flags: Flags) -> Array:
    """XLA would write transposed patches in the order of their source, and then copy them."""
    if not flags.barriers or flags.devices.count > 1:
        return patches
    merged: Array = lax.optimization_barrier(lax.collapse(patches, patches.ndim - 2))
    return merged.reshape(patches.shape)


def by_selects(x: Array, axes: Axes, flags: Flags) -> Array:
    """Unlike a concatenation along the last axis, this writes the result in order."""
    shape = output_shape(x.shape, axes)
    first, *others = (tap.reshape(*shape, 1) for tap in tap_slices(x, axes, 0, flags))
    numbers = counting((*shape, 1 + len(others)), -1)
    for number, tap in enumerate(others, 1):
        first = jnp.where(numbers == number, tap, first)
    return first.reshape(*shape, *(axis.window for axis in axes))


def in_stages(x: Array, axes: Axes, flags: Flags, reshapes: bool) -> Array:
    """With `reshapes`, windows that do not overlap are separated by a reshape."""
    axis, *others = axes
    if others:
        first = stored(in_stages(x, (axis,), flags, reshapes), flags)
        return in_stages(first, tuple(behind_taps(a, 1) for a in others), flags, reshapes)
    if reshapes and axis.is_disjoint:
        return by_reshape(x, axes, flags)
    if axis.window <= _SELECTED_TAPS:
        return by_selects(x, axes, flags)
    shifts, pieces = in_pieces(axis)
    copies = stored(by_selects(x, (shifts,), flags), flags)
    digits = in_stages(copies, (pieces,), flags, reshapes)
    taps = digits.reshape(*digits.shape[:-2], shifts.window * pieces.window)
    return pad(taps, 0, {-1: (0, axis.window - taps.shape[-1], 0)}, flags)


def _method(name: str, reason: str, copy: Callable[..., Array], *needs: Need) -> Method:
    return Method(name, reason, lambda p, x: copy(x, p.plan.axes, p.flags), Kind.UNFOLD, *needs)


def _in_stages(p: Problem, x: Array) -> Array:
    return in_stages(x, p.plan.axes, p.flags, p.reshapes_in_place)


_IN_PLACE = Need(lambda p: p.reshapes_in_place, "a reshape would gather shards")
_UNDILATED = Need(lambda p: all(a.dilation == 1 for a in p.plan.axes), "the windows are dilated")
_FEW_TAPS = Need(lambda p: p.plan.taps <= _SELECTED_TAPS, "the window is large")
BY_RESHAPE = _method("reshape", "the windows do not overlap", by_reshape, DISJOINT, _IN_PLACE)
BY_GATHER = _method(
    "gather", "one loop copies every window", by_gather, ONE_DEVICE, STATIC, _UNDILATED
)
BY_SELECTS = (
    _method("slices and selects", "one select per tap", by_selects, _FEW_TAPS),
    Method(
        "slices and selects, in stages",
        "long windows are made of shorter ones",
        _in_stages,
        Kind.UNFOLD,
    ),
)
