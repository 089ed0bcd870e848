"""Normalizing along the last axis, with the sums and broadcasts that Apple's plugins compile."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._jax.jit import compiled
from jaxpool._ops.edges import broadcast_against
from jaxpool._plan.axis import placed_axis
from jaxpool._plan.plans import Collapse, Pool
from jaxpool._primitives.broadcast import add_broadcast, collapse
from jaxpool._primitives.pooling import window_extreme, window_sum


@compiled("logarithmic", "lowering")
def softmax(x: Array, logarithmic: bool, lowering: str) -> Array:
    whole = Pool((placed_axis(-1, x.shape[-1], x.shape[-1], 1, 1, 0, 1),), "max")
    shifted = add_broadcast(
        x, -window_extreme(lax.stop_gradient(x), plan=whole, lowering=lowering), lowering
    )
    total = collapse(powers := jnp.exp(shifted), Collapse((-1,)), lowering)
    if logarithmic:
        return add_broadcast(shifted, -jnp.log(total), lowering)
    return powers / add_broadcast(jnp.zeros_like(x), total, lowering)


@compiled("lowering")
def normalize(x: Array, mean: Array, scale: Array, shift: Array, lowering: str) -> Array:
    centred = broadcast_against(x - mean, scale, lowering)
    return add_broadcast(centred * broadcast_against(scale, x, lowering), shift, lowering)


class Response(NamedTuple):
    """The parameters of a local response normalization."""

    size: int
    alpha: float
    beta: float
    delta: float

    def applied(self, x: Array, sums: Callable[[Array, Pool], Array]) -> Array:
        plan = Pool((placed_axis(-1, x.shape[-1], self.size, 1, 1, self.size // 2, x.shape[-1]),))
        return x * (self.delta + self.alpha / self.size * sums(x * x, plan)) ** -self.beta


@compiled("response", "lowering")
def normalize_locally(x: Array, response: Response, lowering: str) -> Array:
    return response.applied(
        x, lambda squares, plan: window_sum(squares, plan=plan, lowering=lowering)
    )
