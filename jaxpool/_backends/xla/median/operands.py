"""A median's operands are the input, for `find_taps` the value wanted, and perhaps a mask."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._backends.method import Problem
from jaxpool._plan.axis import output_shape
from jaxpool._plan.kinds import Kind
from jaxpool._plan.patches import Patches
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import with_sizes
from jaxpool._plan.staging import tap_dtype

KINDS = (Kind.WINDOW_MIDDLES, Kind.FIND_TAPS)


def with_mask(middles: Callable[..., Any], find: Callable[..., Array]) -> Callable[..., Any]:
    """The `run` of `middles(p, x, real)` and `find(p, x, wanted, real)`; `real` may be None."""

    def run(p: Problem, x: Array, *others: Array) -> Any:
        count = int(p.kind is Kind.FIND_TAPS)
        wanted, real = others[:count], next(iter(others[count:]), None)
        if real is None and p.plan.is_padded:
            sizes = {axis.position: axis.size for axis in p.plan.axes}
            real = jnp.ones(with_sizes((1,) * x.ndim, sizes), bool)
        if not wanted:
            return middles(p, x, real)
        return find(p, x, *wanted, real).astype(tap_dtype(Pool(p.plan.axes)))

    return run


def patches(p: Problem, x: Array) -> Array:
    """A copy of the windows, with their taps along the last axis."""
    copied: Array = p.choose(Kind.UNFOLD, Patches(p.plan.axes), [x]).run(x)
    return within_footprint(p, copied.reshape(*output_shape(x.shape, p.plan.axes), p.plan.taps))


def within_footprint(p: Problem, taps: Array, positions: Sequence[int] = (-1,)) -> Array:
    """With zeros for the taps that are left out, which lie along `positions`."""
    if not p.plan.footprint:
        return taps
    shape = with_sizes((1,) * taps.ndim, {at: taps.shape[at] for at in positions})
    kept = np.isin(np.arange(p.plan.taps), p.plan.footprint).reshape(shape)
    return jnp.where(kept, taps, jnp.zeros((), taps.dtype))
