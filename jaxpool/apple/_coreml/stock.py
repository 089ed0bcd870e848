"""Stock primitives that stablehlo-coreml refuses or rounds."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.dtypes import is_float
from jaxpool._plan.sizes import around, with_sizes
from jaxpool._rewrite.graph import Node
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


REPAIRS: Rules = {"pad": _pad, "optimization_barrier": _barrier}
WIDENING: Rules = dict.fromkeys(_ON_ANY_TYPE, _widened)
