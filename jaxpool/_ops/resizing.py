"""Resizing of any supported type."""

import math

import jax.numpy as jnp
from jax import Array

from jaxpool._arrays.coverage import as_index
from jaxpool._arrays.dtypes import is_float8, widened
from jaxpool._jax.jit import compiled
from jaxpool._ops.pooling import as_inexact
from jaxpool._plan.resizing import Resize
from jaxpool._primitives import indexing
from jaxpool._primitives.means import divided


@compiled("plan", "lowering")
def resize(x: Array, plan: Resize, lowering: str) -> Array:
    x = x if all(s.copies for s in plan.scalings) else as_inexact(x)
    boxes = [s.step[0] for s in plan.scalings if s.filter == "box"]
    if not boxes:
        y: Array = indexing.resize(
            widened(x) if is_float8(x.dtype) else x, plan=plan, lowering=lowering
        )
        return y.astype(x.dtype)
    sums = indexing.resize(widened(x), plan=plan, lowering=lowering)
    area = math.prod(as_index(size).astype(sums.dtype) for size in boxes)
    return divided(sums, jnp.reshape(area, (1,) * x.ndim), lowering).astype(x.dtype)
