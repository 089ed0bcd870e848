"""Convolution as products of spectra, in overlapping blocks.

Arrays here are (group, channel, batch, *block numbers, *places). Transforms run over the places of
the axes that have a window.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._backends.convolution import Forms
from jaxpool._backends.flags import Flags
from jaxpool._backends.xla.convolution.conv_general import input_gradient_by
from jaxpool._backends.xla.padding import pad
from jaxpool._backends.xla.partitioner.steps import strided_slice
from jaxpool._plan.axis import Axes
from jaxpool._plan.blocks import Blocks, unit_outputs
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import split_axes

Cut: TypeAlias = Callable[[Axes], Sequence[Blocks]]


def forward(
    x: Array, kernel: Array, plan: Convolution, flags: Flags, *, cut: Cut, shares: bool = False
) -> Array:
    """With `shares`, each result is divided by the largest in its block."""
    blocks = cut(plan.axes)
    spectra = _spectra(_overlapping(x, plan, blocks, flags), blocks)
    taps = jnp.moveaxis(
        kernel.reshape(*kernel.shape[:-1], plan.groups, -1), (-2, -3, -1), (0, 1, 2)
    )
    response = _spectra(_filled_up(taps, blocks, flags), blocks).conj()
    products = _summed(spectra[:, :, None], response[:, :, :, None], 1)
    counts = (x.shape[0], *(b.count for b in blocks))
    y = _signals(products, blocks, shares).reshape(-1, *counts, *(b.length for b in blocks))
    y = lax.slice(y, [0] * y.ndim, (len(y), *counts, *(b.step for b in blocks)))
    rank = len(blocks)
    y = y.transpose(1, *(d for n in range(rank) for d in (2 + n, 2 + rank + n)), 0)
    y = y.reshape(x.shape[0], *(b.count * b.step for b in blocks), -1)
    return _every(y, [(unit_outputs(axis), axis.stride) for axis in plan.axes], 1)


def kernel_gradient(
    x: Array, g: Array, plan: Convolution, flags: Flags, *, cut: Cut, shares: bool = False
) -> Array:
    blocks = cut(plan.axes)
    spectra = _spectra(_overlapping(x, plan, blocks, flags), blocks)
    edges = {
        axis.position: (0, b.count * b.step - unit_outputs(axis), axis.stride - 1)
        for axis, b in zip(plan.axes, blocks)
    }
    parts = {axis.position: (b.count, b.step) for axis, b in zip(plan.axes, blocks)}
    pieces = pad(g, 0, edges, flags).reshape(split_axes(g.shape, parts))
    gradients = _spectra(_filled_up(_channels_first(pieces, plan), blocks, flags), blocks).conj()
    sums = _signals(_summed(spectra[:, :, None], gradients[:, None], 3), blocks, shares)
    taps = _every(sums, [(axis.window, 1) for axis in plan.axes], 3)
    taps = jnp.moveaxis(taps, (0, 1, 2), (-2, -3, -1))
    return taps.reshape(*taps.shape[:-2], -1)


def _overlapping(x: Array, plan: Convolution, blocks: Sequence[Blocks], flags: Flags) -> Array:
    x = pad(x, 0, {a.position: (0, min(a.overrun, 0), 0) for a in plan.axes}, flags)
    # Later axes go first, so that positions from the start stay valid.
    for at, (axis, b) in reversed(list(enumerate(zip(plan.axes, blocks), 1))):
        if b.count == 1 or b.length == b.step:
            x = _stretch(x, at, -axis.before, b.count, b.length, flags)
            continue
        own = _stretch(x, at, -axis.before, b.count, b.step, flags)
        following = _stretch(x, at, b.step - axis.before, b.count, b.step, flags)
        overlap = lax.slice_in_dim(following, 0, b.length - b.step, axis=at + 1)
        x = lax.concatenate([own, overlap], at + 1)
    return _channels_first(x, plan)


def _stretch(x: Array, at: int, start: int, count: int, length: int, flags: Flags) -> Array:
    """`count` rows of `length` places from `start` on, with zeros outside the data."""
    edges = {at - x.ndim: (-start, start + count * length - x.shape[at], 0)}
    return pad(x, 0, edges, flags).reshape(split_axes(x.shape, {at - x.ndim: (count, length)}))


def _channels_first(x: Array, plan: Convolution) -> Array:
    """From (batch, block number, place, ..., channels)."""
    last = x.ndim - 1
    x = x.transpose(last, 0, *range(1, last, 2), *range(2, last, 2))
    return x.reshape(plan.groups, -1, *x.shape[1:])


def _filled_up(x: Array, blocks: Sequence[Blocks], flags: Flags) -> Array:
    places = range(-len(blocks), 0)
    return pad(x, 0, {p: (0, b.length - x.shape[p], 0) for p, b in zip(places, blocks)}, flags)


def _spectra(x: Array, blocks: Sequence[Blocks]) -> Array:
    """(group, channel, all that lies between as one axis, frequencies as one axis)."""
    lengths = _transformed(blocks)
    spectra = jnp.fft.rfftn(x.reshape(*x.shape[:2], -1, *lengths), axes=range(-len(lengths), 0))
    return spectra.reshape(*spectra.shape[:3], -1)


def _signals(spectra: Array, blocks: Sequence[Blocks], shares: bool) -> Array:
    lengths, leading = _transformed(blocks), spectra.shape[:3]
    signals = jnp.fft.irfftn(spectra.reshape(*leading, *lengths[:-1], -1), lengths)
    if shares:
        largest = signals.max(tuple(range(-len(lengths), 0)), keepdims=True)
        signals = jnp.where((signals == 0) & (largest == 0), 1, signals / largest)
    return signals.reshape(*leading, *(b.length for b in blocks))


def _transformed(blocks: Sequence[Blocks]) -> list[int]:
    return [b.length for b in blocks if b.length > 1]


def _summed(a: Array, b: Array, axis: int) -> Array:
    return (a * b).sum(axis)


def _every(x: Array, kept: Sequence[tuple[int, int]], first: int) -> Array:
    """For the axes from `first` on: of so many elements, those so far apart."""
    limits, strides = list(x.shape), [1] * x.ndim
    limits[first : first + len(kept)], strides[first : first + len(kept)] = zip(*kept)
    return strided_slice(x, [0] * x.ndim, limits, strides)


ALL = Forms(forward, input_gradient_by(forward), kernel_gradient)
