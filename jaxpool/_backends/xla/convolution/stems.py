"""Convolution of few channels on a GPU, with the taps of its last axis as more channels.

Tensor cores take channels in eights, so cuDNN spends most of its work on padding. The channels
that fill up the last eight are zero in both operands, so they spread no NaN.
"""

import math
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._backends.convolution import FORMS, ConvProblem, Forms
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import ONE_DEVICE, Method, Need
from jaxpool._backends.xla.convolution import conv_general
from jaxpool._backends.xla.convolution.tuning import DENSE_FLOATS
from jaxpool._backends.xla.padding import framed
from jaxpool._plan.axis import Axis, is_mostly_padding, placed_axis
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import INDEX_LIMIT, ceil_div

_MOST_CHANNELS, _MOST_DEPTH, _ALIGNMENT = 4, 64, 16


def forward(x: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    return conv_general.forward(
        _unfolded(x, plan.axes[-1], flags), _deep(kernel), _rest(plan), flags
    )


def input_gradient(g: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    windows = conv_general.input_gradient(g, _deep(kernel), _rest(plan), flags)
    return _folded(windows, plan.axes[-1], kernel.shape[-2])


def kernel_gradient(x: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    last, channels = plan.axes[-1], x.shape[-1]
    deep = conv_general.kernel_gradient(_unfolded(x, last, flags), g, _rest(plan), flags)
    return deep[..., : last.window * channels, :].reshape(
        *deep.shape[:-3], -1, channels, g.shape[-1]
    )


def _rest(plan: Convolution) -> Convolution:
    *others, a = plan.axes
    return replace(plan, axes=(*others, placed_axis(a.position, a.outputs, 1, 1, 1, 0, a.outputs)))


def _deep(kernel: Array) -> Array:
    weights = kernel.reshape(*kernel.shape[:-3], 1, -1, kernel.shape[-1])
    filling = (0, -weights.shape[-2] % _ALIGNMENT)
    return jnp.pad(weights, [(0, 0)] * (kernel.ndim - 2) + [filling, (0, 0)])


def _unfolded(x: Array, axis: Axis, flags: Flags) -> Array:
    rows = lax.collapse(framed(x, (axis,), 0, replace(flags, barriers=False)), x.ndim - 2)
    depth = axis.window * x.shape[-1]
    shape = (axis.outputs, depth + -depth % _ALIGNMENT)
    output, tap = (lax.broadcasted_iota(np.int32, shape, n) for n in range(2))
    taken = jnp.take(rows, output * (axis.stride * x.shape[-1]) + tap, axis=-1, mode="clip")
    return jnp.where(tap < depth, taken, 0)


def _folded(windows: Array, axis: Axis, channels: int) -> Array:
    """Each input adds up its copies, which lie in the last few windows that start before it."""
    pixel, channel = (lax.broadcasted_iota(np.int32, (axis.size, channels), n) for n in range(2))
    rows, terms = lax.collapse(windows, windows.ndim - 2), []
    for back in range(ceil_div(axis.window, axis.stride)):
        output = (pixel + axis.before) // axis.stride - back
        tap = pixel + axis.before - output * axis.stride
        places = output * windows.shape[-1] + tap * channels + channel
        exists = (output >= 0) & (output < axis.outputs) & (tap < axis.window)
        terms.append(jnp.where(exists, widened(jnp.take(rows, places, -1, mode="clip")), 0))
    return sum(terms[1:], terms[0]).astype(windows.dtype)


def _is_a_stem(p: ConvProblem) -> bool:
    """In float32, cuDNN takes channels in fours, and only wide windows gain."""
    last, least = p.plan.axes[-1], 1 if p.operands[0].dtype.itemsize == 2 else _ALIGNMENT
    few = p.inputs <= _MOST_CHANNELS and least < last.window * p.inputs <= _MOST_DEPTH
    plain = len(p.plan.axes) == 2 and last.window > 1 and not p.is_dilated
    return bool(few and plain and p.outputs >= _ALIGNMENT)


def _has_small_frames(p: ConvProblem) -> bool:
    frame = _MOST_DEPTH * math.prod(a.size + abs(a.before) + a.reach for a in p.plan.axes)
    return bool(frame <= INDEX_LIMIT) and not is_mostly_padding(p.plan.axes)


METHOD = Method(
    "convolution of unfolded taps",
    "tensor cores need more channels",
    Forms(forward, input_gradient, kernel_gradient),
    FORMS,
    *DENSE_FLOATS,
    ONE_DEVICE,
    Need(_is_a_stem, "it is for few channels"),
    Need(_has_small_frames, "a padded copy would be too large"),
)
