"""Resizing by a matrix, without a gather."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.resize_tables import Table
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import FLOATS, Method, Need
from jaxpool._backends.xla.resizing import HAS_TABLES, by_axis, tables
from jaxpool._plan.kinds import Kind

_LARGEST_MATRIX = 2**22


def _by_matrix(x: Array, position: int, t: Table, flags: Flags) -> Array:
    """Zeros would spread what is not finite, so that is counted apart, by its sign."""
    matrix = np.zeros((t.size, t.outputs), x.dtype)
    matrix[t.sources, t.rows] = t.weights

    def product(values: Array, weights: Array) -> Array:
        result = jnp.tensordot(
            values.astype(x.dtype), weights, (position, 0), precision=lax.Precision.HIGHEST
        )
        return jnp.moveaxis(result, -1, position)

    weights = jnp.asarray(matrix)
    finite, signs = jnp.abs(x) < np.inf, jnp.sign(weights)
    specials = product(~finite, jnp.abs(signs))
    balance = product(jnp.where(jnp.abs(x) == np.inf, jnp.sign(x), 0), signs)
    special = jnp.where(jnp.abs(balance) == specials, balance * np.inf, np.nan)
    return jnp.where(specials > 0, special, product(jnp.where(finite, x, 0), weights))


_SMALL = Need(
    lambda p: all(not t.skipped and t.size * t.outputs <= _LARGEST_MATRIX for t in tables(p)),
    "an axis is long",
)
METHOD = Method("matrix products", "", by_axis(_by_matrix), Kind.RESIZE, HAS_TABLES, FLOATS, _SMALL)
