"""Padding and cropping, in the forms that every back end gets right."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.fusion import stored
from jaxpool._arrays.style import Style
from jaxpool._jax.compiler import CONFUSES_FILLS, DROPS_SHORT_RUNS
from jaxpool._plan.axis import Axes, Axis
from jaxpool._plan.sizes import Size, around, is_static, larger, with_sizes
from jaxpool._plan.stages import without_unused_steps


def pad(x: Array, fill: Any, edges: dict[int, tuple[Size, Size, int]], style: Style) -> Array:
    """Pad by (before, after, between) at the given positions; negative edges crop."""
    # XLA takes a single element with interior padding for a broadcast.
    edges = {p: (*edge[:2], 0) if x.shape[p] == 1 else edge for p, edge in edges.items()}
    edges = {position: edge for position, edge in edges.items() if edge != (0, 0, 0)}
    if not edges:
        return x
    fill = np.asarray(fill, x.dtype)
    if style.devices.may_be_several and any(between for *_, between in edges.values()):
        for position, (*_, between) in edges.items():
            x = _in_blocks(x, fill, position % x.ndim, between, style) if between else x
        return pad(x, fill, {p: (*edge[:2], 0) for p, edge in edges.items()}, style)
    if not is_static(*(n for p, edge in edges.items() for n in (x.shape[p], *edge))):
        return _pad(x, fill, edges, style)
    # Interior padding goes first, so that cropping is a plain slice.
    if any(between and (before or after) for before, after, between in edges.values()):
        x = pad(x, fill, {p: (0, 0, between) for p, (_, _, between) in edges.items()}, style)
        return pad(x, fill, {p: (*edge[:2], 0) for p, edge in edges.items()}, style)

    # Slice first: negative padding meets open XLA bugs, and Apple's plugins do not check it.
    for position, (before, after, _) in edges.items():
        size = x.shape[position]
        start, stop = max(-before, 0), size + min(after, 0)
        if start >= stop:
            x = jnp.full(with_sizes(x.shape, {position: size + before + after}), fill)
            return pad(x, fill, {p: e for p, e in edges.items() if p != position}, style)
        if (start, stop) != (0, size):
            x = lax.slice_in_dim(x, start, stop, axis=position % x.ndim)
            kept = (max(before, 0), max(after, 0), 0)
            return pad(x, fill, {**edges, position: kept}, style)

    if x.ndim <= 4 or not style.low_rank or not is_static(*x.shape):
        return _pad(x, fill, edges, style)
    for position, edge in edges.items():
        padded = _pad(x.reshape(around(x.shape, position)), fill, {1: edge}, style)
        x = padded.reshape(with_sizes(x.shape, {position: padded.shape[1]}))
    return x


def _pad(x: Array, fill: Any, edges: dict[int, tuple[Size, Size, int]], style: Style) -> Array:
    """XLA can drop data that is shorter than a shard, so such data is first padded at its end."""

    def padded(x: Array, edges: dict[int, tuple[Size, Size, int]]) -> Array:
        config = with_sizes(((0, 0, 0),) * x.ndim, edges)
        return lax.pad(_reserved_for(fill, x, style), fill, config)

    cuts = style.devices.may_cut_a_short_run
    short = {p: e for p, e in edges.items() if DROPS_SHORT_RUNS and cuts(x.shape[p], *e[:2])}
    if not short:
        return padded(x, edges)
    room = {p: larger(larger(before, after), 0) for p, (before, after, _) in short.items()}
    x = _hidden(padded(x, {p: (0, count, 0) for p, count in room.items()}), style)
    x = padded(x, edges | {p: (before, 0, 0) for p, (before, *_) in short.items()})
    sizes = {p: x.shape[p] - room[p] + after for p, (_, after, _) in short.items()}
    return lax.slice(x, (0,) * x.ndim, with_sizes(x.shape, sizes))


def _hidden(x: Any, style: Style) -> Any:
    """`x`, kept from XLA's simplifier, which on a CPU runs only after the partitioner."""
    return x if style.low_rank or (style.on_cpu and style.barriers) else lax.optimization_barrier(x)


def _in_blocks(x: Array, fill: Any, axis: int, between: int, style: Style) -> Array:
    """Interior padding as a block for each element. XLA mis-partitions its own form."""
    size, pitch = x.shape[axis], between + 1
    blocks = style.devices.shardable(size)
    edges = {axis: (0, blocks - size, 0), axis + 1: (0, between, 0)}
    apart = pad(jnp.expand_dims(x, axis + 1), fill, edges, style)
    whole = apart.reshape(with_sizes(x.shape, {axis: blocks * pitch}))
    return lax.slice_in_dim(whole, 0, larger(size * pitch - between, 0), axis=axis)


def _reserved_for(fill: Any, x: Array, style: Style) -> Array:
    """`x`, as an array that nothing pads with another value. `fill` is 0 or its type's extreme."""
    if not style.devices.may_be_several or fill == 0 or not CONFUSES_FILLS:
        return x
    extreme = _hidden(fill, style)
    return lax.max(x, extreme) if fill < 0 else lax.min(x, extreme)


def spaced(x: Array, axes: Axes, style: Style) -> Array:
    """Outputs moved a stride apart, with zeros between them."""
    return pad(x, 0, {axis.position: (0, 0, axis.stride - 1) for axis in axes}, style)


def framed(x: Array, axes: Axes, fill: Any, style: Style) -> Array:
    """`x` padded and cropped so that the first window starts at 0 and every tap exists."""
    edges = {}
    for axis in axes:
        # A symbolic axis gets whole strides, which makes the bounds of its slices provable.
        after = max(axis.overrun, 0) if axis.is_static else axis.overrun + axis.stride - 1
        edges[axis.position] = (axis.before, after, 0)
    padded = pad(x, fill, edges, style)
    return stored(padded, style) if any(axis.is_padded for axis in axes) else padded


def with_plain_padding(
    x: Array, axes: Axes, fill: Any, style: Style, accepts: Callable[[Axis], bool] = lambda _: True
) -> tuple[Array, Axes]:
    """Apply to `x` the padding that XLA's windowed operations should not be given.

    That is cropping, symbolic padding, and the padding of axes that `accepts` turns down.
    """
    edges = {}
    remaining = []
    for axis in map(without_unused_steps, axes):
        kept = (0, 0)
        applied = (axis.before, axis.after)
        if not axis.is_static:
            applied = (axis.before, axis.overrun + axis.stride - 1)
        elif accepts(axis) and axis.size + min(axis.before, 0) + min(axis.after, 0) > 0:
            kept = (max(axis.before, 0), max(axis.after, 0))
            applied = (min(axis.before, 0), min(axis.after, 0))
        edges[axis.position] = (*applied, 0)
        size = axis.size + sum(applied)
        remaining.append(replace(axis, size=size, before=kept[0], after=kept[1]))
    x = pad(x, fill, edges, style)
    if any(axis.before or axis.after for axis in remaining):
        x = _reserved_for(fill, x, style)
    return x, tuple(remaining)
