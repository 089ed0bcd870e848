"""Reducing something of every tap of large windows, in a program of fixed size."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import counting
from jaxpool._arrays.reductions import COMBINE, identity
from jaxpool._backends.method import Problem
from jaxpool._backends.xla.fusion import stored
from jaxpool._backends.xla.median import operands
from jaxpool._backends.xla.padding import framed
from jaxpool._backends.xla.reducing import reduce
from jaxpool._backends.xla.slicing import tap_slice
from jaxpool._jax.meshes import varying_alike
from jaxpool._plan.axis import output_shape
from jaxpool._plan.sizes import with_sizes
from jaxpool._plan.stages import taps_for_outputs

Sweep: TypeAlias = Callable[..., Array]
"""`sweep(reduction, term, *arrays)` reduces `term(tap_values, tap_number, *arrays)` over the taps.

The arrays have one element per window. Padding reads as 0.
"""
Sweeper: TypeAlias = Callable[[Problem, Array], Sweep]
_UNROLL = 16


def over_patches(p: Problem, x: Array) -> Sweep:
    """Over a copy of the windows."""
    patches, flags = stored(operands.patches(p, x), p.flags), p.flags

    def sweep(reduction: str, term: Callable[..., Array], *arrays: Array) -> Array:
        terms = term(patches, counting(patches.shape, -1), *(a[..., None] for a in arrays))
        return reduce(terms, [-1], reduction, flags)[..., 0]

    return sweep


def tap_by_tap(p: Problem, x: Array) -> Sweep:
    """Over shifted views of `x`, which takes no more memory than the input and the result."""
    plan, frame = p.plan, stored(framed(x, p.plan.axes, 0, p.flags), p.flags)
    sizes = with_sizes(frame.shape, {a.position: a.reach - a.span + 1 for a in plan.axes})

    def read(number: Any) -> Array:
        starts = _starts(number, [(a.position, a.window, a.dilation) for a in plan.axes], x.ndim)
        return tap_slice(lax.dynamic_slice(frame, starts, sizes), plan.axes, [0] * len(plan.axes))

    def sweep(reduction: str, term: Callable[..., Array], *arrays: Array) -> Array:
        def at(number: Any) -> Array:
            return term(read(number), number, *arrays)

        @jax.jit  # since JAX 0.11, an unrolled loop would spell its body out for each step
        def step(total: Array, number: Array) -> tuple[Array, None]:
            return COMBINE[reduction](total, at(number)), None

        result = jax.eval_shape(at, np.int32(0))
        start, _ = varying_alike([jnp.full(result.shape, identity(reduction, result.dtype)), x])
        numbers = np.int32(plan.footprint) if plan.footprint else lax.iota(np.int32, plan.taps)
        return lax.scan(step, start, numbers, unroll=_UNROLL)[0]

    return sweep


def window_by_window(p: Problem, x: Array) -> Sweep:
    """Over one window at a time, for a few large ones."""
    plan, frame = p.plan, stored(framed(x, p.plan.axes, 0, p.flags), p.flags)
    positions = [axis.position for axis in plan.axes]
    spans = with_sizes(frame.shape, {axis.position: axis.span for axis in plan.axes})
    taps, shape = tuple(map(taps_for_outputs, plan.axes)), output_shape(x.shape, plan.axes)
    one = with_sizes(shape, dict.fromkeys(positions, 1))

    def sweep(reduction: str, term: Callable[..., Array], *arrays: Array) -> Array:
        def at(window: Any) -> tuple[Array, list[Any]]:
            place = _starts(window, [(a.position, a.outputs, 1) for a in plan.axes], x.ndim)
            first = _starts(window, [(a.position, a.outputs, a.stride) for a in plan.axes], x.ndim)
            values = tap_slice(lax.dynamic_slice(frame, first, spans), taps, [0] * len(taps))
            values = operands.within_footprint(p, values, positions)
            numbers = jnp.zeros((), np.int32)
            for axis in plan.axes:
                numbers = numbers * axis.window + counting(values.shape, axis.position)
            own = (lax.dynamic_slice(jnp.broadcast_to(a, shape), place, one) for a in arrays)
            return reduce(term(values, numbers, *own), positions, reduction, p.flags), place

        def step(results: Array, window: Array) -> tuple[Array, None]:
            return lax.dynamic_update_slice(results, *at(window)), None

        start = jnp.zeros(shape, jax.eval_shape(at, np.int32(0))[0].dtype)
        windows = lax.iota(np.int32, math.prod(axis.outputs for axis in plan.axes))
        return lax.scan(step, varying_alike([start, x])[0], windows)[0]

    return sweep


def _starts(number: Any, digits: list[tuple[int, int, int]], rank: int) -> list[Any]:
    """Where a row-major `number` lies. Each digit has a position, a base and a step."""
    starts: list[Any] = [np.int32(0)] * rank
    for position, base, step in reversed(digits):
        starts[position] = lax.rem(number, np.int32(base)) * step
        number = lax.div(number, np.int32(base))
    return starts
