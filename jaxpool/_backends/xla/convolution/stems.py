"""Strided convolution of few channels on a GPU, with the taps of its last axes as more channels.

Tensor cores take channels in eights, so cuDNN spends most of its work on padding. The channels
that fill up the last eight are zero in both operands, so they spread no NaN.
"""

import itertools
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
from jaxpool._plan.axis import is_mostly_padding, placed_axis
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import INDEX_LIMIT, ceil_div

_MOST_CHANNELS, _MOST_DEPTH, _ALIGNMENT = 4, 64, 16


def forward(x: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    windows, (weights, rest) = _unfolded(x, plan, flags), _deep(kernel, plan)
    if rest.taps == 1:
        return jnp.matmul(windows, lax.collapse(weights, 0, -1), precision=plan.precision)
    return conv_general.forward(windows, weights, rest, flags)


def input_gradient(g: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    weights, rest = _deep(kernel, plan)
    if rest.taps == 1:
        windows = jnp.matmul(g, lax.collapse(weights, 0, -1).T, precision=plan.precision)
    else:
        windows = conv_general.input_gradient(g, weights, rest, flags)
    return _folded(windows, plan, kernel.shape[-2])


def kernel_gradient(x: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    windows, (kept, rest) = _unfolded(x, plan, flags), _split(plan, x.shape[-1])
    if rest.taps == 1:
        weights = jnp.tensordot(
            windows, g, (tuple(range(x.ndim - 1)),) * 2, precision=plan.precision
        )
    else:
        weights = conv_general.kernel_gradient(windows, g, rest, flags)
    depth = math.prod(a.window for a in plan.axes[kept:]) * x.shape[-1]
    return weights[..., :depth, :].reshape(*(a.window for a in plan.axes), -1, g.shape[-1])


def _split(plan: Convolution, channels: int) -> tuple[int, Convolution]:
    """How many leading axes are not unfolded, and the convolution that is left."""
    kept = len(plan.axes) - 1 if plan.taps * channels > _MOST_DEPTH else 0
    left = (placed_axis(a.position, a.outputs, 1, 1, 1, 0, a.outputs) for a in plan.axes[kept:])
    return kept, replace(plan, axes=(*plan.axes[:kept], *left))


def _deep(kernel: Array, plan: Convolution) -> tuple[Array, Convolution]:
    _, rest = _split(plan, kernel.shape[-2])
    weights = kernel.reshape(*(a.window for a in rest.axes), -1, kernel.shape[-1])
    filling = (0, -weights.shape[-2] % _ALIGNMENT)
    return jnp.pad(weights, [(0, 0)] * len(rest.axes) + [filling, (0, 0)]), rest


def _unfolded(x: Array, plan: Convolution, flags: Flags) -> Array:
    kept, _ = _split(plan, x.shape[-1])
    axes = plan.axes[kept:]
    frame = framed(x, axes, 0, replace(flags, barriers=False))
    pitches = [math.prod(frame.shape[n + 1 :]) for n in range(kept + 1, x.ndim)]
    taps = np.indices((*(a.window for a in axes), x.shape[-1])).reshape(len(pitches), -1)
    offsets = pitches @ taps
    shape = (*(a.outputs for a in axes), len(offsets) + -len(offsets) % _ALIGNMENT)
    places = jnp.broadcast_to(np.resize(offsets, shape[-1]).astype(np.int32), shape)
    for n, (axis, pitch) in enumerate(zip(axes, pitches)):
        places += lax.broadcasted_iota(np.int32, shape, n) * np.int32(axis.stride * pitch)
    taken = jnp.take(lax.collapse(frame, kept + 1), places, axis=-1, mode="clip")
    is_tap = lax.broadcasted_iota(np.int32, taken.shape, taken.ndim - 1) < len(offsets)
    return lax.select(is_tap, taken, jnp.zeros_like(taken))


def _folded(windows: Array, plan: Convolution, channels: int) -> Array:
    """Each input adds up its copies, which lie in the last few windows that start before it."""
    kept, _ = _split(plan, channels)
    axes = plan.axes[kept:]
    shape = (*(a.size for a in axes), channels)
    *pixels, channel = (lax.broadcasted_iota(np.int32, shape, n) for n in range(len(shape)))
    terms = []
    for steps in itertools.product(*(range(ceil_div(a.window, a.stride)) for a in axes)):
        window, tap, exists = jnp.int32(0), jnp.int32(0), jnp.bool_(True)
        for a, pixel, back in zip(axes, pixels, steps):
            number = (pixel + a.before) // a.stride - back
            offset = pixel + a.before - number * a.stride
            exists &= (number >= 0) & (number < a.outputs) & (offset < a.window)
            window, tap = window * a.outputs + number, tap * a.window + offset
        places = window * windows.shape[-1] + tap * channels + channel
        taken = jnp.take(lax.collapse(windows, kept + 1), places, axis=-1, mode="clip")
        terms.append(jnp.where(jnp.broadcast_to(exists, taken.shape), widened(taken), 0))
    return sum(terms[1:], terms[0]).astype(windows.dtype)


def _is_a_stem(p: ConvProblem) -> bool:
    last = p.plan.axes[-1]
    few = p.inputs <= _MOST_CHANNELS and 1 < last.window * p.inputs <= _MOST_DEPTH
    few = few and not p.is_dilated
    return few and len(p.plan.axes) <= 2 and last.stride > 1 and p.outputs >= _ALIGNMENT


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
    Need(_is_a_stem, "it is for a stride over few channels"),
    Need(_has_small_frames, "a padded copy would be too large"),
)
