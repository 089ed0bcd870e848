"""The nodes between passes as calls of kernels, so that their arrays need not be XLA's."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxpool._backends.cpu import library
from jaxpool._backends.cpu.copies import joined
from jaxpool._backends.cpu.pooling import BETWEEN_PASSES
from jaxpool._fusion.epilogues import convolution, is_a_dense_layer
from jaxpool._jax.interpreter import rebind
from jaxpool._jax.primitive import kind_of
from jaxpool._plan.kinds import Kind
from jaxpool._plan.target import Target
from jaxpool._rewrite.graph import Graph, Node
from jaxpool._select import choose

_FEWEST_ELEMENTS, _SHORTEST_RUN = 2**15, 16


def share_winners(graph: Graph) -> None:
    """Stock JAX's gradient of a max pool searches its windows again. One search can give both."""

    def key(node: Node) -> Any:
        x = (node.inputs[0].made_by("stop_gradient") or node).inputs[0]
        return x, node.params["plan"], node.params["lowering"]

    pools = {key(n): n for n in graph.nodes if kind_of(n.equation) is Kind.WINDOW_EXTREME}
    for search in [n for n in graph.nodes if kind_of(n.equation) is Kind.WINDOW_WINNER]:
        values, winners = search.outputs
        if not values.consumers and (pool := pools.pop(key(search), None)):
            graph.nodes.remove(search)
            pool.equation, winners.producer = search.equation, pool
            pool.outputs.append(winners)


def bind(node: Node, arrays: Sequence[Any], target: Target, dense_layers: bool) -> Sequence[Any]:
    if any(not x.aval.size for x in (*node.inputs, *node.outputs)):
        return rebind(node.equation, arrays)
    if kind := kind_of(node.equation):
        types = [x.aval for x in node.inputs]
        asked = kind, node.params["plan"], types, node.params["lowering"], target
        run = choose(*asked, BETWEEN_PASSES).run
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            results = run(*map(jax.numpy.asarray, arrays))
        return results if len(node.outputs) > 1 else [results]
    if dense_layers and is_a_dense_layer(node) and (conv := convolution(node, 1)):
        result = jax.ShapeDtypeStruct(node.aval.shape, np.float32)
        return [library.call("convolve", result, *arrays, **conv.attributes)]
    return _copied(node, arrays) or rebind(node.equation, arrays)


def _copied(node: Node, arrays: Sequence[Any]) -> list[Any]:
    """Nothing unless it joins or slices large arrays along one axis."""
    if node.name not in ("concatenate", "split", "slice") or node.aval.dtype != np.float32:
        return []
    shape, params = node.inputs[0].aval.shape, node.params
    if node.name == "concatenate":
        axis = params["dimension"]
        results = [[(x, range(x.shape[axis])) for x in arrays]]
    elif node.name == "split":
        axis, edges = params["axis"], itertools.accumulate(map(int, params["sizes"]), initial=0)
        results = [[(arrays[0], range(*ends))] for ends in itertools.pairwise(edges)]
    else:
        cut = [n for n, size in enumerate(shape) if size != node.aval.shape[n]]
        if len(cut) != 1 or set(params["strides"] or [1]) != {1}:
            return []
        axis = cut[0]
        results = [
            [(arrays[0], range(params["start_indices"][axis], params["limit_indices"][axis]))]
        ]
    shortest = min(len(some) for pieces in results for _, some in pieces) * np.prod(
        shape[axis + 1 :]
    )
    if node.aval.size < _FEWEST_ELEMENTS or shortest < _SHORTEST_RUN:
        return []
    return [joined(pieces, axis) for pieces in results]
