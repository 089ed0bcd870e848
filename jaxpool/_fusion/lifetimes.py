"""The arrays that pass only between the kernels' calls, and where each has room while it lasts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax import Array

from jaxpool._backends.cpu import arena, library
from jaxpool._backends.cpu.arena import Kept
from jaxpool._jax import custom_calls, jaxprs
from jaxpool._rewrite.graph import Graph, Node, Value

_MOVING = ("reshape", "squeeze", "broadcast_in_dim", "transpose", "convert_element_type")
_ORDERS = ("dimensions", "broadcast_dimensions", "permutation")


def traced(
    fn: Callable[..., list[Any]], given: Sequence[Array]
) -> tuple[list[Node], dict[Value, Any], list[Value]]:
    """The nodes that it needs, the arrays of its inputs, and its outputs."""
    closed = jax.make_jaxpr(fn)(*given)
    graph = Graph(closed, None, lambda node: jaxprs.is_plain_jit(node.equation))
    nodes = _needed(graph)
    return nodes, dict(zip(graph.inputs, (*closed.consts, *given), strict=True)), graph.outputs


def is_a_kernel(node: Node) -> bool:
    return node.name == "ffi_call" and library.is_target(node.params["target_name"])


def is_a_view(node: Node) -> bool:
    if node.name not in _MOVING:
        return False
    order = next(filter(None, map(node.params.get, _ORDERS)), ())
    x, y = node.inputs[0].aval, node.aval
    return (x.size, x.dtype) == (y.size, y.dtype) and list(order) == sorted(order)


def _needed(graph: Graph) -> list[Node]:
    """Without those that are repeated or unused, which XLA could not drop from a chain."""
    first, same = dict[Any, Node](), dict[Value, Value]()
    for node in graph.nodes:
        node.inputs = [same.get(x, x) for x in node.inputs]
        if is_a_kernel(node) or node.name in _MOVING:
            key = (node.name, *node.inputs, *node.params.items())
            same.update(zip(node.outputs, first.setdefault(key, node).outputs))
    graph.outputs = [same.get(x, x) for x in graph.outputs]
    nodes, used = [], set(graph.outputs)
    for node in reversed(graph.nodes):
        if not used.isdisjoint(node.outputs):
            nodes.append(node)
            used.update(node.inputs)
    return nodes[::-1]


def arrays_of(nodes: list[Node]) -> dict[Value, Value]:
    """The kernels' results, for themselves and for their views."""
    array_of = dict[Value, Value]()
    for node in nodes:
        if is_a_kernel(node):
            array_of |= {x: x for x in node.outputs}
        elif is_a_view(node) and node.inputs[0] in array_of:
            array_of[node.outputs[0]] = array_of[node.inputs[0]]
    return array_of


def placed(
    nodes: list[Node], outputs: list[Value], fewest_elements: int, feeding: Mapping[Node, Node]
) -> dict[Value, Kept]:
    """A view has the place of its array. Each lasts until the last call that reads it is over.

    A call that is `feeding` another is not over before that.
    """
    array_of = {
        x: array
        for x, array in arrays_of(nodes).items()
        if x.aval.size >= fewest_elements and x.aval.dtype.name in arena.TYPES
    }
    last_reader, seen_by_xla = dict[Value, Node](), {array_of.get(x) for x in outputs}
    for node in nodes:
        read = [array_of[x] for x in node.inputs if x in array_of]
        if is_a_kernel(node):
            last_reader |= dict.fromkeys(read + node.outputs, feeding.get(node, node))
        elif not is_a_view(node):
            seen_by_xla.update(read)

    live, places = dict[Value, Kept](), dict[Value, Kept]()
    for node in filter(is_a_kernel, nodes):
        read = [array_of.get(x, x) for x in node.inputs]
        spent = [x for x in read if x in live and last_reader[x] is node and read.count(x) == 1]
        aliases = custom_calls.parts(node.equation)[1].items()
        in_place = {node.outputs[n]: live[read[at]] for at, n in aliases if read[at] in spent}
        for x in node.outputs:
            if x in array_of and x not in seen_by_xla:
                live[x] = places[x] = in_place.get(x) or arena.lowest_room(x.aval, live.values())
        live = {x: place for x, place in live.items() if last_reader[x] is not node}
    return {x: places[array] for x, array in array_of.items() if array in places}
