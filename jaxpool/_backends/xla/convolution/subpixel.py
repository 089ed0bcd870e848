"""A strided input gradient, or transposed convolution, without multiplying by inserted zeros.

The inputs at one phase of the stride see only every stride-th tap, so each phase is an ordinary
convolution with a part of the kernel. Dilation must be 1.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._backends.convolution import ConvProblem, Forms
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import Method, Need
from jaxpool._backends.xla.convolution import conv_general
from jaxpool._backends.xla.convolution.tuning import CUDNN_LAGS, DENSE_FLOATS
from jaxpool._backends.xla.padding import pad
from jaxpool._backends.xla.partitioner.steps import strided_slice
from jaxpool._plan.axis import Axis, placed_axis
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import ceil_div

_MOST_PHASES = 9
"""The most convolutions that a strided input gradient is split into."""


def input_gradient(g: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    """One convolution per phase. Padding the parts to one size would spread NaN between taps."""
    rank = len(plan.axes)
    swapped = conv_general.swap_channels(kernel, plan.groups)
    strides = [axis.stride for axis in plan.axes]
    results = []
    for phase in itertools.product(*map(range, strides)):
        firsts = [(p + axis.before) % axis.stride for p, axis in zip(phase, plan.axes)]
        part = strided_slice(swapped, (*firsts, 0, 0), swapped.shape, (*strides, 1, 1))
        axes = tuple(map(_phase_axis, plan.axes, phase, part.shape))
        flipped = lax.rev(part, range(rank))
        results.append(conv_general.forward(g, flipped, replace(plan, axes=axes), flags))
    batch, *blocks, channels = results[0].shape
    for n in reversed(range(rank)):
        step = strides[n]
        results = [jnp.stack(results[i : i + step], n + 2) for i in range(0, len(results), step)]
    whole = results[0].reshape(batch, *(b * s for b, s in zip(blocks, strides)), channels)
    crops = {a.position: (0, a.size - whole.shape[a.position], 0) for a in plan.axes}
    return pad(whole, 0, crops, flags)


def input_gradient_at_once(g: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    """Where the stride divides the window, the phases are the channels of one convolution."""
    rank = len(plan.axes)
    *_, inputs, outputs = kernel.shape
    split = [n for a in plan.axes for n in (a.window // a.stride, a.stride)]
    order = (*range(0, 2 * rank, 2), 2 * rank + 1, *range(1, 2 * rank, 2), 2 * rank)
    parts = (
        kernel.reshape(*split, inputs, outputs).transpose(order).reshape(*split[::2], outputs, -1)
    )
    axes = tuple(
        placed_axis(a.position, a.outputs, taps, 1, 1, taps - 1, a.outputs + taps - 1)
        for a, taps in zip(plan.axes, split[::2])
    )
    phases = conv_general.forward(g, lax.rev(parts, range(rank)), replace(plan, axes=axes), flags)
    phases = phases.reshape(*phases.shape[:-1], *split[1::2], inputs)
    interleaved = jnp.moveaxis(phases, range(rank + 1, 2 * rank + 1), range(2, 2 * rank + 2, 2))
    whole = interleaved.reshape(g.shape[0], *(a.reach for a in plan.axes), inputs)
    return pad(whole, 0, {a.position: (-a.before, -a.overrun, 0) for a in plan.axes}, flags)


def _phase_axis(axis: Axis, phase: int, taps: int) -> Axis:
    before = taps - 1 - (phase + axis.before) // axis.stride
    blocks = ceil_div(axis.size, axis.stride)
    return placed_axis(axis.position, axis.outputs, taps, 1, 1, before, blocks)


def _has_phases(p: ConvProblem) -> bool:
    return p.phases > 1 and not p.is_dilated and all(a.window >= a.stride for a in p.plan.axes)


def _method(name: str, form: Callable[..., Array], need: Need) -> Method:
    phases = Need(_has_phases, "it needs strides within an undilated kernel")
    needs, why = (*DENSE_FLOATS, CUDNN_LAGS, phases, need), "no zeros are inserted for the stride"
    return Method(name, why, Forms(input_gradient=form), Kind.INPUT_GRADIENT, *needs)


_WHOLE_STRIDES = Need(
    lambda p: all(a.window % a.stride == 0 for a in p.plan.axes),
    "a stride does not divide the kernel",
)
_FEW_PHASES = Need(lambda p: p.phases <= _MOST_PHASES, "the strides are large")
METHODS = (
    _method("convolution, then interleave", input_gradient_at_once, _WHOLE_STRIDES),
    _method("a convolution per phase", input_gradient, _FEW_PHASES),
)
