"""Adaptive pooling where some windowed sizes are symbolic.

Such an axis is kept or pooled whole. No window has a symbolic size, so that takes stock reductions.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import as_index, counting
from jaxpool._arrays.dtypes import widened
from jaxpool._jax.jit import compiled
from jaxpool._ops import adaptive
from jaxpool._ops.pooling import as_inexact, comparable
from jaxpool._plan.bins import Bins
from jaxpool._plan.sizes import is_static
from jaxpool._primitives.means import divided


@compiled("bins", "lowering")
def adaptive_avg_pool(x: Array, bins: tuple[Bins, ...], lowering: str) -> Array:
    x = as_inexact(x)
    whole = [b for b in bins if not is_static(b.size) and is_static(b.count)]
    sums = widened(x).sum([b.position for b in whole], keepdims=True)
    count = math.prod(as_index(b.size).astype(sums.dtype) for b in whole)
    means = divided(sums, jnp.full((1,) * x.ndim, count), lowering)
    if known := tuple(b for b in bins if is_static(b.size)):
        means = adaptive.adaptive_avg_pool(means, known, lowering)
    return means.astype(x.dtype)


@compiled("bins", "with_indices", "lowering")
def adaptive_max_pool(x: Array, bins: tuple[Bins, ...], with_indices: bool, lowering: str) -> Any:
    """The last axis goes first, which makes the first of tied elements in row-major order win."""
    values, indices, step = comparable(x), jnp.zeros(x.shape, np.int32), 1
    for b in reversed(bins):
        if is_static(b.size):
            values, places = adaptive.adaptive_max_pool(values, (b,), True, lowering)
            indices = _at(indices, places, b.position)
        elif is_static(b.count):
            axis = b.position % x.ndim
            places = lax.expand_dims(lax.argmax(values, axis, np.int32), [axis])
            values, indices = _at(values, places, axis), _at(indices, places, axis)
        else:
            places = counting(values.shape, b.position)
        indices, step = indices + places * as_index(step), step * b.size
    return (values.astype(x.dtype), indices) if with_indices else values.astype(x.dtype)


def _at(x: Array, places: Array, position: int) -> Array:
    return jnp.take_along_axis(x, places, position, mode="clip")
