"""Core ML's arrays have at most five axes.

A step on more becomes steps on three or four between reshapes. Those then meet and are merged, so
only an input or an output needs its whole shape.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import Array, lax

from jaxpool._plan.sizes import Shape, around, with_sizes
from jaxpool._rewrite.graph import Node
from jaxpool._rewrite.rewriter import Replacement, Rules

MOST_AXES = 5

ELEMENTWISE = (
    *("add", "add_any", "sub", "mul", "div", "max", "min", "neg", "abs", "sign", "pow", "sqrt"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "select_n", "convert_element_type"),
    *("stop_gradient", "integer_pow", "square", "exp", "log", "tanh", "rsqrt", "logistic"),
    *("erf", "erfc", "expm1", "log1p", "clamp", "sin", "cos", "floor", "ceil", "round", "copy"),
)


def _along(x: Array, axis: int, step: Callable[[Array], Array]) -> Array:
    """`step` gets `x` as three axes, and may resize the middle one."""
    result = step(x.reshape(around(x.shape, axis)))
    return result.reshape(with_sizes(x.shape, {axis: result.shape[1]}))


def _stretched(x: Array, shape: Shape) -> Array:
    for axis, size in enumerate(shape):
        if x.shape[axis] != size:
            outer, _, inner = around(x.shape, axis)
            stretch = partial(lax.broadcast_in_dim, shape=(outer, size, inner))
            x = _along(x, axis, partial(stretch, broadcast_dimensions=(0, 1, 2)))
    return x


def _elementwise(node: Node, shape: Shape, *arrays: Array) -> Any:
    flat = [_stretched(x, shape).reshape(-1) if np.ndim(x) else x for x in arrays]
    return node.bind(*flat)


def _broadcast(node: Node, shape: Shape, x: Array) -> Array:
    sizes = dict(zip(node.params["broadcast_dimensions"], np.shape(x)))
    return _stretched(lax.reshape(x, with_sizes((1,) * len(shape), sizes)), shape)


def _iota(node: Node, shape: Shape) -> Array:
    axis = node.params["dimension"]
    counts = lax.iota(node.params["dtype"], shape[axis])
    return _stretched(counts.reshape(with_sizes((1,) * len(shape), {axis: -1})), shape)


def _slice(node: Node, shape: Shape, x: Array) -> Array:
    given = node.params
    bounds = zip(given["start_indices"], given["limit_indices"], given["strides"] or [1] * x.ndim)
    for axis, (start, limit, stride) in enumerate(bounds):
        if x.shape[axis] != shape[axis]:
            cut = partial(lax.slice_in_dim, start_index=start, limit_index=limit, stride=stride)
            x = _along(x, axis, partial(cut, axis=1))
    return x


def _pad(node: Node, shape: Shape, x: Array, fill: Array) -> Array:
    for axis, edge in enumerate(node.params["padding_config"]):
        if any(edge):
            edges = [(0, 0, 0), edge, (0, 0, 0)]
            x = _along(x, axis, partial(lax.pad, padding_value=fill, padding_config=edges))
    return x


def _concatenate(node: Node, shape: Shape, *arrays: Array) -> Array:
    axis = node.params["dimension"]
    return lax.concatenate([x.reshape(around(x.shape, axis)) for x in arrays], 1)


def _transpose(node: Node, shape: Shape, x: Array) -> Array:
    """Each axis in turn moves forward to its place."""
    order = list(range(x.ndim))
    for place, axis in enumerate(node.params["permutation"]):
        if (source := order.index(axis)) != place:
            sizes = x.shape
            runs = sizes[:place], sizes[place:source], [sizes[source]], sizes[source + 1 :]
            x = x.reshape([math.prod(run) for run in runs]).swapaxes(1, 2)
            x = x.reshape(*runs[0], *runs[2], *runs[1], *runs[3])
            order.insert(place, order.pop(source))
    return x


def _reduce(node: Node, shape: Shape, x: Array) -> Array:
    def reduced(rows: Array) -> Array:
        result: Array = node.bind(rows, axes=(1,))
        return result.reshape(len(rows), 1, -1)

    for axis in node.params["axes"]:
        x = _along(x, axis, reduced)
    return x


def _reverse(node: Node, shape: Shape, x: Array) -> Array:
    for axis in node.params["dimensions"]:
        x = _along(x, axis, partial(lax.rev, dimensions=(1,)))
    return x


def _sort(node: Node, shape: Shape, x: Array) -> Array:
    return _along(x, node.params["dimension"], partial(lax.sort, dimension=1))


def _at_low_rank(step: Callable[..., Any], node: Node) -> Replacement | str:
    result, *others = node.outputs
    if others or max(value.aval.ndim for value in (result, *node.inputs)) <= MOST_AXES:
        return "it has few axes, or several results"
    shape = result.aval.shape
    return Replacement(node.inputs, lambda *arrays: step(node, shape, *arrays).reshape(shape))


def _merged_reshapes(node: Node) -> Replacement | str:
    (x,) = (result,) = node.outputs
    while (step := x.made_by("reshape")) and not step.params["dimensions"]:
        (x,) = step.inputs
    if x is result:
        return "it also transposes"
    return Replacement([x], partial(lax.reshape, new_sizes=result.aval.shape))


_STEPS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(("reduce_sum", "reduce_max", "reduce_min", "reduce_or", "reduce_and"), _reduce),
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "iota": _iota,
    "pad": _pad,
    "rev": _reverse,
    "slice": _slice,
    "sort": _sort,
    "squeeze": lambda node, shape, x: x,
    "transpose": _transpose,
}
LOWERING: Rules = {name: partial(_at_low_rank, step) for name, step in _STEPS.items()}
MERGING: Rules = {"reshape": _merged_reshapes}
