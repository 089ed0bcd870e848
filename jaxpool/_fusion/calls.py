"""Tracing a region's steps: nodes as they are, and passes as calls of the kernels."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._fusion.cpu_code import CpuCode
from jaxpool._fusion.cuda_code import CudaCode
from jaxpool._fusion.schedule import Pass, Step
from jaxpool._fusion.terms import Term
from jaxpool._jax import meshes
from jaxpool._jax.batch_splits import BatchSplit
from jaxpool._rewrite.graph import Graph, Value, arrays_for

Code: TypeAlias = CpuCode | CudaCode


def run(
    graph: Graph,
    steps: Sequence[Step],
    codes: Mapping[Pass, Code],
    split: BatchSplit | None,
    bind: Callable[..., Any],
    *given: Array,
) -> list[Any]:
    """`bind(node, arrays)` computes a node."""
    arrays, stored = dict[Value, Any](zip(graph.inputs, given, strict=True)), dict[Term, Value]()
    read = partial(arrays_for, arrays=arrays)
    for step in steps:
        if isinstance(step, Pass):
            code = codes[step]
            inputs = step.conv.node.inputs if step.conv else []
            inputs = [
                *inputs,
                *(code.sources.get(t) or t.source or stored[t] for t in code.operands),
            ]
            outputs = {x: term for x, term in step.values.items() if term in code.results}
            stored |= {term: x for x, term in outputs.items()}
            compute = partial(_run_pass, step, code, outputs, split)
            with step.node.in_its_place():
                made = meshes.between_meshes(compute, read(inputs), [x.aval for x in outputs])
            arrays.update(zip(outputs, made))
        elif step.name in meshes.VARYING:  # no type varies here
            arrays.update(zip(step.outputs, read(step.inputs)))
        else:
            with step.in_its_place():
                arrays.update(zip(step.outputs, bind(step, read(step.inputs))))
    return read(graph.outputs)


def _run_pass(
    step: Pass, code: Code, outputs: dict[Value, Term], split: BatchSplit | None, *given: Any
) -> list[Array]:
    conv, operands, arrays = step.conv, list[Array](), list(map(jnp.asarray, given))
    if conv:
        data, kernel, *arrays = arrays
        operands += data, kernel.transpose(conv.order)
    operands += (
        _operand(leaf, step, code, x) for leaf, x in zip(code.operands, arrays, strict=True)
    )
    is_split = [x.ndim > 0 and not (conv and n == 1) for n, x in enumerate(operands)]
    results = split.on_shards(code.run, operands, is_split) if split else code.run(*operands)
    flat = {
        term: _finished(term, step, x) if term.operation == "sum" else x
        for term, x in zip(code.results, results, strict=True)
    }
    return [
        lax.convert_element_type(_reshaped(flat[term], x.aval.shape), x.aval.dtype)
        for x, term in outputs.items()
    ]


def _operand(leaf: Term, step: Pass, code: Code, x: Array) -> Array:
    x = lax.convert_element_type(x, leaf.dtype)
    if x.size == 1:
        return _reshaped(x, ())
    if leaf.operation == "spread" and not code.broadcasts:
        placed = step.placement(leaf)
        x = jnp.broadcast_to(_reshaped(x, placed.own), placed.expanded)
    return _reshaped(x, None)


def _reshaped(x: Array, shape: Any) -> Array:
    return lax.reshape(x, (x.size,) if shape is None else shape)


def _finished(term: Term, step: Pass, sums: Array) -> Array:
    placed = step.placement(term)
    left = [n for n, size in enumerate(placed.own) if size == 1]
    total = lax.reshape(sums, placed.expanded).sum(left) if left else sums
    return -total if term.number < 0 else total
