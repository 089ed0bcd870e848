"""Pads, slices and scatters in forms that XLA partitions rightly."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._arrays.coverage import as_index, counting
from jaxpool._backends.flags import Flags
from jaxpool._backends.xla import partitioner
from jaxpool._plan.axis import Axis
from jaxpool._plan.sizes import Size, ceil_div, is_static, larger, surely_at_least, with_sizes
from jaxpool._plan.stages import reversed_axis
from jaxpool._plan.target import Devices

Margins: TypeAlias = dict[int, tuple[Size, Size, int]]
"""By position, what to add before, after and between the elements. A negative edge crops."""


def strided_slice(
    x: Array, starts: Sequence[Size], limits: Sequence[Size], strides: Sequence[int]
) -> Array:
    """`lax.slice`, with no stride where it takes one element: XLA would mis-partition that."""
    single = [
        is_static(start, limit) and limit - start <= stride
        for start, limit, stride in zip(starts, limits, strides)
    ]
    return lax.slice(
        x,
        starts,
        [min(start + 1, end) if one else end for start, end, one in zip(starts, limits, single)],
        [1 if one else stride for stride, one in zip(strides, single)],
    )


def pad(x: Array, fill: Any, edges: Margins, flags: Flags) -> Array:
    """`lax.pad`. Data that could be dropped is first padded at its end, so that it is long."""

    def padded(x: Array, edges: Margins) -> Array:
        return lax.pad(reserved_for(fill, x, flags), fill, with_sizes(((0, 0, 0),) * x.ndim, edges))

    short = {p: e for p, e in edges.items() if _may_be_dropped(x.shape[p], *e[:2], flags.devices)}
    if not short:
        return padded(x, edges)
    room = {p: larger(larger(before, after), 0) for p, (before, after, _) in short.items()}
    x = _hidden(padded(x, {p: (0, count, 0) for p, count in room.items()}), flags)
    x = padded(x, edges | {p: (before, 0, 0) for p, (before, *_) in short.items()})
    sizes = {p: x.shape[p] - room[p] + after for p, (_, after, _) in short.items()}
    return lax.slice(x, (0,) * x.ndim, with_sizes(x.shape, sizes))


def _may_be_dropped(size: Size, before: Size, after: Size, devices: Devices) -> bool:
    if not (partitioner.DROPS_SHORT_RUNS and devices.may_be_several) or size == 1 or before == 0:
        return False
    if devices.any_mesh or not is_static(size, before, after):
        return not surely_at_least(size, before + after)
    shards = (ceil_div(before + size + after, count) for count in devices.shard_counts)
    return any(size < shard < before % shard + size for shard in shards)


def reserved_for(fill: Any, x: Array, flags: Flags) -> Array:
    """`x`, as an array that nothing pads with another value. `fill` is 0 or its type's extreme."""
    if not (partitioner.CONFUSES_FILLS and flags.devices.may_be_several) or fill == 0:
        return x
    return (lax.max if fill < 0 else lax.min)(x, _hidden(fill, flags))


def _hidden(x: Any, flags: Flags) -> Any:
    """`x`, kept from XLA's simplifier, which on a CPU runs only after the partitioner."""
    return x if flags.low_rank or (flags.on_cpu and flags.barriers) else lax.optimization_barrier(x)


def spaced_in_blocks(
    x: Array, axis: int, between: int, devices: Devices, padded: Callable[[Array, Margins], Array]
) -> Array:
    """Interior padding, as a block for each element."""
    size, pitch = x.shape[axis], between + 1
    blocks = devices.shardable(size)
    edges: Margins = {axis: (0, blocks - size, 0), axis + 1: (0, between, 0)}
    apart = padded(jnp.expand_dims(x, axis + 1), edges)
    whole = apart.reshape(with_sizes(x.shape, {axis: blocks * pitch}))
    return lax.slice_in_dim(whole, 0, larger(size * pitch - between, 0), axis=axis)


def without_filler(indices: Array, devices: Devices) -> Array:
    """A scatter's indices, which are -1 in whatever fills up an uneven shard of the last axis."""
    if not (partitioner.SCATTERS_FILLER and devices.may_be_several):
        return indices
    return jnp.where(counting(indices.shape, -1) < as_index(indices.shape[-1]), indices, -1)


def has_near_halos(devices: Devices, axis: Axis, spacing: int = 1) -> bool:
    """Whether no window passes a neighbour, over an input with elements `spacing` apart."""
    if not axis.is_static:
        return not devices.may_be_several
    if devices.any_mesh:
        aligned = axis.stride == spacing == 1 and axis.outputs == axis.size
        return aligned and max(axis.before, axis.overrun) <= 1
    return not any(_passes_neighbour(axis, shards, spacing) for shards in devices.shard_counts)


def _passes_neighbour(axis: Axis, shards: int, spacing: int) -> bool:
    held, windows = ceil_div(axis.size, shards), ceil_div(axis.outputs, shards)
    for shard in range(shards):
        start = shard * windows * axis.stride - axis.before
        first = ceil_div(start, spacing)
        end = ceil_div(start + (windows - 1) * axis.stride + axis.span, spacing)
        if max(shard * held - first, end - (shard + 1) * held) > held:
            return True
    return False


def spreads_far(axis: Axis, devices: Devices) -> bool:
    """Whether an input gradient has far halos if XLA is left to space out the outputs."""
    back = reversed_axis(axis)
    before, after = padding_of_spaced(back)
    outputs = back.size + before + after - back.span + 1
    asked = replace(back, size=axis.outputs, before=before, outputs=outputs)
    return axis.stride > 1 and axis.outputs > 1 and not has_near_halos(devices, asked, axis.stride)


def padding_of_spaced(axis: Axis) -> tuple[int, int]:
    """The padding of a `reversed_axis`, without its crops."""
    before = max(axis.before, 0)
    # A crop may be so deep that the rest is shorter than the kernel.
    after = max(axis.after, 0, axis.span - axis.size - before)
    # XLA takes two unpadded taps over spaced outputs for groups, and can abort on them.
    return before, 1 if (axis.window, before, after) == (2, 0, 0) else after
