"""Pooling as one `lax.reduce_window` with explicit padding and dilation."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.padding import with_plain_padding
from jaxpool._arrays.reducing import COMBINE, identity, may_lose_nan
from jaxpool._arrays.style import Style
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import with_sizes


def pool(x: Array, plan: Pool, style: Style) -> Array:
    result = _reduce_window(x, plan, style)
    if not may_lose_nan(x, plan.reduction, style):
        return result
    held = _reduce_window(jnp.isnan(x).astype(x.dtype), replace(plan, reduction="sum"), style)
    return jnp.where(held > 0, np.nan, result)


def _reduce_window(x: Array, plan: Pool, style: Style) -> Array:
    start = identity(plan.reduction, x.dtype)
    x, axes = with_plain_padding(x, plan.axes, start, style, style.devices.have_near_halos)
    ones = (1,) * x.ndim
    result: Array = lax.reduce_window(
        x,
        start,
        COMBINE[plan.reduction],
        with_sizes(ones, {axis.position: axis.window for axis in axes}),
        with_sizes(ones, {axis.position: axis.stride for axis in axes}),
        with_sizes(((0, 0),) * x.ndim, {axis.position: (axis.before, axis.after) for axis in axes}),
        window_dilation=with_sizes(ones, {axis.position: axis.dilation for axis in axes}),
    )
    return result
