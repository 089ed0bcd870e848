"""Lp pooling that neither overflows nor underflows where the result fits."""

import functools
import math
import operator
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._jax.jit import compiled
from jaxpool._ops import footprints
from jaxpool._ops.edges import broadcast_against
from jaxpool._ops.merging import by_runs, merged
from jaxpool._ops.pooling import as_inexact, extreme
from jaxpool._plan.axis import Axes
from jaxpool._plan.footprints import Footprint
from jaxpool._plan.plans import Pool
from jaxpool._primitives.pooling import window_sum


@compiled("plan", "p", "lowering")
def norm(x: Array, plan: Pool, p: float, lowering: str) -> Array:
    """`sum(|x| ** p) ** (1 / p)` over each window, with gradient 0 at 0."""
    x = as_inexact(x)
    wide = widened(x)
    if p == math.inf:
        result: Array = extreme(_magnitude(wide), Pool(plan.axes, "max", plan.name), lowering)
    elif p <= 1:
        result = _power(window_sum(_power(wide, p), plan=plan, lowering=lowering), 1 / p)
    elif p <= 2:
        result = _at_three_scales(wide, plan, p, lowering)
    else:
        result = merged(_magnitude(wide), plan, partial(_merge, p=p, lowering=lowering), lowering)
    return result.astype(x.dtype)


@compiled("plan", "footprint", "p", "lowering")
def norm_of_runs(x: Array, plan: Pool, footprint: Footprint, p: float, lowering: str) -> Array:
    x = as_inexact(x)
    wide = widened(x)
    if p == math.inf:
        largest = Pool(plan.axes, "max", plan.name)
        result: Array = footprints.extreme(
            _magnitude(wide), None, largest, footprint, False, lowering
        )
    else:
        parts = by_runs(
            lambda a: norm(wide, plan.over(a), p, lowering), plan.axes, footprint, lowering
        )
        result = _merge(parts, p, lowering)
    return result.astype(x.dtype)


@compiled("plan", "footprint", "lowering")
def traced_norm(
    x: Array, p: Array, plan: Pool, footprint: Footprint | None, lowering: str
) -> Array:
    """It is NaN unless `p` is above 0."""
    x = as_inexact(x)
    wide = widened(x)
    p = p.astype(wide.dtype).reshape((1,) * x.ndim)
    merge = partial(_merge, p=jnp.where((p > 0) & (p < math.inf), p, 1), lowering=lowering)

    def pool(axes: Axes) -> Array:
        return merged(_magnitude(wide), plan.over(axes), merge, lowering)

    if footprint:
        finite = merge(by_runs(pool, plan.axes, footprint, lowering))
        largest = norm_of_runs(wide, Pool(plan.axes), footprint, math.inf, lowering)
    else:
        finite, largest = pool(plan.axes), norm(wide, Pool(plan.axes), math.inf, lowering)
    finite, largest = (broadcast_against(a, p, lowering) for a in (finite, largest))
    return jnp.where(p == math.inf, largest, jnp.where(p > 0, finite, np.nan)).astype(x.dtype)


def _magnitude(x: Array) -> Array:
    return jnp.where(x > 0, x, jnp.where(x < 0, -x, lax.stop_gradient(jnp.abs(x))))


def _power(x: Array, p: Any) -> Array:
    """`|x| ** p`, with gradient 0 at 0, and at inf and NaN, which would spoil a zero cotangent."""
    known = p if isinstance(p, float) else None
    if known == 1:
        return _magnitude(x)
    magnitude = lax.stop_gradient(jnp.abs(x))
    regular = (magnitude < math.inf) & ((magnitude > 0) | (known == 2))
    safe = jnp.where(regular, x, 1)
    if known == 2:
        return jnp.where(regular, safe * safe, magnitude)
    return jnp.where(
        regular, jnp.sqrt(jnp.abs(safe)) if known == 0.5 else jnp.abs(safe) ** p, magnitude
    )


def _at_three_scales(x: Array, plan: Pool, p: float, lowering: str) -> Array:
    """Window sums of the powers as they are, scaled down and scaled up; one of them is in range."""
    octave = jnp.finfo(x.dtype).maxexp / 128
    down, up, cap, tiny = (2.0 ** (bits * octave) for bits in (-80, 66, 60, -100))

    def scaled_sums(scale: float) -> Array:
        # Clipping keeps unused sums finite, and keeps XLA from taking the scale out of the power.
        powers = _power(jnp.clip(x * scale, -cap, cap), p)
        sums: Array = window_sum(powers, plan=Pool(plan.axes), lowering=lowering)
        return sums

    plain = window_sum(_power(x, p), plan=plan, lowering=lowering)
    large, small = plain == math.inf, plain < tiny
    sums = jnp.where(large, scaled_sums(down), jnp.where(small, scaled_sums(up), plain))
    unscale = jnp.where(large, 1 / down, jnp.where(small, 1 / up, jnp.ones_like(plain)))
    return _power(sums, 1 / p) * unscale


def _merge(norms: list[Array], p: Any, lowering: str) -> Array:
    """Higher powers span too many scales, so each window is divided by its own largest part."""
    if not isinstance(p, float):
        norms = [broadcast_against(part, p, lowering) for part in norms]
        p = broadcast_against(p, lax.stop_gradient(norms[0]), lowering)
    largest = functools.reduce(jnp.maximum, lax.stop_gradient(norms))
    scale = jnp.where((largest > 0) & (largest < math.inf), largest, 1)
    powers = functools.reduce(operator.add, (_power(part / scale, p) for part in norms))
    return _power(powers, 1 / p) * scale
