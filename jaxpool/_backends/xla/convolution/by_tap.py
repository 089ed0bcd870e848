"""Convolution as a matrix product for each tap, which XLA partitions as it does any product."""

from collections.abc import Callable
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._backends.convolution import Forms
from jaxpool._backends.flags import Flags
from jaxpool._backends.xla.convolution.conv_general import input_gradient_by
from jaxpool._backends.xla.convolution.im2col import by_group
from jaxpool._backends.xla.padding import framed
from jaxpool._backends.xla.slicing import tap_slice, tap_slices
from jaxpool._plan.axis import output_shape
from jaxpool._plan.plans import Convolution


def forward(x: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    """A loop over the taps."""
    read = _reader(x, plan, flags)
    weights = by_group(widened(kernel).reshape(plan.taps, *kernel.shape[-2:]), plan.groups)

    def add(tap: Array, total: Array) -> Array:
        values = by_group(widened(read(tap)), plan.groups)
        term = jnp.einsum("...gi,igo->...go", values, weights[tap], precision=plan.precision)
        return total + term.reshape(total.shape)

    zeros = jnp.zeros((*output_shape(x.shape, plan.axes)[:-1], kernel.shape[-1]), weights.dtype)
    total: Array = lax.fori_loop(0, plan.taps, add, zeros)
    return total.astype(x.dtype)


def kernel_gradient(x: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    """A loop over the taps."""
    read = _reader(x, plan, flags)
    taps = lax.iota(np.int32, plan.taps)
    return _as_kernel(lax.map(lambda tap: _weights(read(tap), g, plan, flags), taps), plan)


def kernel_gradient_unrolled(x: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    """Fixed slices exchange halos, where the loop's gather a sharded axis."""
    slices = [x]
    # An axis at a time, so that the taps of a row share one exchange.
    for axis in plan.axes:
        slices = [tap for part in slices for tap in tap_slices(part, (axis,), 0, flags)]
    return _as_kernel(jnp.stack([_weights(values, g, plan, flags) for values in slices]), plan)


def _reader(x: Array, plan: Convolution, flags: Flags) -> Callable[[Array], Array]:
    """From a tap's row-major number to what it reads in every window."""
    frame = framed(x, plan.axes, 0, flags)
    single = tuple(replace(axis, window=1) for axis in plan.axes)

    def read(tap: Array) -> Array:
        part = frame
        for axis, number in zip(plan.axes, jnp.unravel_index(tap, [a.window for a in plan.axes])):
            length = (axis.outputs - 1) * axis.stride + 1
            part = lax.dynamic_slice_in_dim(part, number * axis.dilation, length, axis.position)
        return tap_slice(part, single, (0,) * len(single))

    return read


def _weights(values: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    operands = [by_group(array, plan.groups) for array in (values, g)]
    if flags.low_rank:  # Apple's plugins contract one axis
        operands = [lax.collapse(array, 0, array.ndim - 2) for array in operands]
    return jnp.einsum("...gi,...go->igo", *operands, precision=plan.precision)


def _as_kernel(weights: Array, plan: Convolution) -> Array:
    return weights.reshape(*(axis.window for axis in plan.axes), weights.shape[1], -1)


IN_A_LOOP = Forms(forward, input_gradient_by(forward), kernel_gradient)
