"""Reading lax's pooling equations as plans."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import jax.numpy as jnp

from jaxpool._accelerate import replacements
from jaxpool._accelerate.params import is_supported, sizes
from jaxpool._jax import jaxprs
from jaxpool._plan.axis import Axes, Axis, placed_axis, span_of
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import Shape, is_static
from jaxpool._rewrite.graph import Node
from jaxpool._rewrite.rewriter import Replacement, Rules

_REDUCTIONS = {"add": "sum", "max": "max", "min": "min", "ge": "max", "le": "min"}
_OTHER_REDUCER = "its reducer is not max, min or add"


def _reduce_window(reduction: str, node: Node) -> Replacement | str:
    x, *start = node.inputs
    plan = _plan(node, x.aval, node.aval.shape, reduction)
    if isinstance(plan, str):
        return plan
    if reduction != "sum":
        return Replacement([x, *start], partial(replacements.window_extreme, plan=plan))
    # How often a start other than zero is added is up to the back end.
    if not all(value.is_zero for value in start):
        return "the sum may start from other than 0"
    if x.aval.dtype == bool:
        return "it adds booleans"
    padding = x.made_by("pad")
    if padding is not None and (spread := _spread(padding, node)):
        return spread
    return Replacement([x], partial(replacements.window_sum, plan=plan))


def _any_reduce_window(node: Node) -> Replacement | str:
    """What lax makes of a traced start, or of a reducer that is not literally `lax.max`."""
    body = jaxprs.opened(node.params["jaxpr"])
    if len(node.inputs) != 2:
        return "it reduces several operands at once"
    if len(body.eqns) != 1:
        return _OTHER_REDUCER
    (step,) = body.eqns
    combines = set(map(id, step.invars)) == set(map(id, body.invars))
    if step.primitive.name not in ("add", "max", "min") or not combines:
        return _OTHER_REDUCER
    if step.outvars[0] is not body.outvars[0]:
        return _OTHER_REDUCER
    return _reduce_window(_REDUCTIONS[step.primitive.name], node)


def _select(scatter: bool, node: Node) -> Replacement | str:
    values, x = node.inputs
    pooled = values if scatter else node.outputs[0]
    reduction = _REDUCTIONS.get(node.params["select_prim"].name)
    if reduction is None or not jnp.issubdtype(x.aval.dtype, jnp.floating):
        return "it is not a derivative of max or min pooling of floats"
    if isinstance(plan := _plan(node, x.aval, pooled.aval.shape, reduction), str):
        return plan
    run = replacements.select_and_scatter if scatter else replacements.select_and_gather
    return Replacement([values, x], partial(run, plan=plan))


def _spread(padding: Node, node: Node) -> Replacement | None:
    """A window sum transposes to zeros around and between the cotangent, and a sum at stride 1."""
    params, shape = node.params, node.aval.shape
    if (
        not padding.inputs[1].is_zero
        or any(stride != 1 for stride in params["window_strides"])
        or any(tuple(edges) != (0, 0) for edges in params["padding"])
    ):
        return None
    g, edges = padding.inputs[0], padding.params["padding_config"]
    if 0 in g.aval.shape or not is_static(*sizes(between for *_, between in edges)):
        return None
    windows, rates = sizes(params["window_dimensions"]), sizes(params["window_dilation"])
    axes = []
    for position in range(-len(shape), 0):
        window, rate = windows[position], rates[position]
        before, _, between = sizes(edges[position])
        before = span_of(window, rate) - 1 - before
        size, outputs = shape[position], g.aval.shape[position]
        axes.append(placed_axis(position, size, window, between + 1, rate, before, outputs))
    plan = _pool(axes, "sum")
    return Replacement([g], partial(replacements.window_spread, plan=plan))


def _plan(node: Node, x: Any, pooled: Shape, reduction: str) -> Pool | str:
    params, ones = node.params, (1,) * x.ndim
    windows, strides = sizes(params["window_dimensions"]), sizes(params["window_strides"])
    rates = sizes(params.get("window_dilation", ones))
    unordered = reduction != "sum" and jnp.issubdtype(x.dtype, jnp.complexfloating)
    if unordered or not is_supported(x.dtype):
        return f"its type is {x.dtype}"
    if tuple(params.get("base_dilation", ones)) != ones:
        return "it has a base dilation"
    if not is_static(*windows, *strides, *rates):
        return "its window, strides or dilation are symbolic"
    if 0 in (x.ndim, *x.shape, *pooled):
        return "an array is empty or a scalar"
    before, after = map(sizes, zip(*params["padding"]))
    axes = map(Axis, range(-x.ndim, 0), x.shape, windows, strides, rates, before, after, pooled)
    plan = _pool(axes, reduction)
    return plan if plan.axes else "its windows are single elements"


def _pool(axes: Iterable[Axis], reduction: str) -> Pool:
    windowed: Axes = tuple(axis for axis in axes if not axis.is_identity)
    return Pool(windowed, reduction, f"{reduction}_pool")


RULES: Rules = {
    "reduce_window_sum": partial(_reduce_window, "sum"),
    "reduce_window_max": partial(_reduce_window, "max"),
    "reduce_window_min": partial(_reduce_window, "min"),
    "reduce_window": _any_reduce_window,
    "select_and_scatter_add": partial(_select, True),
    "select_and_gather_add": partial(_select, False),
}
