"""Adding windows back where they were read."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array

from jaxpool._arrays.dtypes import widened
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import (
    Method,
    Need,
)
from jaxpool._backends.xla.disjoint import joined, tap_positions
from jaxpool._backends.xla.fusion import stored
from jaxpool._backends.xla.padding import pad
from jaxpool._backends.xla.pooling.gradients import spread_by_tap
from jaxpool._backends.xla.pooling.tuning import (
    MOST_SLICES,
)
from jaxpool._backends.xla.slicing import tap_numbers
from jaxpool._plan.axis import Axes, Axis, is_mostly_padding, placed_axis
from jaxpool._plan.kinds import Kind
from jaxpool._plan.patches import behind_taps, in_pieces, strides_touched
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import ceil_div
from jaxpool._plan.stages import some_taps
from jaxpool._plan.target import Devices

_ADDED_TERMS = 16


def by_blocks(patches: Array, axes: Axes, flags: Flags) -> Array:
    """The result is viewed as blocks of one stride, and each adds the few windows over it."""
    blocks = tuple(_blocks(axis, flags.devices) for axis in axes)
    last = range(-len(axes), 0)

    def term(runs: Sequence[range]) -> Array:
        crops, edges = {}, {}
        for position, axis, tiles, run in zip(last, axes, blocks, runs):
            shift, phase = divmod(run.start * axis.dilation, axis.stride)
            rest = axis.stride - 1 - phase - (len(run) - 1) * axis.dilation
            crops[position] = (-run.start, run.stop - axis.window, 0)
            edges[position] = (phase, rest, axis.dilation - 1)
            edges[axis.position - len(axes)] = (shift, tiles.outputs - axis.outputs - shift, 0)
        return pad(widened(pad(patches, 0, crops, flags)), 0, edges, flags)

    terms = [term(runs) for runs in itertools.product(*map(_taps_by_block, axes))]
    total = functools.reduce(operator.add, terms)
    if len(terms) > 1:  # fused with the transposition, the sum would read out of order
        total = stored(total, flags)
    return joined(jnp.moveaxis(total, last, tap_positions(axes)), blocks, flags)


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


def in_stages(patches: Array, axes: Axes, flags: Flags) -> Array:
    """The last axis first. One that would add too many terms is cut into pieces."""
    *others, axis = axes
    if others:
        last = in_stages(patches, (behind_taps(axis, len(others)),), flags)
        return in_stages(stored(last, flags), tuple(others), flags)
    if strides_touched(axis) <= _ADDED_TERMS:
        return by_blocks(patches, axes, flags)
    shifts, pieces = in_pieces(axis)
    taps = pad(patches, 0, {-1: (0, shifts.window * pieces.window - axis.window, 0)}, flags)
    digits = taps.reshape(*taps.shape[:-1], shifts.window, pieces.window)
    copies = stored(in_stages(digits, (pieces,), flags), flags)
    return by_blocks(copies, (shifts,), flags)


def by_tap(patches: Array, axes: Axes, flags: Flags) -> Array:
    def placed(tap: Sequence[int]) -> Array:
        alone = Pool(tuple(some_taps(axis, number, 1) for axis, number in zip(axes, tap)))
        return spread_by_tap(widened(patches[(..., *tap)]), alone, flags)

    return functools.reduce(operator.add, map(placed, tap_numbers(axes)))


def _method(name: str, reason: str, add: Callable[..., Array], *needs: Need) -> Method:
    return Method(name, reason, lambda p, x: add(x, p.plan.axes, p.flags), Kind.FOLD, *needs)


_FAR_APART = (
    Need(lambda p: is_mostly_padding(p.plan.axes), "the windows lie mostly over data"),
    Need(lambda p: any(max(a.stride, a.dilation) > a.size for a in p.plan.axes), "no step is long"),
    Need(lambda p: p.plan.taps <= MOST_SLICES, "the window is large"),
)
_FEW_TERMS = Need(
    lambda p: math.prod(map(strides_touched, p.plan.axes)) <= _ADDED_TERMS,
    "too many windows cover each element",
)
METHODS = (
    _method("tap by tap", "the steps pass mostly over padding", by_tap, *_FAR_APART),
    _method("shifted blocks", "each element adds the few windows over it", by_blocks, _FEW_TERMS),
    _method("shifted blocks, in stages", "long windows are made of shorter ones", in_stages),
)
