"""The three forms of a convolution as `lax.conv_general_dilated`, laid out as JAX lays them out.

XLA recognises these layouts and hands them to cuDNN's matching routines.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._backends.convolution import FORMS, GROUPED, ConvProblem, Forms
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import STATIC, Method, Need
from jaxpool._backends.xla.padding import pad, spaced, with_plain_padding
from jaxpool._backends.xla.partitioner import steps
from jaxpool._plan.axis import Axes
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution
from jaxpool._plan.stages import reversed_axis, taps_for_outputs, without_unused_steps


def forward(x: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    x, axes = with_plain_padding(x, plan.axes, 0, flags)
    return correlate(x, kernel, axes, plan)


def input_gradient(g: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    rank = len(plan.axes)
    axes = tuple(map(reversed_axis, plan.axes))
    spacing = [without_unused_steps(axis).stride for axis in plan.axes]
    if flags.low_rank:
        kernel, kernel_order = swap_channels(kernel, plan.groups), None
    else:
        kernel, kernel_order = _regroup(kernel, plan.groups), (rank, rank + 1, *range(rank))
    kernel = lax.rev(kernel, range(rank))
    if any(not axis.is_static or steps.spreads_far(axis, flags.devices) for axis in plan.axes):
        g, axes = with_plain_padding(spaced(g, plan.axes, flags), axes, 0, flags)
        return correlate(g, kernel, axes, plan, kernel_order)
    padding = [steps.padding_of_spaced(axis) for axis in axes]
    result = correlate(g, kernel, axes, plan, kernel_order, padding=padding, lhs_dilation=spacing)
    crops = {a.position: (a.before - lo, a.after - hi, 0) for (lo, hi), a in zip(padding, axes)}
    return pad(result, 0, crops, flags)


def input_gradient_by(forward: Callable[..., Array]) -> Callable[..., Array]:
    """The input gradient as a forward pass over the outputs with zeros between them."""

    def run(g: Array, kernel: Array, plan: Convolution, flags: Flags, **more: Any) -> Array:
        flipped = lax.rev(swap_channels(kernel, plan.groups), range(len(plan.axes)))
        backwards = replace(plan, axes=tuple(map(reversed_axis, plan.axes)))
        return forward(spaced(g, plan.axes, flags), flipped, backwards, flags, **more)

    return run


def kernel_gradient(x: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    x, axes = with_plain_padding(
        x, plan.axes, 0, flags, partial(steps.has_near_halos, flags.devices)
    )
    if not all(axis.is_static for axis in axes):
        x = pad(x, 0, {a.position: (0, a.overrun, 0) for a in axes if not a.is_static}, flags)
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
    forward: Callable[..., Array], x: Array, g: Array, plan: Convolution, flags: Flags
) -> Array:
    """Slide the output's gradient over the input, with the batch as the channels summed over."""
    x, axes = with_plain_padding(
        x, plan.axes, 0, flags, partial(steps.has_near_halos, flags.devices)
    )
    batch, *sizes, channels = x.shape
    per_group = channels // plan.groups
    grouped = x.reshape(batch, *sizes, plan.groups, per_group)
    images = grouped.swapaxes(0, -1).reshape(per_group, *sizes, plan.groups * batch)
    swapped = replace(plan, axes=tuple(map(taps_for_outputs, axes)))
    return jnp.moveaxis(forward(images, jnp.moveaxis(g, 0, -2), swapped, flags), 0, -2)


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


def keeping_shards(forms: Forms) -> Callable[..., Array]:
    """The `run` of a method that calls XLA's convolution, with the hint that a stride needs."""

    def run(p: ConvProblem, *arrays: Array) -> Array:
        form: Callable[..., Array] = forms.of(p)

        def hinted(a: Array, b: Array, plan: Convolution, flags: Flags) -> Array:
            if p.kind is Kind.KERNEL_GRADIENT:
                return form(a, _split_like(b, a, plan.axes, flags), plan, flags)
            return _split_like(form(a, b, plan, flags), a, plan.axes, flags)

        on_mesh = p.lowering != p.mode and p.target.partitioned
        strided = all(axis.is_static for axis in p.plan.axes) and p.phases > 1
        return p.apply(hinted if on_mesh and strided else form, *arrays)

    return run


def _split_like(y: Array, x: Array, axes: Axes, flags: Flags) -> Array:
    """`y`, with a hint that its windowed axes are sharded as those of `x` are. Channels are last.

    Shardy carries a sharding through a strided convolution only where the outputs divide among the
    devices, but through any slice. XLA deletes the select after that, before it partitions.
    """
    edges = {a.position: (0, y.shape[a.position] - x.shape[a.position], 0) for a in axes}
    resized = jnp.broadcast_to(pad(x[..., :1], 0, edges, flags).astype(y.dtype), y.shape)
    return lax.select(lax.broadcasted_iota(np.int32, y.shape, 0) < 0, resized, y)


def _is_as_long_as_the_data(p: ConvProblem) -> bool:
    return any(a.window > 1 and a.window >= min(a.size + 1, a.outputs) for a in p.plan.axes)


PLAIN = Forms(forward, input_gradient, kernel_gradient)
METHODS = (
    Method(
        "convolution",
        "the kernel is too long for cuDNN's kernel gradient",
        Forms(kernel_gradient=partial(kernel_gradient_by, forward)),
        Kind.KERNEL_GRADIENT,
        Need(lambda p: p.target.family == "gpu", "only cuDNN needs it"),
        GROUPED,
        STATIC,
        Need(_is_as_long_as_the_data, "the kernel is shorter than the data"),
    ),
    Method("convolution", "", keeping_shards(PLAIN), FORMS),
)
