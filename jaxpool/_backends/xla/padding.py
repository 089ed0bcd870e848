"""Padding and cropping, in the forms that every back end gets right."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._backends.flags import Flags
from jaxpool._backends.xla.fusion import stored
from jaxpool._backends.xla.partitioner import steps
from jaxpool._backends.xla.partitioner.steps import Margins
from jaxpool._plan.axis import Axes, Axis
from jaxpool._plan.sizes import around, is_static, with_sizes
from jaxpool._plan.stages import without_unused_steps


def pad(x: Array, fill: Any, edges: Margins, flags: Flags) -> Array:
    # XLA takes a single element with interior padding for a broadcast.
    edges = {p: (*edge[:2], 0) if x.shape[p] == 1 else edge for p, edge in edges.items()}
    edges = {position: edge for position, edge in edges.items() if edge != (0, 0, 0)}
    if not edges:
        return x
    fill = np.asarray(fill, x.dtype)

    def again(x: Array, edges: Margins) -> Array:
        return pad(x, fill, edges, flags)

    if flags.devices.may_be_several and any(between for *_, between in edges.values()):
        for position, (*_, between) in edges.items():
            if between:
                x = steps.spaced_in_blocks(x, position % x.ndim, between, flags.devices, again)
        return again(x, {p: (*edge[:2], 0) for p, edge in edges.items()})
    if not is_static(*(n for p, edge in edges.items() for n in (x.shape[p], *edge))):
        return steps.pad(x, fill, edges, flags)
    # Interior padding goes first, so that cropping is a plain slice.
    if any(between and (before or after) for before, after, between in edges.values()):
        x = again(x, {p: (0, 0, between) for p, (_, _, between) in edges.items()})
        return again(x, {p: (*edge[:2], 0) for p, edge in edges.items()})

    # Slice first: negative padding meets open XLA bugs, and Apple's plugins do not check it.
    for position, (before, after, _) in edges.items():
        size = x.shape[position]
        start, stop = max(-before, 0), size + min(after, 0)
        if start >= stop:
            x = jnp.full(with_sizes(x.shape, {position: size + before + after}), fill)
            return again(x, {p: e for p, e in edges.items() if p != position})
        if (start, stop) != (0, size):
            x = lax.slice_in_dim(x, start, stop, axis=position % x.ndim)
            kept = (max(before, 0), max(after, 0), 0)
            return again(x, {**edges, position: kept})

    if x.ndim <= 4 or not flags.low_rank or not is_static(*x.shape):
        return steps.pad(x, fill, edges, flags)
    for position, edge in edges.items():
        padded = steps.pad(x.reshape(around(x.shape, position)), fill, {1: edge}, flags)
        x = padded.reshape(with_sizes(x.shape, {position: padded.shape[1]}))
    return x


def spaced(x: Array, axes: Axes, flags: Flags) -> Array:
    """Outputs moved a stride apart, with zeros between them."""
    return pad(x, 0, {axis.position: (0, 0, axis.stride - 1) for axis in axes}, flags)


def framed(x: Array, axes: Axes, fill: Any, flags: Flags) -> Array:
    """`x` padded and cropped so that the first window starts at 0 and every tap exists."""
    edges = {}
    for axis in axes:
        # A symbolic axis gets whole strides, which makes the bounds of its slices provable.
        after = max(axis.overrun, 0) if axis.is_static else axis.overrun + axis.stride - 1
        edges[axis.position] = (axis.before, after, 0)
    padded = pad(x, fill, edges, flags)
    return stored(padded, flags) if any(axis.is_padded for axis in axes) else padded


def with_plain_padding(
    x: Array, axes: Axes, fill: Any, flags: Flags, accepts: Callable[[Axis], bool] = lambda _: True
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
    x = pad(x, fill, edges, flags)
    if any(axis.before or axis.after for axis in remaining):
        x = steps.reserved_for(fill, x, flags)
    return x, tuple(remaining)
