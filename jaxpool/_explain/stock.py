"""What `accelerate` does with the equations that are not ours."""

from collections.abc import Iterator
from dataclasses import dataclass

import jax

from jaxpool._accelerate.rules import rules
from jaxpool._explain.operations import users_scope
from jaxpool._jax import jaxprs
from jaxpool._jax.interpreter import enters
from jaxpool._rewrite.graph import Node, walk
from jaxpool._rewrite.rewriter import Replacement

RULES = rules("auto")

_CLOSED = {
    "pure_callback": "it runs in Python",
    "io_callback": "it runs in Python",
    "ffi_call": "it is foreign code",
    "pallas_call": "it is a kernel",
    "call_exported": "it is already lowered",
    "call_tf": "it is TensorFlow code",
}


@dataclass(frozen=True)
class Skipped:
    """Something that `accelerate` leaves as it is.

    Attributes:
        name: JAX's name for the operation.
        scope: The `jax.named_scope`s around it.
        reason: Why it is left.
    """

    name: str
    scope: str
    reason: str


def verdict_on(node: Node) -> Replacement | Skipped | None:
    """None for what has nothing to do with pooling or convolution."""
    equation, name = node.equation, node.name
    barrier = next((parent for parent in node.parents if not enters(parent.equation)), None)
    if name in _CLOSED:
        reason = f"accelerate cannot look inside, as {_CLOSED[name]}"
    elif jaxprs.high_level_primitive(equation) is not None and not enters(equation):
        reason = "accelerate cannot look inside a custom primitive"
    elif name not in RULES or (verdict := RULES[name](node)) is None:
        return None
    elif barrier is not None:
        reason = f"it is inside {barrier.name}, which accelerate does not enter"
    elif isinstance(verdict, str):
        reason = verdict
    else:
        return verdict
    return Skipped(name, users_scope(node), reason)


def replacing_nodes(node: Node, replacement: Replacement) -> Iterator[Node]:
    types = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in replacement.inputs]
    return walk(jax.make_jaxpr(replacement.run)(*types), node)
