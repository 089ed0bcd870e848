"""Cropping, extending and overwriting arrays.

JAX's own `slice`, `pad` and broadcasting have gradients that Apple's plugins refuse under `vmap`.
These are made of window sums and broadcast additions, whose rules are ours.
"""

import functools
import operator
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import as_index, counting, taps_within
from jaxpool._jax.jit import compiled
from jaxpool._plan.axis import Axes, Axis, placed_axis
from jaxpool._plan.edges import Edges, Frame
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import Size, with_sizes
from jaxpool._primitives.broadcast import add_broadcast
from jaxpool._primitives.indexing import copy_edges
from jaxpool._primitives.pooling import window_sum


def reframe(x: Array, frames: dict[int, tuple[Size, Size]], lowering: str) -> Array:
    """Along each position, `count` elements from `start` on, with zeros outside `x`."""
    axes = (
        placed_axis(position, x.shape[position], 1, 1, 1, -start, count)
        for position, (start, count) in sorted(frames.items())
    )
    return one_tap(x, axes, lowering)


def one_tap(x: Array, axes: Iterable[Axis], lowering: str) -> Array:
    """What windows of one tap read."""
    plan = Pool(tuple(axis for axis in axes if not axis.is_identity))
    if not plan.axes:
        return x
    framed: Array = window_sum(_addable(x), plan=plan, lowering=lowering)
    return framed.astype(x.dtype)


@compiled("corner", "lowering")
def paste(x: Array, destination: Array, corner: tuple[int, ...], lowering: str) -> Array:
    """`destination` with `x`, which has its rank and type and fits, written from `corner` on."""
    origin = {
        p: start for p, start in enumerate(corner, -x.ndim) if x.shape[p] != destination.shape[p]
    }
    if not origin:
        return x
    inside = []
    for position, start in origin.items():
        place = counting(destination.shape, position) - start
        inside.append((place >= 0) & (place < as_index(x.shape[position])))
    kept = jnp.where(functools.reduce(operator.and_, inside), 0, _addable(destination))
    frames = {position: (-start, kept.shape[position]) for position, start in origin.items()}
    return add_broadcast(reframe(_addable(x), frames, lowering), kept, lowering).astype(x.dtype)


def repeat_edges(x: Array, axes: Axes, lowering: str) -> tuple[Array, Axes]:
    """`x` extended by copies of its edges, and the same windows, which now need no padding."""
    frames = {a: Frame(a.position, a.size, -a.before, a.reach, "edge") for a in axes if a.is_padded}
    if frames:
        x = copy_edges(x, plan=Edges(tuple(frames.values())), lowering=lowering)
    return x, tuple(frames[axis].holding(axis) if axis in frames else axis for axis in axes)


def at_least_zero_at_edges(maxima: Array, axes: Axes) -> Array:
    """Window maxima as they would be if the padding held zeros. A real zero wins a tie."""
    padded = [taps_within(axis, maxima.ndim) < axis.window for axis in axes if axis.is_padded]
    if not padded or maxima.dtype == bool:
        return maxima
    return jnp.where(functools.reduce(operator.or_, padded) & (maxima < 0), 0, maxima)


def broadcast_against(x: Array, other: Array, lowering: str) -> Array:
    """`x` broadcast against `other`, which has its rank, and along the axes that `vmap` adds."""
    zero = jnp.zeros((), x.dtype)
    # These zeros depend on `other`, so they are mapped whenever it is.
    return add_broadcast(x, jnp.where(other == 0, zero, zero), lowering)


def mapped_alike(source: Array, pooled: Array, axes: Axes, lowering: str) -> tuple[Array, Array]:
    """Both arrays, each broadcast along the axes that `vmap` adds to the other."""

    def corner(x: Array) -> Array:
        limits = with_sizes(x.shape, {axis.position: 1 for axis in axes})
        return lax.slice(lax.stop_gradient(x), (0,) * x.ndim, limits)

    return (
        broadcast_against(source, corner(pooled), lowering),
        broadcast_against(pooled, corner(source), lowering),
    )


def _addable(x: Array) -> Array:
    return x.astype(np.uint8) if x.dtype == bool else x
