"""Moving the arrays that pass only between the kernels' calls into an arena."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxpool._backends.cpu import arena, library
from jaxpool._backends.cpu.arena import Kept
from jaxpool._jax import custom_calls, jaxprs
from jaxpool._jax.interpreter import in_place_of, rebind
from jaxpool._rewrite.graph import Graph, Node, Value

_FEWEST_ELEMENTS = 4096
_MOVING = ("reshape", "squeeze", "broadcast_in_dim", "transpose", "convert_element_type")
_ORDERS = ("dimensions", "broadcast_dimensions", "permutation")


def with_arena(fn: Callable[..., list[Any]], *given: Array) -> list[Any]:
    closed = jax.make_jaxpr(fn)(*given)
    graph = Graph(closed, None, lambda node: jaxprs.is_plain_jit(node.equation))
    nodes = _needed(graph)
    kept = _placed(nodes, graph.outputs)
    links = {
        n for n in nodes if _is_a_kernel(n) and not kept.keys().isdisjoint(n.inputs + n.outputs)
    }
    chain = arena.Chain(len(links), max((x.end for x in kept.values()), default=0))
    arrays = dict[Value, Any](zip(graph.inputs, (*closed.consts, *given), strict=True)) | kept

    def read(values: list[Value]) -> list[Any]:
        return [arrays[x] if x.literal is None else x.literal for x in values]

    for node in nodes:
        with in_place_of(*(each.equation for each in (*node.parents, node))):
            if node in links:
                results = [kept.get(x, x.aval) for x in node.outputs]
                attributes, aliases = custom_calls.parts(node.equation)
                made = chain.call(attributes, read(node.inputs), results, aliases)
                arrays.update(zip(node.outputs, made))
            elif kept.keys().isdisjoint(node.inputs):
                arrays.update(zip(node.outputs, rebind(node.equation, read(node.inputs))))
    return read(graph.outputs)


def _is_a_kernel(node: Node) -> bool:
    return node.name == "ffi_call" and library.is_target(node.params["target_name"])


def _is_a_view(node: Node) -> bool:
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
        if _is_a_kernel(node) or node.name in _MOVING:
            key = (node.name, *node.inputs, *node.params.items())
            same.update(zip(node.outputs, first.setdefault(key, node).outputs))
    graph.outputs = [same.get(x, x) for x in graph.outputs]
    nodes, used = [], set(graph.outputs)
    for node in reversed(graph.nodes):
        if not used.isdisjoint(node.outputs):
            nodes.append(node)
            used.update(node.inputs)
    return nodes[::-1]


def _placed(nodes: list[Node], outputs: list[Value]) -> dict[Value, Kept]:
    """A view has the place of its array. Each lasts until the last call that reads it is over."""
    array_of, last_reader, seen_by_xla = dict[Value, Value](), dict[Value, Node](), set[Value]()
    for node in nodes:
        read = [array_of[x] for x in node.inputs if x in array_of]
        if _is_a_kernel(node):
            array_of |= {x: x for x in node.outputs if _is_worth_keeping(x.aval)}
            last_reader |= dict.fromkeys(read + node.outputs, node)
        elif read and _is_a_view(node):
            array_of[node.outputs[0]] = read[0]
        else:
            seen_by_xla.update(read)
    seen_by_xla.update(array_of[x] for x in outputs if x in array_of)

    live, places = dict[Value, Kept](), dict[Value, Kept]()
    for node in filter(_is_a_kernel, nodes):
        read = [array_of.get(x, x) for x in node.inputs]
        spent = [x for x in read if x in live and last_reader[x] is node and read.count(x) == 1]
        aliases = custom_calls.parts(node.equation)[1].items()
        in_place = {node.outputs[n]: live[read[at]] for at, n in aliases if read[at] in spent}
        for x in node.outputs:
            if x in array_of and x not in seen_by_xla:
                live[x] = places[x] = in_place.get(x) or arena.lowest_room(x.aval, live.values())
        live = {x: place for x, place in live.items() if last_reader[x] is not node}
    return {x: places[array] for x, array in array_of.items() if array in places}


def _is_worth_keeping(aval: Any) -> bool:
    return bool(aval.size >= _FEWEST_ELEMENTS and aval.dtype.name in arena.TYPES)
