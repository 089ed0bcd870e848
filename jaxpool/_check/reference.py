"""What the operations should give, in float64 NumPy. It shares no code with the rest of jaxpool.

Every output element reads a list of input elements, its taps. An operation is a table of those,
and its derivative is a slope for each.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Windows = Mapping[int, Array]
"""By axis, a table of the position that each output's taps read. -1 is padding."""


class Slopes(NamedTuple):
    """An output's derivative by one argument. Both have the output's shape and an axis of taps."""

    taps: Array
    slopes: Array


class Output(NamedTuple):
    """`derivatives` has an entry per argument. Indices have none."""

    value: Array
    derivatives: Sequence[Slopes] = ()

    def pushed_forward(self, tangents: Sequence[Array]) -> Any:
        pairs = zip(self.derivatives, tangents, strict=True)
        return sum((slopes * _read(tangent, taps)).sum(-1) for (taps, slopes), tangent in pairs)

    def pulled_back(self, cotangent: Array, argument: int, shape: tuple[int, ...]) -> Array:
        taps, slopes = self.derivatives[argument]
        shares = slopes * cotangent[..., None]
        return np.bincount(taps[taps >= 0], shares[taps >= 0], math.prod(shape)).reshape(shape)


def sliding(
    size: int, window: int, stride: int = 1, padding: tuple[int, int] = (0, 0), dilation: int = 1
) -> Array:
    starts = np.arange(-padding[0], size + padding[1] - (window - 1) * dilation, stride)
    positions = starts[:, None] + np.arange(window) * dilation
    return np.where((positions >= 0) & (positions < size), positions, -1)


def reflecting(size: int, window: int, stride: int, padding: int) -> Array:
    sources = np.pad(np.arange(size), padding, "reflect")
    return sources[sliding(len(sources), window, stride)]


def spreading(size: int, window: int, stride: int) -> Array:
    """A transposed convolution's: tap `k` carries input `i` to output `i * stride + k`."""
    table = np.full(((size - 1) * stride + window, window), -1)
    for i, k in np.ndindex(size, window):
        table[i * stride + k, k] = i
    return table


def bins(size: int, count: int) -> Array:
    table = np.full((count, size), -1)
    for i in range(count):
        covered = range(math.floor(i * size / count), math.ceil((i + 1) * size / count))
        table[i, : len(covered)] = covered
    return table


def maximum(x: Array, windows: Windows) -> Output:
    return _copied(x, _winners(x, windows))


def minimum_with_indices(x: Array, windows: Windows) -> list[Output]:
    winners = _winners(-x, windows)
    position = np.unravel_index(winners, x.shape)
    indices = np.ravel_multi_index([position[a] for a in windows], [x.shape[a] for a in windows])
    return [_copied(x, winners), Output(np.asarray(indices))]


def unpooled_maximum(x: Array, windows: Windows) -> Output:
    """`x` where it wins a window, and zero elsewhere."""
    own = np.arange(x.size).reshape(x.shape)
    return _copied(x, np.where(np.isin(own, _winners(x, windows)), own, -1))


