"""All three forms as forward convolutions in NHWC and HWIO, the grouped form Apple's plugins take.

Axes beyond what the back end supports are unfolded into channels.
"""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from jaxpool._backends.convolution import (
    FORMS,
    GROUPED,
    Forms,
)
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import Method, Need
from jaxpool._backends.xla.convolution import conv_general
from jaxpool._backends.xla.slicing import tap_slices
from jaxpool._plan.axis import identity_axis
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution
from jaxpool._plan.stages import taps_for_outputs


def forward(x: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    if _has_too_many_axes(plan):
        return _unfold_first_axis(x, kernel, plan, flags)
    if _needs_second_axis(plan):
        return forward(x[:, None], kernel[None], _with_second_axis(plan), flags).squeeze(1)
    return conv_general.forward(x, kernel, plan, flags)


def input_gradient(g: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    if _has_too_many_axes(plan):
        return conv_general.input_gradient_by(forward)(g, kernel, plan, flags)
    if _needs_second_axis(plan):
        return input_gradient(g[:, None], kernel[None], _with_second_axis(plan), flags).squeeze(1)
    return conv_general.input_gradient(g, kernel, plan, flags)


def kernel_gradient(x: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    return conv_general.kernel_gradient_by(forward, x, g, plan, flags)


def _has_too_many_axes(plan: Convolution) -> bool:
    return len(plan.axes) > (3 if plan.groups == 1 else 2)


def _needs_second_axis(plan: Convolution) -> bool:
    return len(plan.axes) == 1 and plan.groups != 1


def _with_second_axis(plan: Convolution) -> Convolution:
    return replace(plan, axes=(identity_axis(-3, 1), *plan.axes))


def _unfold_first_axis(x: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    """The first axis's outputs join the batch, and its taps join each group's channels."""
    axis = plan.axes[0]
    if axis.is_static and axis.outputs < axis.window:
        windows = jnp.stack(tap_slices(x, (taps_for_outputs(axis),), 0, flags), axis=1)
    else:
        windows = jnp.stack(tap_slices(x, (axis,), 0, flags), axis=2)
    batch, outputs, taps, *sizes, channels = windows.shape
    grouped = windows.reshape(batch * outputs, taps, *sizes, plan.groups, channels // plan.groups)
    images = jnp.moveaxis(grouped, 1, -2).reshape(batch * outputs, *sizes, taps * channels)
    shape = (*kernel.shape[1:-2], taps * kernel.shape[-2], kernel.shape[-1])
    kernel = jnp.moveaxis(kernel, 0, -3).reshape(shape)
    result = forward(images, kernel, replace(plan, axes=plan.axes[1:]), flags)
    return result.reshape(batch, outputs, *result.shape[1:])


ALL = Forms(forward, input_gradient, kernel_gradient)
_MANY_AXES = Need(
    lambda p: len(p.plan.axes) > 3 and p.target.family != "cpu", "XLA takes this many axes"
)
# With JAX's own layout, a CPU computes every pair of groups, and spreads NaN between them.
_MIXES = Need(lambda p: "cpu" in p.target.platforms, "this back end keeps groups apart")
METHODS = (
    Method(
        "convolution", "unfolded to three axes", conv_general.keeping_shards(ALL), FORMS, _MANY_AXES
    ),
    Method(
        "convolution",
        "a forward layout keeps groups apart",
        ALL,
        Kind.KERNEL_GRADIENT,
        GROUPED,
        _MIXES,
    ),
)
