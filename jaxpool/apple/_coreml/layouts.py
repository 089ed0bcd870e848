"""Putting transposes off, so that those between Core ML's channels-first operations cancel.

An array stays in the order that it was computed in, and each step is respelled for that order.
"""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._jax.interpreter import in_place_of
from jaxpool._plan.sizes import Shape, with_sizes
from jaxpool._rewrite.graph import Graph, Node
from jaxpool._rewrite.rewriter import Rewriter
from jaxpool.apple._coreml import float32, native
from jaxpool.apple._coreml.ranks import ELEMENTWISE

Order = tuple[int, ...]
"""The axes of a value, in the order in which they are stored."""

_PLANES = (0, 3, 1, 2)
_ANY_ORDER = {
    "relu",
    "relu6",
    "leaky_relu",
    "clamped_relu",
    "elu",
    "gelu",
    "silu",
    "sigmoid",
    "softmax",
}
_ANY_ORDER |= {"sigmoid_hard", "linear_activation", "scaled_tanh", "softplus", "softsign"}
_ANY_ORDER |= {"reduce_max", "reduce_mean", "reduce_l2_norm", "reduce_log_sum_exp"}
"""Of Core ML's operations."""


class _Pending(NamedTuple):
    """The value of `shape` that `array` gives once it is transposed and broadcast."""

    array: Any
    order: Order
    shape: Shape
    maker: Any = None

    @classmethod
    def of(cls, array: Any, order: Order | None = None) -> "_Pending":
        order = tuple(range(np.ndim(array))) if order is None else order
        return cls(array, order, with_sizes(np.shape(array), dict(zip(order, np.shape(array)))))

    @property
    def busy(self) -> list[int]:
        """The axes along which the array has several elements, in their order."""
        return [axis for axis, size in zip(self.order, np.shape(self.array)) if size != 1]


def with_few_transposes(program: Any) -> Any:
    """Images that several branches read may be best transposed at once, so both ways are tried."""
    trials = (partial(_run, program, at_once) for at_once in (False, True))
    programs = (jax.make_jaxpr(trial)(*program.in_avals) for trial in trials)
    return min(programs, key=lambda p: sum(node.name == "transpose" for node in Graph(p).nodes))


def _run(program: Any, transposes_at_once: bool, *arrays: Any) -> list[Any]:
    graph, transposed = Graph(program), dict[tuple[int, Order, bool], Any]()
    with jax.named_scope(float32.MARK):  # a reader may need it
        given = [
            _Pending.of(x.transpose(_PLANES), _PLANES)
            if transposes_at_once and x.ndim == 4
            else _Pending.of(x)
            for x in arrays
        ]
    values = dict(zip(graph.inputs, (*map(_Pending.of, program.consts), *given)))

    def stored(x: _Pending, order: Order | None = None, reader: Node | None = None) -> Any:
        """In the scopes of both its maker and its reader, either of which may need float32."""
        if not x.shape:
            return x.array
        order = order or tuple(range(len(x.shape)))
        permutation = tuple(map(x.order.index, order))
        key = id(x.array), permutation, bool(reader and float32.MARK in reader.scope)
        with in_place_of(x.maker) if x.maker else contextlib.nullcontext():
            if key not in transposed:
                keeps_order = x.busy == [axis for axis in order if axis in x.busy]
                shape = [x.array.shape[n] for n in permutation]
                transposed[key] = (
                    x.array.reshape(shape) if keeps_order else x.array.transpose(permutation)
                )
            return jnp.broadcast_to(transposed[key], [x.shape[axis] for axis in order])

    for node in graph.nodes:
        inputs = [values[x] if x.literal is None else _Pending.of(x.literal) for x in node.inputs]
        with in_place_of(node.equation):
            if view := _view(node, *inputs):
                results = [view]
            elif (order := _best_order(inputs)) and (step := _in_order(node, order)):
                results = [step(*(stored(x, order, node) for x in inputs))]
            else:
                results = list(
                    map(
                        _Pending.of,
                        Rewriter({}).bind(node.equation, [stored(x, None, node) for x in inputs]),
                    )
                )
        values.update(
            (x, made._replace(maker=node.equation)) for x, made in zip(node.outputs, results)
        )
    return [stored(values[x]) if x.literal is None else x.literal for x in graph.outputs]


def _view(node: Node, x: _Pending | None = None, *_: _Pending) -> _Pending | None:
    """What a transpose, a broadcast, or adding or dropping axes of size 1 gives."""
    if x is None or node.name not in ("transpose", "broadcast_in_dim", "reshape", "squeeze"):
        return None
    shape = node.aval.shape
    if node.name == "transpose":
        return _Pending(x.array, tuple(map(node.params["permutation"].index, x.order)), shape)
    old, new = ([n for n, size in enumerate(sizes) if size != 1] for sizes in (x.shape, shape))
    if node.name == "broadcast_in_dim":
        places = dict(enumerate(node.params["broadcast_dimensions"]))
    elif [x.shape[n] for n in old] == [shape[n] for n in new] and not node.params.get(
        "dimensions" * (node.name == "reshape")
    ):
        places = dict(zip(old, new))
    else:
        return None
    busy = {places[axis]: x.shape[axis] for axis in x.busy}
    order = (*(axis for axis in range(len(shape)) if axis not in busy), *busy)
    order = tuple(sorted(order)) if list(busy) == sorted(busy) else order
    array = jnp.asarray(x.array, node.aval.dtype).reshape([busy.get(axis, 1) for axis in order])
    return _Pending(array, order, shape)


def _best_order(inputs: Sequence[_Pending]) -> Order | None:
    """That of the largest operand that is not in its own."""
    moved = [x for x in inputs if x.order != tuple(sorted(x.order))]
    best = max(moved, key=lambda x: x.array.size, default=None)
    # Where only axes of size 1 have moved, a larger operand decides.
    if best is None or (
        best.busy == sorted(best.busy) and any(np.size(x.array) > best.array.size for x in inputs)
    ):
        return None
    return best.order


def _in_order(node: Node, order: Order) -> Callable[..., _Pending] | None:
    """The step for operands that are stored in `order`, if it can take any."""
    params, rank, changes = node.params, len(order), dict[str, Any]()
    if (call := native.read(node)) and call[0] in _ANY_ORDER:
        operation, names, constants = call
        for name in constants.keys() & {"axis", "axes"}:
            constants[name] = np.argsort(order)[constants[name]].tolist()
        shape = tuple(node.aval.shape[axis] for axis in order)
        return lambda *a: _Pending.of(
            native.native(operation, shape, dict(zip(names, a)), **constants), order
        )
    if node.name in ("reduce_sum", "reduce_max", "reduce_min"):
        changes["axes"] = tuple(sorted(map(order.index, params["axes"])))
        left = [axis for axis in range(rank) if axis not in params["axes"]]
        order = tuple(left.index(axis) for axis in order if axis in left)
    elif node.name == "concatenate":
        changes["dimension"] = order.index(params["dimension"])
    elif node.name == "rev":
        changes["dimensions"] = tuple(map(order.index, params["dimensions"]))
    elif node.name in ("slice", "pad"):
        for name in params.keys() & {"start_indices", "limit_indices", "strides", "padding_config"}:
            changes[name] = params[name] and tuple(params[name][axis] for axis in order)
    elif node.name not in ELEMENTWISE:
        return None
    return lambda *arrays: _Pending.of(node.bind(*arrays, **changes), order)
