"""Pooling as Core ML's own pools. They take floats and no dilation; the rest is slices."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.dtypes import is_float
from jaxpool._arrays.reductions import identity
from jaxpool._backends.flags import Flags
from jaxpool._backends.xla.padding import framed, spaced, with_plain_padding
from jaxpool._backends.xla.pooling import slices, winners
from jaxpool._plan.axis import Axes, Axis, output_shape
from jaxpool._plan.patches import Patches
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import around, with_sizes
from jaxpool._plan.stages import reversed_axis
from jaxpool._plan.staging import ONE_AXIS_TAPS, ONE_STAGE_TAPS, STAGE_PARTS
from jaxpool.apple._coreml.native import native
from jaxpool.apple._coreml.ranks import MOST_AXES

_FLAGS = Flags(low_rank=True)
_STAGING = slices.Staging(ONE_STAGE_TAPS, STAGE_PARTS, reshapes=False)
_POOLS = {
    "max_pool": ("reduce_max", 3),
    "avg_pool": ("reduce_mean", 3),
    "l2_pool": ("reduce_l2_norm", 2),
}
"""Each pool's counterpart for whole axes, and the most axes that it takes."""


def is_native(plan: Pool, dtype: Any) -> bool:
    return is_float(dtype) and plan.taps > 1 and all(a.span == a.window for a in plan.axes)


def pool(x: Array, plan: Pool) -> Array:
    if not is_native(plan, x.dtype):
        return slices.pool(x, plan, _FLAGS, _STAGING)
    if plan.reduction == "sum":
        return _pooled("avg_pool", x, plan.axes) * plan.taps
    if plan.reduction == "min":
        return -_pooled("max_pool", -x, plan.axes)
    return _pooled("max_pool", x, plan.axes)


def spread(g: Array, plan: Pool) -> Array:
    return pool(spaced(g, plan.axes, _FLAGS), plan.over(tuple(map(reversed_axis, plan.axes))))


def average(x: Array, divisor: Any, plan: Pool) -> Array:
    """The window sums over `divisor`. They are never formed, since float16 may not hold them."""
    if not isinstance(divisor, jax.core.Tracer):
        if np.all(divisor == plan.taps):
            return _pooled("avg_pool", x, plan.axes)
        if all(map(_core_ml_pads, plan.axes)) and np.all(divisor == _real_taps(plan.axes, x.ndim)):
            return _pooled("avg_pool", x, plan.axes, exclude_padding_from_average=True)
    scaled: Array = _pooled("avg_pool", x, plan.axes) * (plan.taps / divisor)
    return scaled


def l2_norm(x: Array, plan: Pool) -> Array:
    if is_native(plan, x.dtype):
        return _pooled("l2_pool", x, plan.axes)
    return jnp.sqrt(pool(x * x, plan))


def find_winners(x: Array, plan: Pool) -> tuple[Array, Array]:
    reshapes = plan.taps > ONE_AXIS_TAPS and all(axis.is_disjoint for axis in plan.axes)
    return winners.by_equality(x, plan, _FLAGS, partial(pool, plan=plan), reshapes)


def unfold(x: Array, plan: Patches) -> Array:
    x = framed(x, plan.axes, 0, _FLAGS)
    for place, axis in [(axis.position % x.ndim, axis) for axis in plan.axes]:
        outer, _, inner = around(x.shape, place)
        rows = lax.slice_in_dim(x.reshape(outer, -1, inner), 0, axis.reach, axis=1)
        shape = (outer, axis.outputs, axis.span, inner)
        how = {"axis": 1, "size": axis.span, "stride": axis.stride}
        spans = native("sliding_windows", shape, {"x": rows}, **how)
        taps = lax.slice_in_dim(spans, 0, axis.span, axis.dilation, axis=2).swapaxes(2, 3)
        x = taps.reshape(*with_sizes(x.shape, {place: axis.outputs}), axis.window)
    return x


def _core_ml_pads(axis: Axis) -> bool:
    return bool(max(axis.before, axis.after) < axis.window) and not axis.may_have_empty_windows


def _real_taps(axes: Axes, rank: int) -> Any:
    counts = np.ones((), int)
    for axis in axes:
        starts = np.arange(axis.outputs) * axis.stride - axis.before
        along = np.minimum(starts + axis.window, axis.size) - np.maximum(starts, 0)
        counts = counts * along.reshape(with_sizes((1,) * rank, {axis.position: -1}))
    return counts


def _pooled(operation: str, x: Array, axes: Axes, **options: bool) -> Array:
    reduction, most_axes = _POOLS[operation]
    if len(axes) > most_axes:
        axes = tuple(axis for axis in axes if not axis.is_identity)
    if len(axes) > most_axes:
        x, axes = _pooled(operation, x, axes[most_axes:], **options), axes[:most_axes]
    if not axes:
        return jnp.abs(x) if operation == "l2_pool" else x
    fill = identity("max" if operation == "max_pool" else "sum", x.dtype)
    x, axes = with_plain_padding(x, axes, fill, _FLAGS, _core_ml_pads)
    positions = [axis.position for axis in axes]
    if x.ndim <= MOST_AXES and all(
        axis.window == axis.size and not axis.is_padded for axis in axes
    ):
        shape = output_shape(x.shape, axes)
        return native(reduction, shape, {"x": x}, axes=positions, keep_dims=True)

    last = range(-len(axes), 0)
    x = jnp.moveaxis(x, positions, last)
    others, outputs = x.shape[: -len(axes)], tuple(axis.outputs for axis in axes)
    batch_and_channels = (math.prod(others[:-1]), math.prod(others[-1:]))
    pooled = native(
        operation,
        batch_and_channels + outputs,
        {"x": x.reshape(batch_and_channels + x.shape[-len(axes) :])},
        kernel_sizes=[axis.window for axis in axes],
        strides=[axis.stride for axis in axes],
        pad_type="custom",
        pad=[edge for axis in axes for edge in (axis.before, axis.after)],
        **options,
    )
    return jnp.moveaxis(pooled.reshape(others + outputs), last, positions)
