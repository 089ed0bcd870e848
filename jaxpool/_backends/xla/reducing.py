"""Reducing whole axes, and dividing sums."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.dtypes import is_float
from jaxpool._arrays.reductions import COMBINE, identity
from jaxpool._backends.flags import Flags
from jaxpool._plan.sizes import around, with_sizes


def reduce(x: Array, positions: Iterable[int], reduction: str, flags: Flags) -> Array:
    """Reduce the axes at `positions` to size 1."""
    positions = sorted(position % x.ndim for position in positions)
    if flags.low_rank and x.ndim > 4:
        for position in positions:
            reduced = reduce(x.reshape(around(x.shape, position)), [1], reduction, flags)
            x = reduced.reshape(with_sizes(x.shape, {position: 1}))
        return x
    result = lax.reduce(x, identity(reduction, x.dtype), COMBINE[reduction], positions)
    if may_lose_nan(x, reduction, flags):
        if flags.low_rank:
            held = jnp.isnan(x).astype(x.dtype).sum(positions) > 0
        else:
            held = jnp.isnan(x).any(positions)
        result = jnp.where(held, np.nan, result)
    return lax.expand_dims(result, positions)


def may_lose_nan(x: Array, reduction: str, flags: Flags) -> bool:
    return flags.loses_nan and reduction != "sum" and is_float(x.dtype)


def mean(sums: Array, counts: Array, flags: Flags) -> Array:
    """`sums / counts`, exact where that is a whole number. XLA's division is not."""
    if jnp.iscomplexobj(sums):
        return lax.complex(*(mean(part, counts.real, flags) for part in (sums.real, sums.imag)))
    quotient = sums / counts
    if flags.low_rank:  # Apple's plugins do not round
        whole = (quotient + 0.5 * jnp.sign(quotient)).astype(np.int32).astype(sums.dtype)
    else:
        whole = jnp.round(quotient)
    fits = jnp.abs(whole * counts - sums) < jnp.abs(sums) * jnp.finfo(sums.dtype).eps
    return jnp.where(fits, whole, quotient)
