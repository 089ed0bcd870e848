"""Pooling in which the elements that a mask leaves out act as padding.

A mask has the rank of its input, and size 1 along any axes.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import counting
from jaxpool._arrays.dtypes import widened
from jaxpool._arrays.reductions import identity
from jaxpool._jax.jit import compiled
from jaxpool._ops.edges import broadcast_against
from jaxpool._ops.pooling import as_inexact, comparable, winners_indices
from jaxpool._plan.axis import Axes, input_shape
from jaxpool._plan.plans import Pool
from jaxpool._plan.staging import winner_stages
from jaxpool._primitives.means import divided
from jaxpool._primitives.pooling import (
    Trail,
    follow_winners,
    window_extreme,
    window_sum,
    window_winner,
)


@compiled("lowering")
def zeroed(x: Array, mask: Array, lowering: str) -> Array:
    """What sums and norms pool in place of `x`."""
    return _filled(comparable(x), mask, 0, lowering).astype(x.dtype)


@compiled("plan", "lowering")
def masked_average(x: Array, mask: Array, plan: Pool, lowering: str) -> Array:
    """The mean of the elements that the mask keeps."""
    x = as_inexact(x)
    sums: Array = window_sum(_filled(widened(x), mask, 0, lowering), plan=plan, lowering=lowering)
    return divided(sums, jnp.maximum(counts(mask, plan, lowering), 1), lowering).astype(x.dtype)


@compiled("plan", "with_indices", "lowering")
def masked_extreme(x: Array, mask: Array, plan: Pool, with_indices: bool, lowering: str) -> Any:
    numbers = comparable(x)
    filled = _filled(numbers, mask, identity(plan.reduction, numbers.dtype), lowering)
    held = counts(mask, plan, lowering) > 0
    values = jnp.where(held, _extreme(filled, mask, plan, lowering), 0).astype(x.dtype)
    if not with_indices:
        return values
    trail = _kept_winners(filled, mask, plan, lowering)
    return values, jnp.where(held, winners_indices(trail, plan, lowering), -1)


def counts(mask: Array, plan: Pool, lowering: str) -> Array:
    """How many elements of each window the mask keeps, in float32."""
    kept: Array = window_sum(_as_numbers(mask, plan), plan=Pool(plan.axes), lowering=lowering)
    return kept


def presence(mask: Array | None, axes: Axes, rank: int) -> Array:
    """1 for each real element, in float32."""
    if mask is None:
        # XLA would pool plain ones while it compiles, for seconds.
        places = (counting(input_shape((1,) * rank, axes), axis.position) for axis in axes)
        return jnp.minimum(sum(places, start=jnp.ones((), np.int32)), 1).astype(np.float32)
    return _as_numbers(mask, Pool(axes))


def _filled(x: Array, mask: Array, fill: Any, lowering: str) -> Array:
    return jnp.where(mask, broadcast_against(x, mask, lowering), np.asarray(fill, x.dtype))


def _as_numbers(mask: Array, plan: Pool) -> Array:
    return jnp.broadcast_to(mask, input_shape(mask.shape, plan.axes)).astype(np.float32)


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _extreme(filled: Array, mask: Array, plan: Pool, lowering: str) -> Array:
    values: Array = window_extreme(filled, plan=plan, lowering=lowering)
    return values


@_extreme.defjvp
def _extreme_jvp(plan: Pool, lowering: str, primals: Any, tangents: Any) -> tuple[Array, Array]:
    filled, mask = primals
    trail = _kept_winners(filled, mask, plan, lowering)
    return _extreme(filled, mask, plan, lowering), follow_winners(tangents[0], trail, lowering)


def _kept_winners(filled: Array, mask: Array, plan: Pool, lowering: str) -> Trail:
    """Where all elements tie with the filling, the first that the mask keeps wins."""
    filled, kept, trail = lax.stop_gradient(filled), _as_numbers(mask, plan), []
    for stage in winner_stages(plan):
        filled, winners = window_winner(filled, plan=stage, lowering=lowering)
        any_kept = replace(stage, reduction="max", name="")
        kept, first_kept = window_winner(kept, plan=any_kept, lowering=lowering)
        tied = filled == identity(plan.reduction, filled.dtype)
        trail.append((stage, jnp.where(tied, first_kept, winners)))
    return trail
