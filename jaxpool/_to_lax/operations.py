"""Each of our operations, which is a `jit`, as the few equations that a person would write."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._arrays.dtypes import widened
from jaxpool._jax.folding import with_constants_folded
from jaxpool._jax.jit import call_of, operation_scope
from jaxpool._ops import norms
from jaxpool._ops.pooling import as_inexact
from jaxpool._plan.plans import Pool
from jaxpool._primitives.pooling import window_sum
from jaxpool._rewrite.graph import Node
from jaxpool._rewrite.rewriter import Replacement, Rewriter, Rules
from jaxpool._to_lax import primitives

_JITS = ("jit", "pjit")
_HIGHEST_PLAIN_POWER = 4
"""Higher powers overflow on everyday values, so they keep their scaling."""


def _operation(node: Node) -> Replacement | str:
    if operation_scope(node.params["jaxpr"]) is None:
        return "it is the user's"
    return Replacement(node.inputs, partial(_simplified, _body(node)), replays=True)


def _simplified(body: Any, *arrays: Array) -> list[Array]:
    """Without inner `jit`s, and with divisors and masks worked out."""
    # The second pass is for the `jit`s that come with the replacements.
    for _ in range(2):
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            body = jax.make_jaxpr(partial(_inlined, body))(*arrays)
    return _inlined(with_constants_folded(body), *arrays)


def _inlined(body: Any, *arrays: Array) -> list[Array]:
    def inline(node: Node) -> Replacement:
        return Replacement(node.inputs, partial(_inlined, _body(node)), replays=True)

    return Rewriter(primitives.RULES | dict.fromkeys(_JITS, inline)).run(body, *arrays)


def _body(node: Node) -> Any:
    body = node.params["jaxpr"]
    if not (scope := call_of(body, norms.norm)) or scope.static["p"] > _HIGHEST_PLAIN_POWER:
        return body
    return jax.make_jaxpr(partial(_plain_norm, **scope.static))(*body.in_avals)


def _plain_norm(x: Array, plan: Pool, p: float, lowering: str) -> Array:
    x = as_inexact(x)
    sums = window_sum(_power(widened(x), p), plan=plan, lowering=lowering)
    return _power(sums, 1 / p).astype(x.dtype)


def _power(x: Array, p: float) -> Array:
    """`|x| ** p`, with gradient 0 at 0."""
    if p == 2:
        return x * x
    if p > 1:
        return jnp.abs(x) ** p
    safe = jnp.where(zero := x == 0, jnp.ones_like(x), x)
    return jnp.where(
        zero, jnp.zeros_like(x), jnp.sqrt(jnp.abs(safe)) if p == 0.5 else jnp.abs(safe) ** p
    )


RULES: Rules = primitives.RULES | dict.fromkeys(_JITS, _operation)
