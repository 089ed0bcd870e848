"""The best element along an axis and its number, by comparisons and selects alone."""

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._plan.sizes import ceil_div


def first_best(values: Array, numbers: Array, position: int, largest: bool) -> tuple[Array, Array]:
    """Both arrays reduced to size 1 at `position`. NaN wins, and of tied elements the first."""
    axis, numbers = position % values.ndim, jnp.broadcast_to(numbers, values.shape)
    while (length := values.shape[axis]) > 1:
        half = ceil_div(length, 2)
        (a, m), (b, n) = (
            [lax.slice_in_dim(x, start, start + half, axis=axis) for x in (values, numbers)]
            for start in (0, length - half)
        )
        tied = (a == b) | (jnp.isnan(a) & jnp.isnan(b))
        second = jnp.where(tied, n < m, (b > a if largest else b < a) | jnp.isnan(b))
        values, numbers = jnp.where(second, b, a), jnp.where(second, n, m)
    return values, numbers
