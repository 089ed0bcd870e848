"""What each tap of a window reads, as strided slices."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxpool._backends.flags import Flags
from jaxpool._backends.xla.padding import framed, pad
from jaxpool._backends.xla.partitioner.steps import strided_slice
from jaxpool._plan.axis import Axes, is_mostly_padding, output_shape
from jaxpool._plan.footprints import Footprint
from jaxpool._plan.sizes import ceil_div


def tap_numbers(axes: Axes) -> Iterator[tuple[int, ...]]:
    """Every tap of a window, in row-major order."""
    return itertools.product(*(range(axis.window) for axis in axes))


def tap_slice(frame: Array, axes: Axes, tap: Sequence[int]) -> Array:
    """What one tap reads in every window of a `framed` array."""
    starts, limits, strides = [0] * frame.ndim, list(frame.shape), [1] * frame.ndim
    for axis, number in zip(axes, tap):
        start = number * axis.dilation
        unread = axis.stride - 1 if axis.is_static else 0
        starts[axis.position], strides[axis.position] = start, axis.stride
        limits[axis.position] = start + axis.outputs * axis.stride - unread
    return strided_slice(frame, starts, limits, strides)


def tap_slices(
    x: Array, axes: Axes, fill: Any, flags: Flags, footprint: Footprint | None = None
) -> list[Array]:
    """What each tap reads in every window."""
    taps = list(tap_numbers(axes))
    taps = [taps[number] for number in footprint] if footprint else taps
    if flags.pad_each_tap or is_mostly_padding(axes):
        return [_padded_tap(x, axes, tap, fill, flags) for tap in taps]
    frame = framed(x, axes, fill, flags)
    return [tap_slice(frame, axes, tap) for tap in taps]


def _padded_tap(x: Array, axes: Axes, tap: Sequence[int], fill: Any, flags: Flags) -> Array:
    starts, limits, strides = [0] * x.ndim, list(x.shape), [1] * x.ndim
    edges = {}
    for axis, number in zip(axes, tap):
        shift = number * axis.dilation - axis.before
        first = max(ceil_div(-shift, axis.stride), 0)
        end = min(ceil_div(axis.size - shift, axis.stride), axis.outputs)
        if first >= end:
            return jnp.full(output_shape(x.shape, axes), fill, x.dtype)
        starts[axis.position], strides[axis.position] = first * axis.stride + shift, axis.stride
        limits[axis.position] = (end - 1) * axis.stride + shift + 1
        edges[axis.position] = (first, axis.outputs - end, 0)
    return pad(strided_slice(x, starts, limits, strides), fill, edges, flags)