def median(x: Array, windows: Windows) -> Output:
    """The mean of the two middle values, each from the first tap that holds it."""
    taps = _taps(x.shape, windows)
    read, count = _read(x, taps, np.inf), (taps >= 0).sum(-1, keepdims=True)
    middles = np.take_along_axis(np.sort(read), np.concatenate([count - 1, count], -1) // 2, -1)
    firsts = (read[..., None, :] == middles[..., None]).argmax(-1)
    return _weighted(x, np.take_along_axis(taps, firsts, -1), np.full(middles.shape, 0.5))


def patches_and_their_sum(x: Array, windows: Windows) -> list[Output]:
    """Every window, with its axes of taps, and those taps added back where they came from."""
    taps = _taps(x.shape, windows)
    patches = taps.reshape(*taps.shape[:-1], *(table.shape[1] for table in windows.values()))
    copies = np.bincount(taps[taps >= 0], minlength=x.size).reshape(*x.shape, 1)
    return [_copied(x, patches), _weighted(x, _taps(x.shape, {}), copies)]


def filtered(x: Array, windows: Windows, rows: Array, columns: Array) -> Output:
    """NHWC images, each tap weighted by the entries of `rows` and `columns` for its two places."""
    taps = _taps(x.shape, windows)
    rows, columns = (np.broadcast_to(w, windows[n].shape) for n, w in ((1, rows), (2, columns)))
    weights = np.einsum("is,jt->ijst", rows, columns).reshape(*taps.shape[1:3], 1, -1)
    return _weighted(x, taps, np.broadcast_to(weights, taps.shape))


def box(x: Array, corners: Sequence[float], counts: tuple[int, int]) -> Output:
    """The bins of one box within NHWC images, each the mean of 2 by 2 bilinear samples."""
    windows, weights = {}, []
    for axis, count, start, end in zip((1, 2), counts, corners[1::-1], corners[:1:-1]):
        centres = np.arange(x.shape[axis]) + 0.5
        samples = np.linspace(start, end, 4 * count + 1)[1::2].reshape(count, 2, 1)
        windows[axis] = np.tile(np.arange(x.shape[axis]), (count, 1))
        weights.append(np.maximum(1 - np.abs(samples - centres), 0).mean(1))
    return filtered(x, windows, *weights)


def bilinear(x: Array, rows: Array, columns: Array) -> Output:
    """NHWC images at these places within them."""
    places = {1: rows, 2: columns}
    windows = {n: np.tile(np.arange(x.shape[n]), (len(places[n]), 1)) for n in places}
    return filtered(
        x, windows, *(np.maximum(1 - np.abs(windows[n] - places[n][:, None]), 0) for n in places)
    )


def variance(x: Array, windows: Windows) -> Output:
    """The windows have no padding."""
    taps = _taps(x.shape, windows)
    deviations = _read(x, taps) - _read(x, taps).mean(-1, keepdims=True)
    return Output((deviations**2).mean(-1), [Slopes(taps, 2 * deviations / taps.shape[-1])])


def total(x: Array, windows: Windows) -> Output:
    taps = _taps(x.shape, windows)
    return _weighted(x, taps, np.ones(taps.shape))


def average(x: Array, windows: Windows) -> Output:
    taps = _taps(x.shape, windows)
    return _weighted(x, taps, (taps >= 0) / (taps >= 0).sum(-1, keepdims=True))


def norm(x: Array, windows: Windows, p: float) -> Output:
    taps = _taps(x.shape, windows)
    read = _read(x, taps)
    y = (np.abs(read) ** p).sum(-1) ** (1 / p)
    slopes = np.sign(read) * (np.abs(read) / np.where(y > 0, y, 1)[..., None]) ** (p - 1)
    return Output(y, [Slopes(taps, slopes)])


def convolution(
    x: Array, kernel: Array, bias: Array | None, windows: Windows, outputs_first: bool = False
) -> Output:
    """Channels are last. The kernel is HWIO, or OHWI, and its I axis tells how many groups."""
    places: Array = np.arange(kernel.size).reshape(kernel.shape)
    places = places if outputs_first else np.moveaxis(places, -1, 0)
    outputs, group_width = places.shape[0], places.shape[-1]
    group = np.arange(outputs) * (x.shape[-1] // group_width) // outputs
    channels = group[:, None] * group_width + np.arange(group_width)
    x_taps = _taps(x.shape, {**windows, x.ndim - 1: channels})
    kernel_taps = np.broadcast_to(places.reshape(outputs, -1), x_taps.shape)
    pixels, weights = _read(x, x_taps), _read(kernel, kernel_taps)
    y = (pixels * weights).sum(-1)
    derivatives = [Slopes(x_taps, weights), Slopes(kernel_taps, pixels)]
    if bias is None:
        return Output(y, derivatives)
    added = _copied(bias, np.broadcast_to(np.arange(outputs), y.shape))
    return Output(y + added.value, [*derivatives, *added.derivatives])


def gelu(output: Output) -> Output:
    x = output.value
    below = (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
    slope = (below + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi))[..., None]
    return Output(x * below, [Slopes(taps, slope * slopes) for taps, slopes in output.derivatives])


def as_float16(x: Array) -> Array:
    return x.astype(np.float16).astype(np.float64)


def float16_error(x: Array) -> Output:
    """Its derivative is zero, since gradients pass straight through rounding."""
    taps = np.arange(x.size)[:, None]
    return Output((as_float16(x) - x).ravel(), [Slopes(taps, np.zeros(taps.shape))])


def _taps(shape: tuple[int, ...], windows: Windows) -> Array:
    """For each output, the flat indices that it reads, in row-major order."""
    rank = len(shape)
    flat, real = np.array(0), np.array(True)
    for axis, size in enumerate(shape):
        table = windows.get(axis, np.arange(size)[:, None])
        table = np.expand_dims(table, [a for a in range(2 * rank) if a % rank != axis])
        flat, real = flat * size + table, real & (table >= 0)
    return np.where(real, flat, -1).reshape(*flat.shape[:rank], -1)


def _read(x: Array, taps: Array, padding: float = 0) -> Array:
    return np.where(taps >= 0, x.ravel()[taps], padding)


def _winners(x: Array, windows: Windows) -> Array:
    taps = _taps(x.shape, windows)
    first_largest = _read(x, taps, -np.inf).argmax(-1, keepdims=True)
    return np.take_along_axis(taps, first_largest, -1)[..., 0]


def _copied(x: Array, sources: Array) -> Output:
    return _weighted(x, sources[..., None], np.ones((*sources.shape, 1)))


def _weighted(x: Array, taps: Array, weights: Array) -> Output:
    return Output((_read(x, taps) * weights).sum(-1), [Slopes(taps, weights)])
