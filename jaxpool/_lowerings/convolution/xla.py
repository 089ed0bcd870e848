"""The three forms of a convolution as `lax.conv_general_dilated`, laid out as JAX lays them out.

XLA recognises these layouts and hands them to cuDNN's matching routines.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.padding import pad, spaced, with_plain_padding
from jaxpool._arrays.style import Style
from jaxpool._plan.axis import Axes, Axis
from jaxpool._plan.halos import Devices
from jaxpool._plan.plans import Convolution
from jaxpool._plan.stages import reversed_axis, taps_for_outputs, without_unused_steps


def forward(x: Array, kernel: Array, plan: Convolution, style: Style) -> Array:
    x, axes = with_plain_padding(x, plan.axes, 0, style)
    return correlate(x, kernel, axes, plan)


def input_gradient(g: Array, kernel: Array, plan: Convolution, style: Style) -> Array:
    rank = len(plan.axes)
    axes = tuple(map(reversed_axis, plan.axes))
    spacing = [without_unused_steps(axis).stride for axis in plan.axes]
    if style.low_rank:
        kernel, kernel_order = swap_channels(kernel, plan.groups), None
    else:
        kernel, kernel_order = _regroup(kernel, plan.groups), (rank, rank + 1, *range(rank))
    kernel = lax.rev(kernel, range(rank))
    if not all(axis.is_static for axis in axes) or _spreads_far(plan.axes, style.devices):
        g, axes = with_plain_padding(spaced(g, plan.axes, style), axes, 0, style)
        return correlate(g, kernel, axes, plan, kernel_order)
    padding = [_uncropped_padding(axis) for axis in axes]
    result = correlate(g, kernel, axes, plan, kernel_order, padding=padding, lhs_dilation=spacing)
    crops = {a.position: (a.before - lo, a.after - hi, 0) for (lo, hi), a in zip(padding, axes)}
    return pad(result, 0, crops, style)


def _spreads_far(axes: Axes, devices: Devices) -> bool:
    """Whether XLA may mis-partition the input gradient if it is left to space out the outputs."""

    def spreads_far(axis: Axis) -> bool:
        back = reversed_axis(axis)
        before, after = _uncropped_padding(back)
        outputs = back.size + before + after - back.span + 1
        asked = replace(back, size=axis.outputs, before=before, outputs=outputs)
        return not devices.have_near_halos(asked, axis.stride)

    return any(axis.stride > 1 and axis.outputs > 1 and spreads_far(axis) for axis in axes)


def _uncropped_padding(axis: Axis) -> tuple[int, int]:
    before = max(axis.before, 0)
    # A crop may be so deep that the rest is shorter than the kernel.
    after = max(axis.after, 0, axis.span - axis.size - before)
    # XLA takes two unpadded taps over spaced outputs for groups, and can abort on them.
    return before, 1 if (axis.window, before, after) == (2, 0, 0) else after


def input_gradient_by(
    forward: Callable[..., Array], g: Array, kernel: Array, plan: Convolution, style: Style
) -> Array:
    """The input gradient as a forward pass over the outputs with zeros between them."""
    flipped = lax.rev(swap_channels(kernel, plan.groups), range(len(plan.axes)))
    backwards = replace(plan, axes=tuple(map(reversed_axis, plan.axes)))
    return forward(spaced(g, plan.axes, style), flipped, backwards, style)


def kernel_gradient(x: Array, g: Array, plan: Convolution, style: Style) -> Array:
    x, axes = with_plain_padding(x, plan.axes, 0, style, style.devices.have_near_halos)
    if not all(axis.is_static for axis in axes):
        x = pad(x, 0, {a.position: (0, a.overrun, 0) for a in axes if not a.is_static}, style)
    rank = len(axes)
    windowed = tuple(range(1, rank + 1))
    return lax.conv_general_dilated(
        x,
        g,
        [axis.dilation for axis in axes],
        [(axis.before, axis.overrun) if axis.is_static else (0, 0) for axis in axes],
        rhs_dilation=[axis.stride for axis in axes],
        dimension_numbers=lax.ConvDimensionNumbers(
            (rank + 1, 0, *windowed), (rank + 1, 0, *windowed), (rank, rank + 1, *range(rank))
        ),
        batch_group_count=plan.groups,
        precision=plan.precision,
    )


def kernel_gradient_by(
    forward: Callable[..., Array], x: Array, g: Array, plan: Convolution, style: Style
) -> Array:
    """Slide the output's gradient over the input, with the batch as the channels summed over."""
    x, axes = with_plain_padding(x, plan.axes, 0, style, style.devices.have_near_halos)
    batch, *sizes, channels = x.shape
    per_group = channels // plan.groups
    grouped = x.reshape(batch, *sizes, plan.groups, per_group)
    images = grouped.swapaxes(0, -1).reshape(per_group, *sizes, plan.groups * batch)
    swapped = replace(plan, axes=tuple(map(taps_for_outputs, axes)))
    return jnp.moveaxis(forward(images, jnp.moveaxis(g, 0, -2), swapped, style), 0, -2)


def correlate(
    x: Array,
    kernel: Array,
    axes: Axes,
    plan: Convolution,
    kernel_order: Sequence[int] | None = None,
    **overrides: Any,
) -> Array:
    rank = len(axes)
    data_order = (0, rank + 1, *range(1, rank + 1))
    kernel_order = kernel_order or (rank + 1, rank, *range(rank))
    if plan.integer_types == ("int8", "int8"):  # XLA's routine for them is many times faster
        overrides["preferred_element_type"] = x.dtype
        x, kernel = x.astype(np.int8), kernel.astype(np.int8)
    return lax.conv_general_dilated(
        x,
        kernel,
        [axis.stride for axis in axes],
        rhs_dilation=[axis.dilation for axis in axes],
        dimension_numbers=lax.ConvDimensionNumbers(data_order, kernel_order, data_order),
        feature_group_count=plan.groups,
        precision=plan.precision,
        **{"padding": [(axis.before, axis.after) for axis in axes], **overrides},
    )


def swap_channels(kernel: Array, groups: int) -> Array:
    """The kernel that maps each group's outputs back to its inputs."""
    return _regroup(kernel, groups).swapaxes(-1, -2)


def _regroup(kernel: Array, groups: int) -> Array:
    """(..., I per group, O) as (..., I, O per group)."""
    *taps, inputs, outputs = kernel.shape
    by_group = kernel.reshape(*taps, inputs, groups, outputs // groups)
    return by_group.swapaxes(-2, -3).reshape(*taps, groups * inputs, outputs // groups)
