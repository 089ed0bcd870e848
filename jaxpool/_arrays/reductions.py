"""Sums, maxima and minima by name."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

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
