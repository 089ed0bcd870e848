"""Gradients of windowed operations, written as gathers: each input adds the windows over it.

The input is viewed as blocks of one stride. Every block is covered by the windows at the same
few offsets, and a cell's place in its block, its phase, says which tap of each it is.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import counting
from jaxpool._backends.flags import Flags
from jaxpool._backends.xla.fusion import stored
from jaxpool._backends.xla.slicing import tap_slices
from jaxpool._plan.axis import Axes, Axis, input_shape, placed_axis
from jaxpool._plan.sizes import Shape, ceil_div, split_axes, with_sizes
from jaxpool._plan.target import Devices


def add_covering_windows(
    term: Callable[..., Array], arrays: Sequence[Array], axes: Axes, flags: Flags
) -> Array:
    """For each input, the sum of `term(shifts, *arrays there)` over the windows that may cover it.

    In a term each windowed axis is two: blocks, and phases, along which `arrays` broadcast.
    """
    covers = tuple(covering_axis(axis, flags.devices) for axis in axes)
    shape = arrays[0].shape
    one_phase = split_axes(shape, {cover.position: (cover.outputs, 1) for cover in covers})
    shifts = itertools.product(*(range(c.before, c.before - c.span, -c.dilation) for c in covers))
    slices = zip(*(tap_slices(array, covers, 0, _reading(array, flags)) for array in arrays))
    terms = (term(at, *(a.reshape(one_phase) for a in there)) for at, there in zip(shifts, slices))
    total = functools.reduce(operator.add, terms).astype(arrays[0].dtype)

    # A term may have changed the axes behind the windowed ones.
    kept = axes[-1].position + 1
    shape = (*shape[: len(shape) + kept], *total.shape[total.ndim + kept :])
    blocks = {a.position: (cover.outputs, _phases(a)) for a, cover in zip(axes, covers)}
    total = jnp.broadcast_to(total, split_axes(shape, blocks))
    whole_blocks = with_sizes(shape, {p: count * length for p, (count, length) in blocks.items()})
    if whole_blocks == input_shape(shape, axes) and (kept or covers[-1].outputs == 1):
        return total.reshape(whole_blocks)
    # Fused with a crop, or with merging the last two axes, a CPU's loop would not vectorise.
    whole = (stored(total, flags) if flags.on_cpu else total).reshape(whole_blocks)
    return lax.slice(whole, (0,) * len(shape), input_shape(shape, axes))


def covering_axis(axis: Axis, devices: Devices | None = None) -> Axis:
    """Windows over the outputs, one per block of the input, that hold the outputs which read it."""
    first, last = -axis.before // axis.stride, (axis.span - 1 - axis.before) // axis.stride
    step = axis.dilation // axis.stride if axis.dilation % axis.stride == 0 else 1
    blocks = ceil_div(axis.size, axis.stride)
    if devices and axis.stride > 1:
        blocks = devices.shardable(blocks)
    return placed_axis(
        axis.position, axis.outputs, (last - first) // step + 1, 1, step, last, blocks
    )


def tap_of_phase(axes: Axes, shifts: Sequence[int], rank: int) -> Array:
    """Which tap each phase is of the window `shifts` blocks before its own, or -1 if none."""
    phases: Shape = split_axes((1,) * rank, {a.position: (1, _phases(a)) for a in axes})
    tap, real = jnp.zeros((), np.int32), jnp.ones((), bool)
    for later, axis, shift in zip(reversed(range(len(axes))), axes, shifts):
        distance = counting(phases, axis.position - later) + (shift * axis.stride + axis.before)
        number = lax.div(distance, np.int32(axis.dilation))
        real &= (distance >= 0) & (distance < axis.span) & (number * axis.dilation == distance)
        tap = tap * axis.window + number
    return jnp.where(real, tap, -1)


def covers_every_phase(axes: Axes, shifts: Sequence[int]) -> bool:
    """Whether `tap_of_phase` is never -1."""
    return all(
        axis.dilation == 1 and 0 <= shift * axis.stride + axis.before <= axis.span - _phases(axis)
        for axis, shift in zip(axes, shifts)
    )


def _reading(array: Array, flags: Flags) -> Flags:
    """AVX2 and NEON have no masked load of bytes, so a loop that pads them would not vectorise."""
    return (
        replace(flags, pad_each_tap=False) if flags.on_cpu and array.dtype.itemsize == 1 else flags
    )


def _phases(axis: Axis) -> int:
    return int(min(axis.stride, axis.size))
