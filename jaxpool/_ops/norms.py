"""Lp pooling that neither overflows nor underflows where the result fits."""

import functools
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._jax import jaxprs
from jaxpool._jax.jit import OperationScope, compiled, operation_scope
from jaxpool._ops.pooling import as_inexact, extreme
from jaxpool._plan.axis import Axis, input_shape
from jaxpool._plan.plans import Pool
from jaxpool._plan.stages import some_taps, split, without_idle_taps
from jaxpool._plan.staging import NORM_TAPS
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
        result = _magnitude(wide)
        for axis in plan.axes:
            result = _scaled_by_largest(result, without_idle_taps(axis), plan.name, p, lowering)
    return result.astype(x.dtype)


def call_of(body: Any) -> OperationScope | None:
    """The scope of a program that is a `norm`. Its derivatives and mapped forms have one too."""
    scope, inputs = operation_scope(body), jaxprs.opened(body).invars
    if not (scope and scope.function == "norm" and len(inputs) == 1):
        return None
    x, axes = inputs[0].aval, scope.static["plan"].axes
    if x.ndim < -axes[0].position or input_shape(x.shape, axes) != x.shape:
        return None
    (call,) = jax.make_jaxpr(functools.partial(norm, **scope.static))(x).eqns
    return scope if str(jaxprs.opened(call.params["jaxpr"])) == str(jaxprs.opened(body)) else None


def _magnitude(x: Array) -> Array:
    return jnp.where(x > 0, x, jnp.where(x < 0, -x, lax.stop_gradient(jnp.abs(x))))


def _power(x: Array, p: float) -> Array:
    """`|x| ** p`, with gradient 0 at 0, and at inf and NaN, which would spoil a zero cotangent."""
    if p == 1:
        return _magnitude(x)
    magnitude = lax.stop_gradient(jnp.abs(x))
    regular = (magnitude < math.inf) & ((magnitude > 0) | (p == 2))
    safe = jnp.where(regular, x, 1)
    power = safe * safe if p == 2 else jnp.sqrt(jnp.abs(safe)) if p == 0.5 else jnp.abs(safe) ** p
    return jnp.where(regular, power, magnitude)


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


def _scaled_by_largest(x: Array, axis: Axis, name: str, p: float, lowering: str) -> Array:
    """Higher powers span too many scales, so each window is divided by its own largest element."""

    def taps(source: Array, along: Axis) -> list[Array]:
        plans = (Pool((some_taps(along, tap, 1),)) for tap in range(along.window))
        return [window_sum(source, plan=plan, lowering=lowering) for plan in plans]

    source, outer, rest = x, axis, None
    if axis.window > NORM_TAPS:
        inner, outer, rest = split(axis, NORM_TAPS // 2, overlap=False)
        source = _scaled_by_largest(x, inner, "", p, lowering)
    parts = taps(source, outer) + (taps(x, rest) if rest else [])
    largest = extreme(lax.stop_gradient(x), Pool((axis,), "max", name), lowering)
    scale = jnp.where((largest > 0) & (largest < math.inf), largest, 1)
    powers = functools.reduce(operator.add, (_power(part / scale, p) for part in parts))
    return _power(powers, 1 / p) * scale
