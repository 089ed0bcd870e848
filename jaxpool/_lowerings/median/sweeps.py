"""Reducing something of every tap of large windows, in a program of fixed size."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import counting
from jaxpool._arrays.fusion import stored
from jaxpool._arrays.padding import framed
from jaxpool._arrays.reducing import COMBINE, identity, reduce
from jaxpool._arrays.slicing import tap_slice
from jaxpool._arrays.style import Style
from jaxpool._jax.meshes import varying_alike
from jaxpool._plan.axis import output_shape
from jaxpool._plan.median import Median
from jaxpool._plan.sizes import with_sizes
from jaxpool._plan.stages import taps_for_outputs

Sweep: TypeAlias = Callable[..., Array]
"""`sweep(reduction, term, *arrays)` reduces `term(tap_values, tap_number, *arrays)` over the taps.

The arrays have one element per window. Padding reads as 0.
"""


def over_patches(patches: Array, style: Style) -> Sweep:
    """Over a copy of the windows, with their taps along the last axis."""
    patches = stored(patches, style)

    def sweep(reduction: str, term: Callable[..., Array], *arrays: Array) -> Array:
        terms = term(patches, counting(patches.shape, -1), *(a[..., None] for a in arrays))
        return reduce(terms, [-1], reduction, style)[..., 0]

    return sweep


def in_a_loop(x: Array, plan: Median, style: Style, unroll: int) -> Sweep:
    """Over shifted views of `x`, which takes no more memory than the input and the result."""
    frame = stored(framed(x, plan.axes, 0, style), style)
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
        return lax.scan(step, start, lax.iota(np.int32, plan.taps), unroll=unroll)[0]

    return sweep


def window_by_window(x: Array, plan: Median, style: Style) -> Sweep:
    """Over one window at a time, for a few large ones."""
    frame = stored(framed(x, plan.axes, 0, style), style)
    positions = [axis.position for axis in plan.axes]
    spans = with_sizes(frame.shape, {axis.position: axis.span for axis in plan.axes})
    taps, shape = tuple(map(taps_for_outputs, plan.axes)), output_shape(x.shape, plan.axes)
    one = with_sizes(shape, dict.fromkeys(positions, 1))

    def sweep(reduction: str, term: Callable[..., Array], *arrays: Array) -> Array:
        def at(window: Any) -> tuple[Array, list[Any]]:
            place = _starts(window, [(a.position, a.outputs, 1) for a in plan.axes], x.ndim)
            first = _starts(window, [(a.position, a.outputs, a.stride) for a in plan.axes], x.ndim)
            values = tap_slice(lax.dynamic_slice(frame, first, spans), taps, [0] * len(taps))
            numbers = jnp.zeros((), np.int32)
            for axis in plan.axes:
                numbers = numbers * axis.window + counting(values.shape, axis.position)
            own = (lax.dynamic_slice(jnp.broadcast_to(a, shape), place, one) for a in arrays)
            return reduce(term(values, numbers, *own), positions, reduction, style), place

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
