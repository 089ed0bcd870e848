"""Convolution as one matrix product per group, on a copy of the input with an axis for the taps."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._backends.convolution import (
    FORMS,
    Forms,
)
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import ONE_DEVICE, Method, Need
from jaxpool._backends.xla.convolution import tuning
from jaxpool._backends.xla.convolution.conv_general import input_gradient_by
from jaxpool._backends.xla.convolution.tuning import (
    DENSE_FLOATS,
    FEW_TAPS,
    GATHERS_SHARDS,
    NEAR_STRIDES,
    is_strided_volume,
)
from jaxpool._backends.xla.padding import framed
from jaxpool._backends.xla.slicing import tap_slices
from jaxpool._plan.axis import is_mostly_padding, placed_axis
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution


def forward(x: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    """Taps and inputs are one axis, since Apple's plugins contract no more."""
    windows = _windows(x, plan, flags)
    weights = by_group(lax.collapse(kernel, 0, kernel.ndim - 1), plan.groups)
    rows = lax.collapse(windows, windows.ndim - 2)
    y = jnp.einsum("...gk,kgo->...go", rows, weights, precision=plan.precision)
    return y.reshape(*y.shape[:-2], kernel.shape[-1])


def kernel_gradient(x: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    windows, outputs = _windows(x, plan, flags), by_group(g, plan.groups)
    weights = jnp.einsum("...gti,...go->tigo", windows, outputs, precision=plan.precision)
    return weights.reshape(*(axis.window for axis in plan.axes), -1, g.shape[-1])


def _kernel_gradient_by_depth(x: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    """A loop over the outputs of the first axis, so that the copy holds the taps of only one."""
    frame = framed(x, plan.axes, 0, flags)
    first, *others = plan.axes
    axes = [placed_axis(first.position, first.span, first.window, 1, first.dilation, 0, 1)]
    axes += [replace(a, size=frame.shape[a.position], before=0, after=0) for a in others]

    def add(number: Array, total: Array) -> Array:
        read = lax.dynamic_slice_in_dim(frame, number * first.stride, first.span, 1)
        layer = lax.dynamic_slice_in_dim(g, number, 1, 1)
        return total + kernel_gradient(read, layer, replace(plan, axes=tuple(axes)), flags)

    shape = (*(axis.window for axis in plan.axes), x.shape[-1] // plan.groups, g.shape[-1])
    result: Array = lax.fori_loop(0, first.outputs, add, jnp.zeros(shape, x.dtype))
    return result


def _windows(x: Array, plan: Convolution, flags: Flags) -> Array:
    return jnp.stack([by_group(tap, plan.groups) for tap in tap_slices(x, plan.axes, 0, flags)], -2)


def by_group(x: Array, groups: int) -> Array:
    return x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)


ALL = Forms(forward, input_gradient_by(forward), kernel_gradient)
SHARDED_GROUPS = Method(
    "matrix products", GATHERS_SHARDS, ALL, FORMS, *tuning.SHARDED_GROUPS, FEW_TAPS, NEAR_STRIDES
)
BY_DEPTH = Method(
    "matrix product",
    "XLA is slow on strided volumes",
    Forms(kernel_gradient=_kernel_gradient_by_depth),
    Kind.KERNEL_GRADIENT,
    *DENSE_FLOATS,
    ONE_DEVICE,
    Need(is_strided_volume, "it only helps strided volumes"),
    FEW_TAPS,
    Need(lambda p: not is_mostly_padding(p.plan.axes), "a padded copy would be too large"),
    Need(
        lambda p: p.plan.taps <= p.phases * p.plan.axes[0].outputs,
        "the taps of one layer would outweigh the input",
    ),
)
