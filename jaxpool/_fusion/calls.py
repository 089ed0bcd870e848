"""Tracing a region's steps: nodes as they are, and passes as calls of the kernels."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._backends.cpu import passes
from jaxpool._fusion.code import Code
from jaxpool._fusion.schedule import Pass, Step
from jaxpool._fusion.terms import Term
from jaxpool._jax import meshes
from jaxpool._jax.interpreter import in_place_of, rebind
from jaxpool._plan.passes import Extent
from jaxpool._rewrite.graph import Graph, Node, Value


def run(graph: Graph, steps: Sequence[Step], *given: Array) -> list[Any]:
    arrays = _Arrays(zip(graph.inputs, given, strict=True))
    for step in steps:
        if isinstance(step, Pass):
            _run_pass(step, arrays)
        elif step.name in meshes.VARYING:  # no type varies here
            arrays.update(zip(step.outputs, (arrays[x] for x in step.inputs)))
        else:
            with _in_place_of(step):
                results = rebind(step.equation, [arrays[x] for x in step.inputs])
            arrays.update(zip(step.outputs, results))
    return [arrays[x] for x in graph.outputs]


class _Arrays(dict[Any, Any]):
    """By value, and flat by term. A value gets its shape and type from its term when it is read."""

    def __init__(self, inputs: Any) -> None:
        super().__init__(inputs)
        self.terms = dict[Value, Term]()

    def __missing__(self, key: Any) -> Any:
        if isinstance(key, Term):
            self[key] = lax.reshape(_as_floats(self[key.source]), (key.size,))
        elif key.literal is not None:
            return key.literal
        else:
            shaped = lax.reshape(self[self.terms[key]], key.aval.shape)
            self[key] = lax.convert_element_type(shaped, key.aval.dtype)
        return self[key]


def _as_floats(x: Any) -> Array:
    return lax.convert_element_type(x, np.float32)


def _in_place_of(node: Node) -> Any:
    return in_place_of(*(each.equation for each in (*node.parents, node)))


def _run_pass(step: Pass, arrays: _Arrays) -> None:
    code, conv = Code(step), step.conv
    operands = [_operand(leaf, step.extent, arrays) for leaf in code.operands]
    if conv:
        data, kernel = (jnp.asarray(arrays[x]) for x in conv.node.inputs)
        order = [position + kernel.ndim for position in conv.problem.given.kernel_positions]
        operands[:0] = data, kernel.transpose(order)
        arrays.terms[conv.node.outputs[0]] = step.raw
    with _in_place_of(conv.node if conv else next(iter(step.values)).producer):
        results = passes.run(code.program, step.extent, operands, conv and conv[1:])
        for term, result in zip(code.results, results, strict=True):
            arrays[term] = (
                _finished(term, step.extent, result) if term.operation == "sum" else result
            )
    arrays.terms.update(step.values)


def _operand(leaf: Term, extent: Extent, arrays: _Arrays) -> Any:
    if leaf.operation != "spread":
        return arrays[leaf]
    source = _as_floats(arrays[leaf.source])
    if source.size == 1 or (placed := extent.place(leaf.runs)) is None:
        return source
    return _reshaped(jnp.broadcast_to(_reshaped(source, placed.own), placed.expanded), None)


def _reshaped(x: Array, shape: Any) -> Array:
    return lax.reshape(x, (x.size,) if shape is None else shape)


def _finished(term: Term, extent: Extent, partial: Array) -> Array:
    placed = extent.place(term.runs)
    assert placed is not None
    left = [n for n, size in enumerate(placed.own) if size == 1]
    return lax.reshape(partial, placed.expanded).sum(left) if left else partial
