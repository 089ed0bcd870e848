"""JAX broadcasts a select's operands, and coremltools would store constant ones at that size."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._plan.sizes import Shape, with_sizes
from jaxpool._rewrite.graph import Node, Value
from jaxpool._rewrite.rewriter import Replacement, Rules
from jaxpool.apple._coreml.native import native


def _broadcast(node: Node) -> Replacement | str:
    """`broadcast_against` adds a select between zeros, which serves only JAX's transformations."""
    x, zeros = node.inputs
    select = zeros.made_by("select_n")
    if not (select and all(value.is_zero for value in select.inputs[1:])):
        return "it adds something"
    return Replacement([x], lambda x: jnp.broadcast_to(x, node.aval.shape))


def _select(node: Node) -> Replacement | str:
    result = node.aval
    if len(node.inputs) != 3 or node.inputs[0].aval.dtype != bool or not result.ndim:
        return "it is no select between two arrays"
    values, shapes = zip(*(_before_broadcast(x, result.ndim) for x in node.inputs))

    def run(*arrays: Array) -> Array:
        condition, b, a = (_compact(x, shape) for x, shape in zip(arrays, shapes))
        a, b = (lax.convert_element_type(x, result.dtype) for x in (a, b))
        if jnp.broadcast_shapes(a.shape, b.shape) != result.shape:
            a = jnp.broadcast_to(a, result.shape)  # MIL may infer the shape without the condition
        return native("select", result.shape, {"a": a, "b": b, "cond": condition})

    return Replacement(values, run)


def _before_broadcast(value: Value, rank: int) -> tuple[Any, Shape]:
    """What `value` is a broadcast of, and the shape of that at `rank`."""
    axes = list(range(value.aval.ndim))
    while source := value.made_by("broadcast_in_dim"):
        value, axes = source.inputs[0], [axes[n] for n in source.params["broadcast_dimensions"]]
    return value, with_sizes((1,) * rank, dict(zip(axes, value.aval.shape)))


def _compact(x: Any, shape: Shape) -> Any:
    """`x` in that shape. A constant gets size 1 along the axes where it does not vary."""
    if isinstance(x, jax.core.Tracer):
        return lax.reshape(x, shape)
    x = np.asarray(x).reshape(shape)
    for axis in range(x.ndim):
        if ((first := x.take([0], axis)) == x).all():
            x = first
    return x


FUSIONS: Rules = {"jaxpool_add_broadcast": _broadcast}
UNBROADCASTING: Rules = {"select_n": _select}
