"""Stock primitives that stablehlo-coreml refuses or rounds."""

import itertools
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.dtypes import is_float
from jaxpool._plan.sizes import around, with_sizes
from jaxpool._rewrite.graph import Node, Value
from jaxpool._rewrite.rewriter import Replacement, Rules

_ON_ANY_TYPE = (
    *("broadcast_in_dim", "concatenate", "reshape", "rev", "slice", "squeeze", "transpose"),
    *("select_n", "eq", "ne", "lt", "le", "gt", "ge", "max", "min", "reduce_max", "reduce_min"),
    "convert_element_type",
)


def computable(x: Array) -> Array:
    """Core ML can store narrow integers, but hardly anything else."""
    return jnp.asarray(x, np.int32 if _is_narrow(x.dtype) else x.dtype)


def _is_narrow(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.integer) and dtype.itemsize < 4)


def _widened(node: Node) -> Replacement | str:
    types = [value.aval.dtype for value in node.inputs]
    if not any(map(_is_narrow, types)):
        return "it has no narrow integers"

    def run(*arrays: Array) -> Any:
        wide = (computable(jnp.asarray(x, dtype)) for x, dtype in zip(arrays, types))
        result = node.bind(*wide)
        return result.astype(node.aval.dtype)

    return Replacement(node.inputs, run)


def _pad(node: Node) -> Replacement:
    return Replacement(node.inputs, partial(_padded, edges=node.params["padding_config"]))


def _padded(x: Array, fill: Array, edges: Any) -> Array:
    """The converter has no interior padding, and pads integers by way of float32."""
    for axis, (_, _, between) in enumerate(edges):
        if between:
            outer, size, inner = around(x.shape, axis)
            gaps = [(0, 0, 0), (0, between, 0), (0, 0, 0)]
            rows = _padded(x.reshape(outer * size, 1, inner), fill, gaps)
            x = rows.reshape(with_sizes(x.shape, {axis: size * (between + 1)}))
    edges = [(before, after - between, 0) for before, after, between in edges]
    if is_float(x.dtype):
        return lax.pad(x, fill, edges)
    for axis, (before, after, _) in enumerate(edges):
        head, tail = (
            jnp.full(with_sizes(x.shape, {axis: max(n, 0)}), fill) for n in (before, after)
        )
        x = lax.concatenate([part for part in (head, x, tail) if part.size], axis)
        x = lax.slice_in_dim(x, max(-before, 0), x.shape[axis] + min(after, 0), axis=axis)
    return x


def _barrier(node: Node) -> Replacement:
    return Replacement(node.inputs, lambda *arrays: arrays)


def _slice_of_concatenation(node: Node) -> Replacement | str:
    """Layers that write into one image each paste into what the one before gave."""
    (x,), params = node.inputs, node.params
    if not (joined := x.made_by("concatenate")) or params["strides"] not in (
        None,
        (1,) * x.aval.ndim,
    ):
        return "it takes no part of a concatenation"
    axis, starts, limits = (
        joined.params["dimension"],
        params["start_indices"],
        params["limit_indices"],
    )
    parts = _parts(joined)
    ends = np.cumsum([0, *(part.aval.shape[axis] for part in parts)]).tolist()
    spans = {
        n: (max(starts[axis], a) - a, min(limits[axis], b) - a)
        for n, (a, b) in enumerate(itertools.pairwise(ends))
    }
    spans = {n: span for n, span in spans.items() if span[0] < span[1]}

    def run(*arrays: Array) -> Array:
        bounds = (
            (with_sizes(starts, {axis: a}), with_sizes(limits, {axis: b}))
            for a, b in spans.values()
        )
        pieces = [
            a if np.array_equal(np.subtract(high, low), a.shape) else lax.slice(a, low, high)
            for a, (low, high) in zip(arrays, bounds)
        ]
        return lax.concatenate(pieces, axis)

    return Replacement([parts[n] for n in spans], run)


def _parts(node: Node) -> list[Value]:
    """Of a concatenation, and of those within it that nothing else reads."""
    parts = []
    for x in node.inputs:
        inner = x.made_by("concatenate")
        is_within = inner and inner.params == node.params and len(x.consumers) == 1
        parts += _parts(inner) if inner and is_within else [x]
    return parts


def _concatenation(node: Node) -> Replacement:
    return Replacement(_parts(node), node.bind)


JOINING: Rules = {"slice": _slice_of_concatenation, "concatenate": _concatenation}
REPAIRS: Rules = {"pad": _pad, "optimization_barrier": _barrier}
WIDENING: Rules = dict.fromkeys(_ON_ANY_TYPE, _widened)
