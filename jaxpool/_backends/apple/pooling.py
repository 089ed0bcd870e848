"""Pooling in the one form of `reduce_window` that Apple's plugins take: rank 4, max or add."""

import math
from dataclasses import replace

from jax import Array

from jaxpool._arrays.reductions import identity
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import FLOATS, Method, planned
from jaxpool._backends.xla.padding import pad, with_plain_padding
from jaxpool._backends.xla.pooling import reduce_window, reshaping, slices
from jaxpool._backends.xla.pooling.tuning import (
    VALUES,
)
from jaxpool._plan.axis import Axes, Axis, output_shape
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import Shape


def pool(x: Array, plan: Pool, flags: Flags) -> Array:
    if plan.reduction == "min":
        return -pool(-x, replace(plan, reduction="max"), flags)
    axes = tuple(axis for axis in plan.axes if not axis.is_identity)
    x, axes = with_plain_padding(x, axes, identity(plan.reduction, x.dtype), flags, _plugin_pads)
    whole = tuple(axis for axis in axes if axis.window == axis.size and axis.window > 1)
    if whole:
        x = reshaping.pool(x, plan.over(whole), flags)
    return _at_rank_4(x, plan.over(tuple(axis for axis in axes if axis not in whole)), flags)


def _plugin_pads(axis: Axis) -> bool:
    # jax-mps takes a padded window as long as its axis for a cumulative operation.
    as_long_as_axis = axis.window == axis.size + min(axis.before, 0) + min(axis.after, 0)
    return max(axis.before, axis.after) < axis.window and not as_long_as_axis


def _at_rank_4(x: Array, plan: Pool, flags: Flags) -> Array:
    if not plan.axes:
        return x
    if plan.taps == 1:
        return slices.in_one_step(x, plan, flags)
    shape, axes = (x.shape, plan.axes) if x.ndim == 4 else _merge_batch_axes(x.shape, plan.axes)
    if len(shape) > 4:
        first = _at_rank_4(x, plan.over(plan.axes[1:]), flags)
        return _at_rank_4(first, plan.over(plan.axes[:1]), flags)
    pooled = _window(x.reshape((1,) * (4 - len(shape)) + shape), plan.over(axes), flags)
    return pooled.reshape(output_shape(x.shape, plan.axes))


def _window(x: Array, plan: Pool, flags: Flags) -> Array:
    """jax-mps cannot read windows from a view with one even stride. Padding makes it copy `x`.

    The usual such views are one channel of several, and the broadcast number that a sum's gradient
    starts from, which meets sums of stride 1. Other pools are spared the copy.
    """
    spreads = plan.reduction == "sum" and all(axis.stride == 1 for axis in plan.axes)
    unpadded = all(axis.is_static and axis.before == axis.after == 0 for axis in plan.axes)
    if not (unpadded and (spreads or x.shape[-1] == 1)):
        return reduce_window.pool(x, plan, flags)
    axis = next(axis for axis in plan.axes if axis.window > 1)
    longer = replace(axis, after=1, outputs=(axis.size + 1 - axis.span) // axis.stride + 1)
    axes = tuple(longer if other is axis else other for other in plan.axes)
    pooled = reduce_window.pool(x, plan.over(axes), flags)
    return pad(pooled, 0, {axis.position: (0, axis.outputs - longer.outputs, 0)}, flags)


def _merge_batch_axes(shape: Shape, axes: Axes) -> tuple[Shape, Axes]:
    merged, places, start = [], [], 0
    for axis in axes:
        end = axis.position + len(shape)
        merged += [math.prod(shape[start:end])] * (end > start)
        places.append(len(merged))
        merged.append(shape[end])
        start = end + 1
    merged += [math.prod(shape[start:])] * (start < len(shape))
    moved = (replace(axis, position=place - len(merged)) for axis, place in zip(axes, places))
    return tuple(merged), tuple(moved)


METHODS = (
    Method("reduce_window at rank 4", "", planned(pool), VALUES, FLOATS),
    Method("slices", "Apple's plugins pool only floats", slices.run, VALUES),
)
