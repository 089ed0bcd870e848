"""Convolution as one matrix product per group, on a copy of the input with an axis for the taps."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._arrays.padding import framed
from jaxpool._arrays.slicing import tap_slices
from jaxpool._arrays.style import Style
from jaxpool._lowerings.convolution.xla import input_gradient_by
from jaxpool._plan.axis import placed_axis
from jaxpool._plan.plans import Convolution


def forward(x: Array, kernel: Array, plan: Convolution, style: Style) -> Array:
    """Taps and inputs are one axis, since Apple's plugins contract no more."""
    windows = _windows(x, plan, style)
    weights = by_group(lax.collapse(kernel, 0, kernel.ndim - 1), plan.groups)
    rows = lax.collapse(windows, windows.ndim - 2)
    y = jnp.einsum("...gk,kgo->...go", rows, weights, precision=plan.precision)
    return y.reshape(*y.shape[:-2], kernel.shape[-1])


def input_gradient(g: Array, kernel: Array, plan: Convolution, style: Style) -> Array:
    return input_gradient_by(forward, g, kernel, plan, style)


def kernel_gradient(x: Array, g: Array, plan: Convolution, style: Style) -> Array:
    windows, outputs = _windows(x, plan, style), by_group(g, plan.groups)
    weights = jnp.einsum("...gti,...go->tigo", windows, outputs, precision=plan.precision)
    return weights.reshape(*(axis.window for axis in plan.axes), -1, g.shape[-1])


def kernel_gradient_by_planes(x: Array, g: Array, plan: Convolution, style: Style) -> Array:
    """A loop over the outputs of the first axis, so that the copy holds the taps of only one."""
    frame = framed(x, plan.axes, 0, style)
    first, *others = plan.axes
    axes = [placed_axis(first.position, first.span, first.window, 1, first.dilation, 0, 1)]
    axes += [replace(a, size=frame.shape[a.position], before=0, after=0) for a in others]

    def add_plane(number: Array, total: Array) -> Array:
        read = lax.dynamic_slice_in_dim(frame, number * first.stride, first.span, 1)
        plane = lax.dynamic_slice_in_dim(g, number, 1, 1)
        return total + kernel_gradient(read, plane, replace(plan, axes=tuple(axes)), style)

    shape = (*(axis.window for axis in plan.axes), x.shape[-1] // plan.groups, g.shape[-1])
    result: Array = lax.fori_loop(0, first.outputs, add_plane, jnp.zeros(shape, x.dtype))
    return result


def _windows(x: Array, plan: Convolution, style: Style) -> Array:
    return jnp.stack([by_group(tap, plan.groups) for tap in tap_slices(x, plan.axes, 0, style)], -2)


def by_group(x: Array, groups: int) -> Array:
    return x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)
