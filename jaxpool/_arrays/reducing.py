"""Sums, maxima and minima."""

from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.dtypes import is_float
from jaxpool._arrays.style import Style
from jaxpool._plan.sizes import around, with_sizes

COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "sum": lax.add,
    "max": lax.max,
    "min": lax.min,
}


def identity(reduction: str, dtype: Any) -> Any:
    """The value that changes no result. NumPy's, since lax looks for a concrete one."""
    if reduction == "sum":
        return np.zeros((), dtype)
    if jnp.issubdtype(dtype, jnp.integer):
        limits = np.iinfo(dtype)
        return np.array(limits.min if reduction == "max" else limits.max, dtype)
    return np.array(-np.inf if reduction == "max" else np.inf, dtype)


def reduce(x: Array, positions: Iterable[int], reduction: str, style: Style) -> Array:
    """Reduce the axes at `positions` to size 1."""
    positions = sorted(position % x.ndim for position in positions)
    if style.low_rank and x.ndim > 4:
        for position in positions:
            reduced = reduce(x.reshape(around(x.shape, position)), [1], reduction, style)
            x = reduced.reshape(with_sizes(x.shape, {position: 1}))
        return x
    result = lax.reduce(x, identity(reduction, x.dtype), COMBINE[reduction], positions)
    if may_lose_nan(x, reduction, style):
        if style.low_rank:
            held = jnp.isnan(x).astype(x.dtype).sum(positions) > 0
        else:
            held = jnp.isnan(x).any(positions)
        result = jnp.where(held, np.nan, result)
    return lax.expand_dims(result, positions)


def may_lose_nan(x: Array, reduction: str, style: Style) -> bool:
    return style.loses_nan and reduction != "sum" and is_float(x.dtype)


def mean(sums: Array, counts: Array, style: Style) -> Array:
    """`sums / counts`, exact where that is a whole number. XLA's division is not."""
    if jnp.iscomplexobj(sums):
        return lax.complex(*(mean(part, counts.real, style) for part in (sums.real, sums.imag)))
    quotient = sums / counts
    if style.low_rank:  # Apple's plugins do not round
        whole = (quotient + 0.5 * jnp.sign(quotient)).astype(np.int32).astype(sums.dtype)
    else:
        whole = jnp.round(quotient)
    fits = jnp.abs(whole * counts - sums) < jnp.abs(sums) * jnp.finfo(sums.dtype).eps
    return jnp.where(fits, whole, quotient)
