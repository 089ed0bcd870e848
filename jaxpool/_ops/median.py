"""Median pooling of any supported type."""

import jax.numpy as jnp
from jax import Array

from jaxpool._arrays.dtypes import widened
from jaxpool._jax.jit import compiled
from jaxpool._ops import footprints
from jaxpool._ops.masks import counts
from jaxpool._ops.pooling import as_inexact, where_windows_meet_data
from jaxpool._plan.axis import Axes, input_shape
from jaxpool._plan.footprints import Footprint
from jaxpool._plan.median import Median
from jaxpool._plan.plans import Pool
from jaxpool._plan.stages import without_idle_taps
from jaxpool._primitives.median import window_middles


@compiled("axes", "footprint", "lowering")
def median_pool(
    x: Array, mask: Array | None, axes: Axes, footprint: Footprint | None, lowering: str
) -> Array:
    """The median of the elements of each window that `mask` keeps."""
    x = as_inexact(x)
    plan = Median(
        axes if footprint else tuple(map(without_idle_taps, axes)), "median_pool", footprint
    )
    masks = [] if mask is None else [jnp.broadcast_to(mask, input_shape(mask.shape, axes))]
    middle, upper = window_middles(widened(x), *masks, plan=plan, lowering=lowering)
    if not plan.has_one_middle(bool(masks)):
        middle = _halfway(middle, upper)
    if footprint:
        held = footprints.counts(mask, axes, footprint, x.ndim, lowering) > 0
        return jnp.where(held, middle, 0).astype(x.dtype)
    if mask is None:
        return where_windows_meet_data(middle, 0, Pool(axes)).astype(x.dtype)
    return jnp.where(counts(mask, Pool(axes), lowering) > 0, middle, 0).astype(x.dtype)


def _halfway(a: Array, b: Array) -> Array:
    """Large values are halved before they are added, and small ones after.

    On CUDA, XLA would take a constant factor out of the sum, which could then overflow.
    """
    large, half, one = jnp.abs(a) > 1, a.dtype.type(0.5), a.dtype.type(1)
    before = jnp.where(large, half, one)
    return (a * before + b * before) * jnp.where(large, one, half)
