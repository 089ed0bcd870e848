"""Convolution with both strides and `lhs_dilation`, which resamples by a ratio.

Outputs a period apart meet data through the same taps, so no product has an inserted zero.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._arrays.dtypes import is_float, widened
from jaxpool._jax.jit import compiled
from jaxpool._ops import patches
from jaxpool._ops.convolution import convolve
from jaxpool._ops.edges import one_tap, reframe
from jaxpool._plan.axis import Axis, output_shape, placed_axis
from jaxpool._plan.boxes import Boxes
from jaxpool._plan.plans import Convolution, Slots
from jaxpool._plan.sizes import ceil_div, with_sizes
from jaxpool._primitives.boxes import read_boxes
from jaxpool._primitives.indexing import read_slots

_FEW_PHASES, _MOST_PHASES = 8, 512


class _Phase(NamedTuple):
    """The windows of some outputs over the input as it is, and the kernel's taps for them."""

    axis: Axis
    taps: range


def _period(axis: Axis, spacing: int) -> int:
    return int(min(spacing // math.gcd(spacing, axis.stride), axis.outputs))


def _phases(axis: Axis, spacing: int) -> list[_Phase]:
    """`axis` lies over the input with its elements `spacing` apart."""
    period, step = _period(axis, spacing), spacing // math.gcd(spacing, axis.dilation)
    firsts = {tap * axis.dilation % spacing: tap for tap in range(min(step, axis.window))}
    size, stride = ceil_div(axis.size, spacing), axis.stride // math.gcd(spacing, axis.stride)
    phases = []
    for start in range(-axis.before, period * axis.stride - axis.before, axis.stride):
        taps = range(firsts.get(-start % spacing, axis.window), axis.window, step)
        before, dilation = (
            -((start + taps.start * axis.dilation) // spacing),
            step * axis.dilation // spacing,
        )
        outputs = ceil_div(axis.outputs, period)
        phases.append(
            _Phase(
                placed_axis(axis.position, size, len(taps), stride, dilation, before, outputs), taps
            )
        )
    return phases


def objection(plan: Convolution, spacing: tuple[int, ...], kernel: Any) -> str:
    if not all(axis.is_static for axis in plan.axes):
        return "it has both strides and lhs_dilation, and symbolic sizes"
    many = math.prod(map(_period, plan.axes, spacing)) > _MOST_PHASES
    return "its strides and lhs_dilation seldom line up" * (many and not _filters(plan, kernel))


def _filters(plan: Convolution, kernel: Any) -> bool:
    """Whether each channel is a signal with a filter of its own."""
    return len(plan.axes) == 1 and kernel.size == plan.taps * plan.groups and is_float(kernel.dtype)


@compiled("plan", "spacing", "lowering", "order", "dtype")
def resample(
    x: Array,
    kernel: Array,
    plan: Convolution,
    spacing: tuple[int, ...],
    lowering: str,
    order: tuple[int, ...],
    dtype: Any,
) -> Array:
    """`order` takes the result from the layout of `x` to the one asked for."""
    phases = list(map(_phases, plan.axes, spacing))
    if len(phases[0]) > _FEW_PHASES and _filters(plan, kernel):
        y = _all_phases_at_once(widened(x), widened(kernel), plan, phases[0], lowering)
    else:
        y = _phase_by_phase(x, kernel, plan, phases, lowering, dtype)
    y = reframe(y, {axis.position: (0, axis.outputs) for axis in plan.axes}, lowering)
    return y.astype(dtype).transpose(order)


@compiled("plan", "spacing", "lowering", "order", "kernel")
def kernel_gradient(
    x: Array,
    g: Array,
    plan: Convolution,
    spacing: tuple[int, ...],
    lowering: str,
    order: tuple[int, ...],
    kernel: jax.ShapeDtypeStruct,
) -> Array:
    """`order` takes `g` to the layout of `x`."""
    x, g, same = x.astype(kernel.dtype), g.astype(kernel.dtype), tuple(range(x.ndim))
    transposed = jax.linear_transpose(
        lambda w: resample(x, w, plan, spacing, lowering, same, x.dtype), kernel
    )
    result: Array = transposed(g.transpose(order))[0]
    return result


def _phase_by_phase(
    x: Array,
    kernel: Array,
    plan: Convolution,
    phases: list[list[_Phase]],
    lowering: str,
    dtype: Any,
) -> Array:
    def outputs(*chosen: _Phase) -> Array:
        if len(chosen) < len(phases):
            parts = [outputs(*chosen, phase) for phase in phases[len(chosen)]]
            at = plan.axes[len(chosen)].position
            return jnp.stack(parts, at).reshape(
                with_sizes(parts[0].shape, {at: parts[0].shape[at] * len(parts)})
            )
        some = replace(plan, axes=tuple(phase.axis for phase in chosen))
        if not some.taps:
            channels = {plan.channel_position: kernel.shape[plan.kernel_positions[-1]]}
            return jnp.zeros(with_sizes(output_shape(x.shape, some.axes), channels), dtype)
        taps = (
            placed_axis(
                at, kernel.shape[at], 1, phase.taps.step, 1, -phase.taps.start, len(phase.taps)
            )
            for at, phase in sorted(zip(plan.kernel_positions, chosen))
        )
        return convolve(x, one_tap(kernel, taps, lowering), None, some, lowering, False, dtype)

    return outputs()


def _all_phases_at_once(
    x: Array, kernel: Array, plan: Convolution, phases: list[_Phase], lowering: str
) -> Array:
    """Each period's inputs are a column of an image, and each phase a weighted sum of its rows."""
    used = [phase.axis for phase in phases if phase.taps] or [replace(phases[0].axis, window=1)]
    before, most = max(axis.before for axis in used), max(axis.window for axis in used)
    span = max(before - axis.before + axis.span for axis in used)
    taps, rows = np.full((2, len(phases), most), -1, np.int32)
    for n, (axis, own) in enumerate(phases):
        taps[n, : len(own)] = own
        rows[n, : len(own)] = before - axis.before + axis.dilation * np.arange(len(own))
    axis, groups = used[0], plan.groups
    positions = (plan.channel_position, axis.position)
    frames = placed_axis(-1, axis.size, span, axis.stride, 1, before, axis.outputs)
    signals = jnp.moveaxis(x, positions, (0, -1))
    image = patches.unfold(signals, (frames,), None, lowering).reshape(groups, -1, span).mT
    filters = jnp.moveaxis(kernel, plan.kernel_positions[0], -1).reshape(groups, -1)
    weights = read_slots(
        filters, jnp.asarray(taps.reshape(1, -1)), plan=Slots(plan.taps), lowering=lowering
    )
    tables = (weights.reshape(groups, 1, *rows.shape), jnp.ones((1,) * 4, x.dtype))
    indices = (jnp.asarray(rows[None, None]), jnp.zeros((1,) * 4, np.int32))
    sums = read_boxes(
        image.reshape(groups, span, 1, -1),
        *tables,
        *indices,
        plan=Boxes(span, 1, "resampling"),
        lowering=lowering,
    )
    signals = sums.reshape(groups, len(phases), -1).mT.reshape(*signals.shape[:-1], -1)
    return jnp.moveaxis(signals, (0, -1), positions)
