"""Pooling as one `lax.reduce_window` with explicit padding and dilation."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.reductions import COMBINE, identity
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import Method, Need, Problem, planned
from jaxpool._backends.xla.padding import with_plain_padding
from jaxpool._backends.xla.partitioner.steps import has_near_halos
from jaxpool._backends.xla.pooling.tuning import FEW_TAPS, LINE_TAPS, VALUES
from jaxpool._backends.xla.reducing import may_lose_nan
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import with_sizes

_LOW_OVERLAP = 5
"""Up to this many windows over an element, sharing partial sums costs more than it saves."""


def pool(x: Array, plan: Pool, flags: Flags) -> Array:
    result = _reduce_window(x, plan, flags)
    if not may_lose_nan(x, plan.reduction, flags):
        return result
    held = _reduce_window(jnp.isnan(x).astype(x.dtype), replace(plan, reduction="sum"), flags)
    return jnp.where(held > 0, np.nan, result)


def _reduce_window(x: Array, plan: Pool, flags: Flags) -> Array:
    start = identity(plan.reduction, x.dtype)
    x, axes = with_plain_padding(x, plan.axes, start, flags, partial(has_near_halos, flags.devices))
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


def _barely_overlaps(p: Problem) -> bool:
    axis, *others = p.plan.axes
    overlapping = axis.stride < axis.window <= _LOW_OVERLAP * axis.stride and axis.stride > 1
    unsuited_to_slices = axis.position == -1 or axis.window > LINE_TAPS
    return not others and overlapping and unsuited_to_slices


PLAIN = Method("reduce_window", "", planned(pool), VALUES)
BARELY_OVERLAPPING = Method(
    "reduce_window",
    "the windows overlap only a little",
    planned(pool),
    Kind.WINDOW_SUM,
    Need(_barely_overlaps, "it suits only one axis of windows that barely overlap"),
)
STRIDED = Method(
    "reduce_window",
    "with strides it is as fast as memory",
    planned(pool),
    VALUES,
    FEW_TAPS,
    Need(lambda p: all(axis.stride > 1 for axis in p.plan.axes), "a stride is 1"),
)
