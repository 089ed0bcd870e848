"""Each of our primitives in stock ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._accelerate.replacements import flipped, move_groups
from jaxpool._backends.method import Operand
from jaxpool._backends.xla.movement import elementwise
from jaxpool._jax.callers import is_called_from
from jaxpool._jax.primitive import NAMES, kind_of
from jaxpool._plan.axis import Axes, output_shape
from jaxpool._plan.grids import Grid
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution, Pool
from jaxpool._plan.sizes import around
from jaxpool._plan.stages import reversed_axis
from jaxpool._plan.target import STOCK
from jaxpool._rewrite.graph import Node
from jaxpool._rewrite.rewriter import Replacement, Rewriter, Rules
from jaxpool._select import choose


def _stock(node: Node) -> Replacement:
    kind, plan = kind_of(node.equation), node.params["plan"]
    assert kind is not None
    operands, results = ([x.aval for x in values] for values in (node.inputs, node.outputs))
    if any(0 in aval.shape for aval in operands + results):
        return Replacement([], lambda: [jnp.zeros(aval.shape, aval.dtype) for aval in results])
    if isinstance(plan, Grid):
        composed = partial(plan.composed, kind, plan, "lax")
        return Replacement(node.inputs, partial(Rewriter(RULES).call, composed))
    if kind is Kind.ROUND_TO_HALF:
        return Replacement(node.inputs, _round_to_half)
    if kind is Kind.WINDOW_EXTREME and is_called_from("jax2onnx"):
        return Replacement(node.inputs, partial(_maxima_at_rank_three, plan))
    if (
        kind in (Kind.CONV, Kind.INPUT_GRADIENT)
        and len(operands) == 2
        and _is_one_convolution(kind, plan, operands[0].ndim)
    ):
        return Replacement(node.inputs, partial(_convolve, kind, plan))
    return Replacement(node.inputs, _as_lax(kind, plan, operands))


def _as_lax(kind: Kind, plan: object, operands: Sequence[Operand]) -> Callable[..., Any]:
    return choose(kind, plan, operands, "lax", STOCK).run


def _round_to_half(x: Array) -> Array:
    """The gradient passes straight through. Neighbouring floats subtract exactly."""
    rounded: Array = x + lax.stop_gradient(elementwise.across_magnitude(x) - x)
    return rounded


def _maxima_at_rank_three(plan: Pool, x: Array) -> Array:
    """jax2onnx has no minimum, and pools over every axis, of which ONNX Runtime takes three."""
    if plan.reduction == "min":
        return lax.neg(_maxima_at_rank_three(replace(plan, reduction="max"), lax.neg(x)))
    for axis in plan.axes:
        rows = lax.reshape(x, around(x.shape, axis.position))
        along = plan.over((replace(axis, position=-2),))
        pooled = _as_lax(Kind.WINDOW_EXTREME, along, [rows])(rows)
        x = lax.reshape(pooled, output_shape(x.shape, (axis,)))
    return x


def _is_one_convolution(kind: Kind, plan: Convolution, rank: int) -> bool:
    """Whether it has one batch axis, and needs no cropping."""
    if plan.mapped or rank != len(plan.axes) + 2 or not all(a.is_static for a in plan.axes):
        return False
    return all(min(axis.before, axis.after) >= 0 for axis in _sliding_axes(kind, plan))


def _sliding_axes(kind: Kind, plan: Convolution) -> Axes:
    return plan.axes if kind is Kind.CONV else tuple(map(reversed_axis, plan.axes))


def _convolve(kind: Kind, plan: Convolution, x: Array, kernel: Array) -> Array:
    """With the layouts as dimension numbers, where the method would transpose."""
    *taps, i, o = plan.kernel_positions
    axes, spacing = _sliding_axes(kind, plan), None
    if kind is Kind.INPUT_GRADIENT:
        kernel = move_groups(flipped(kernel, plan), plan.groups, o, i)
        i, o, spacing = o, i, [axis.stride for axis in plan.axes]
    features = [p % x.ndim for p in (plan.channel_position, *(axis.position for axis in axes))]
    data = (*(set(range(x.ndim)) - set(features)), *features)
    weights = tuple(position % kernel.ndim for position in (o, i, *taps))
    return lax.conv_general_dilated(
        x,
        kernel,
        [axis.stride for axis in axes],
        [(axis.before, axis.after) for axis in axes],
        spacing,
        [axis.dilation for axis in axes],
        lax.ConvDimensionNumbers(data, weights, data),
        plan.groups,
        precision=plan.precision,
    )


RULES: Rules = dict.fromkeys(NAMES, _stock)
