"""Adding windows back where they were read."""

import functools
import itertools
import operator
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxpool._arrays.dtypes import widened
from jaxpool._arrays.fusion import stored
from jaxpool._arrays.padding import pad
from jaxpool._arrays.slicing import tap_numbers
from jaxpool._arrays.style import Style
from jaxpool._arrays.tiling import joined, tap_positions
from jaxpool._lowerings.pooling.gradients import spread_by_tap
from jaxpool._plan.axis import Axes, Axis, placed_axis
from jaxpool._plan.halos import Devices
from jaxpool._plan.patches import behind_taps, in_pieces, strides_touched
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import ceil_div
from jaxpool._plan.stages import some_taps


def by_blocks(patches: Array, axes: Axes, style: Style) -> Array:
    """The result is viewed as blocks of one stride, and each adds the few windows over it."""
    blocks = tuple(_blocks(axis, style.devices) for axis in axes)
    last = range(-len(axes), 0)

    def term(runs: Sequence[range]) -> Array:
        crops, edges = {}, {}
        for position, axis, tiles, run in zip(last, axes, blocks, runs):
            shift, phase = divmod(run.start * axis.dilation, axis.stride)
            rest = axis.stride - 1 - phase - (len(run) - 1) * axis.dilation
            crops[position] = (-run.start, run.stop - axis.window, 0)
            edges[position] = (phase, rest, axis.dilation - 1)
            edges[axis.position - len(axes)] = (shift, tiles.outputs - axis.outputs - shift, 0)
        return pad(widened(pad(patches, 0, crops, style)), 0, edges, style)

    terms = [term(runs) for runs in itertools.product(*map(_taps_by_block, axes))]
    total = functools.reduce(operator.add, terms)
    if len(terms) > 1:  # fused with the transposition, the sum would read out of order
        total = stored(total, style)
    return joined(jnp.moveaxis(total, last, tap_positions(axes)), blocks, style)


def _blocks(axis: Axis, devices: Devices) -> Axis:
    count = axis.outputs + (axis.span - 1) // axis.stride
    if axis.stride > 1:
        count = devices.shardable(count)
    return placed_axis(axis.position, axis.size, axis.stride, axis.stride, 1, axis.before, count)


def _taps_by_block(axis: Axis) -> list[range]:
    """The runs of a window's taps that lie in one block each."""
    if axis.dilation >= axis.stride:
        return [range(tap, tap + 1) for tap in range(axis.window)]
    starts = [ceil_div(start, axis.dilation) for start in range(0, axis.span, axis.stride)]
    return list(itertools.starmap(range, itertools.pairwise([*starts, axis.window])))


def in_stages(patches: Array, axes: Axes, style: Style, unroll: int, parts: int) -> Array:
    """The last axis first. One that would add over `unroll` terms is cut into `parts` pieces."""
    *others, axis = axes
    if others:
        last = in_stages(patches, (behind_taps(axis, len(others)),), style, unroll, parts)
        return in_stages(stored(last, style), tuple(others), style, unroll, parts)
    if strides_touched(axis) <= unroll:
        return by_blocks(patches, axes, style)
    shifts, pieces = in_pieces(axis, parts)
    taps = pad(patches, 0, {-1: (0, shifts.window * pieces.window - axis.window, 0)}, style)
    digits = taps.reshape(*taps.shape[:-1], shifts.window, pieces.window)
    copies = stored(in_stages(digits, (pieces,), style, unroll, parts), style)
    return by_blocks(copies, (shifts,), style)


def by_tap(patches: Array, axes: Axes, style: Style) -> Array:
    def placed(tap: Sequence[int]) -> Array:
        alone = Pool(tuple(some_taps(axis, number, 1) for axis, number in zip(axes, tap)))
        return spread_by_tap(widened(patches[(..., *tap)]), alone, style)

    return functools.reduce(operator.add, map(placed, tap_numbers(axes)))
