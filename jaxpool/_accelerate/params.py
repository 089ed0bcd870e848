"""What the equations of pooling and convolution have in common."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxpool._plan.sizes import Size


def sizes(values: Iterable[Any]) -> tuple[Size, ...]:
    """lax leaves NumPy integers in its parameters, which a plan would take for symbols."""
    return tuple(int(value) if isinstance(value, np.integer) else value for value in values)


def is_supported(dtype: Any) -> bool:
    if jnp.issubdtype(dtype, jnp.inexact):
        return bool(dtype.itemsize > 1)
    return dtype.kind in "biu"
