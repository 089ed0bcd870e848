"""Convolution with a long kernel as products of spectra, in overlapping blocks.

A transform spreads NaN, infinity and the rounding errors of large values over its whole block. The
same transform of the operands' magnitudes shows whether each result stands out from those errors.

Arrays here are (group, channel, batch, *block numbers, *places). Transforms run over the places of
the axes that have a window.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._arrays.padding import pad
from jaxpool._arrays.slicing import strided_slice
from jaxpool._arrays.style import Style
from jaxpool._lowerings.convolution.xla import input_gradient_by
from jaxpool._plan.axis import Axes
from jaxpool._plan.blocks import Blocks, unit_outputs
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import split_axes

Cut: TypeAlias = Callable[[Axes], Sequence[Blocks]]
_WHOLE_SCALE = 2.0**12
"""Direct sums add such fractions as 1/16 as exactly as whole numbers."""


def forward(
    x: Array, kernel: Array, plan: Convolution, style: Style, *, cut: Cut, shares: bool = False
) -> Array:
    """With `shares`, each result is divided by the largest in its block."""
    blocks = cut(plan.axes)
    spectra = _spectra(_overlapping(x, plan, blocks, style), blocks)
    taps = jnp.moveaxis(
        kernel.reshape(*kernel.shape[:-1], plan.groups, -1), (-2, -3, -1), (0, 1, 2)
    )
    response = _spectra(_filled_up(taps, blocks, style), blocks).conj()
    products = _summed(spectra[:, :, None], response[:, :, :, None], 1)
    counts = (x.shape[0], *(b.count for b in blocks))
    y = _signals(products, blocks, shares).reshape(-1, *counts, *(b.length for b in blocks))
    y = lax.slice(y, [0] * y.ndim, (len(y), *counts, *(b.step for b in blocks)))
    rank = len(blocks)
    y = y.transpose(1, *(d for n in range(rank) for d in (2 + n, 2 + rank + n)), 0)
    y = y.reshape(x.shape[0], *(b.count * b.step for b in blocks), -1)
    return _every(y, [(unit_outputs(axis), axis.stride) for axis in plan.axes], 1)


def input_gradient(g: Array, kernel: Array, plan: Convolution, style: Style, **how: Any) -> Array:
    return input_gradient_by(partial(forward, **how), g, kernel, plan, style)


def kernel_gradient(
    x: Array, g: Array, plan: Convolution, style: Style, *, cut: Cut, shares: bool = False
) -> Array:
    blocks = cut(plan.axes)
    spectra = _spectra(_overlapping(x, plan, blocks, style), blocks)
    edges = {
        axis.position: (0, b.count * b.step - unit_outputs(axis), axis.stride - 1)
        for axis, b in zip(plan.axes, blocks)
    }
    parts = {axis.position: (b.count, b.step) for axis, b in zip(plan.axes, blocks)}
    pieces = pad(g, 0, edges, style).reshape(split_axes(g.shape, parts))
    gradients = _spectra(_filled_up(_channels_first(pieces, plan), blocks, style), blocks).conj()
    sums = _signals(_summed(spectra[:, :, None], gradients[:, None], 3), blocks, shares)
    taps = _every(sums, [(axis.window, 1) for axis in plan.axes], 3)
    taps = jnp.moveaxis(taps, (0, 1, 2), (-2, -3, -1))
    return taps.reshape(*taps.shape[:-2], -1)


def are_whole(x: Array) -> Array:
    scaled = widened(x) * _WHOLE_SCALE
    return (scaled == jnp.round(scaled)).all()


def keeps_its_norm(result: Array, a: Array, b: Array, terms: float, least_gain: float) -> Array:
    """Whether `result`, whose elements each add up `terms` products, has not cancelled far."""
    power, a_power, b_power = (jnp.square(widened(x)).mean() for x in (result, a, b))
    return power >= least_gain**2 * terms * a_power * b_power


def _overlapping(x: Array, plan: Convolution, blocks: Sequence[Blocks], style: Style) -> Array:
    x = pad(x, 0, {a.position: (0, min(a.overrun, 0), 0) for a in plan.axes}, style)
    # Later axes go first, so that positions from the start stay valid.
    for at, (axis, b) in reversed(list(enumerate(zip(plan.axes, blocks), 1))):
        if b.count == 1 or b.length == b.step:
            x = _stretch(x, at, -axis.before, b.count, b.length, style)
            continue
        own = _stretch(x, at, -axis.before, b.count, b.step, style)
        following = _stretch(x, at, b.step - axis.before, b.count, b.step, style)
        overlap = lax.slice_in_dim(following, 0, b.length - b.step, axis=at + 1)
        x = lax.concatenate([own, overlap], at + 1)
    return _channels_first(x, plan)


def _stretch(x: Array, at: int, start: int, count: int, length: int, style: Style) -> Array:
    """`count` rows of `length` places from `start` on, with zeros outside the data."""
    edges = {at - x.ndim: (-start, start + count * length - x.shape[at], 0)}
    return pad(x, 0, edges, style).reshape(split_axes(x.shape, {at - x.ndim: (count, length)}))


def _channels_first(x: Array, plan: Convolution) -> Array:
    """From (batch, block number, place, ..., channels)."""
    last = x.ndim - 1
    x = x.transpose(last, 0, *range(1, last, 2), *range(2, last, 2))
    return x.reshape(plan.groups, -1, *x.shape[1:])


def _filled_up(x: Array, blocks: Sequence[Blocks], style: Style) -> Array:
    places = range(-len(blocks), 0)
    return pad(x, 0, {p: (0, b.length - x.shape[p], 0) for p, b in zip(places, blocks)}, style)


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
