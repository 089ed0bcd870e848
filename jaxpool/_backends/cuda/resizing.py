"""Resizing by CUDA kernels: the last two axes at once in tiles, and others one at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpool._arrays.resize_tables import Table
from jaxpool._backends.cuda import launcher
from jaxpool._backends.cuda.sliding import PRESENT, THREADS, declarations
from jaxpool._backends.method import Method, Need, Problem
from jaxpool._backends.xla.resizing import HAS_TABLES, tables
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import INDEX_LIMIT, around, ceil_div, with_sizes

_NUMBERS = 8
"""That a thread makes along one axis."""
_MOST_TAPS = 128
_LANES, _SHARE, _RESIDENT = 4, 4, 4
_DEPTH, _FEWEST_CHANNELS = 64, 16
_GROWN_ROWS, _GROWN_COLUMNS = 64, 128
_SHRUNK_ROWS, _READ_COLUMNS, _READ_BANDS = 4, 512, 4
"""A tile that shrinks reads this much of a row, so that it shares little with its neighbours."""
_SHARED_NUMBERS = range(512, 10_000)
"""Between a tile's passes. With fewer, most of a block's threads would be idle."""


class Bands(NamedTuple):
    """Each output weighs the inputs from its first on. The firsts never decrease."""

    size: int
    firsts: Any
    weights: Any

    @classmethod
    def of(cls, t: Table) -> "Bands":
        firsts = np.full(t.outputs, t.size, np.int32)
        np.minimum.at(firsts, t.rows, t.sources)
        firsts = np.minimum.accumulate(firsts[::-1])[::-1]
        window = int((t.sources - firsts[t.rows]).max()) + 1
        firsts = np.minimum(firsts, np.int32(t.size - window))
        weights = np.zeros((t.outputs, window), np.float32)
        weights[t.rows, t.sources - firsts[t.rows]] = t.weights
        return cls(t.size, firsts, weights)

    @property
    def outputs(self) -> int:
        return len(self.firsts)

    @property
    def window(self) -> int:
        return len(self.weights[0])

    @property
    def grows(self) -> bool:
        return self.outputs > self.size

    def declared(self) -> str:
        return f"Axis<{self.size}, {self.window}, 1, 1, 0, {self.outputs}>"

    def quads(self) -> Any:
        """As bands.cuh reads them."""
        words = np.column_stack([self.firsts, self.weights.view(np.int32)])
        words = np.pad(words, [(0, 0), (0, -words.shape[1] % 4)])
        return words.reshape(self.outputs, -1, 4).swapaxes(0, 1).ravel()

    def span(self, tile: int, depth: int = 1, lanes: int = 1) -> int:
        """The most numbers that `tile` outputs read, in whole vectors, with `depth` to a pixel."""
        length = self.outputs * depth
        lefts = np.minimum(np.arange(0, length, tile), length - tile)
        starts = self.firsts[lefts // depth] * depth // lanes
        ends = ceil_div((self.firsts[(lefts + tile - 1) // depth] + self.window) * depth, lanes)
        return int((ends - starts).max()) * lanes


class Tile(NamedTuple):
    """As resize_tiles.cu names its sizes."""

    depth: int
    lanes: int
    rows: int
    columns: int
    span: int
    shared: int

    @classmethod
    def of(cls, down: Bands, across: Bands, channels: int) -> "Tile":
        depth = channels if channels % _FEWEST_CHANNELS else math.gcd(channels, _DEPTH)
        width = across.outputs * depth
        if down.grows:
            lanes = math.gcd(width, _LANES)
            columns = _evenly(width, _GROWN_COLUMNS)
            rows = _evenly(down.outputs, _GROWN_ROWS * _GROWN_COLUMNS // columns)
            return cls(depth, lanes, rows, columns, down.span(rows), down.span(rows) * columns)
        lanes = math.gcd(across.size * depth, _LANES)
        read = max(_READ_COLUMNS, _READ_BANDS * across.window * depth)
        columns = _evenly(width, ceil_div(read * across.outputs, across.size))
        span = across.span(columns, depth, lanes)
        rows = _evenly(down.outputs, max(_SHRUNK_ROWS * _READ_COLUMNS // span, _SHRUNK_ROWS))
        return cls(depth, lanes, rows, columns, span, span * rows)


def _evenly(length: int, most: int) -> int:
    """The size of equal parts, in whole vectors."""
    return min(ceil_div(length, ceil_div(length, most) * _LANES) * _LANES, length)


def _resize(p: Problem, x: Array) -> Array:
    *steps, last = _steps(list(zip(map(Bands.of, tables(p)), p.plan.sizes)), x.shape)
    y = x
    for step in steps:
        y = step(y, np.dtype(np.float32))
    return last(y, x.dtype)


def _steps(axes: list[tuple[Bands, int]], shape: tuple[int, ...]) -> list[Callable[..., Array]]:
    """The last axis, which may move no vectors, has its turn while the array is smallest."""
    bands, last = axes[-1]
    others, middle = axes[:-1], partial(_along, bands, last)
    if others and others[-1][1] == last - 1:
        tile = Tile.of(others[-1][0], bands, around(shape, last)[2])
        if tile.shared in _SHARED_NUMBERS:
            middle = partial(_in_tiles, others.pop()[0], bands, last, tile)
    before = [partial(_along, *axis) for axis in others if not axis[0].grows]
    return [*before, middle, *(partial(_along, *axis) for axis in others[::-1] if axis[0].grows)]


def _along(bands: Bands, position: int, x: Array, dtype: Any) -> Array:
    batch, _, channels = around(x.shape, position)
    lanes = math.gcd(channels, 16 // max(x.dtype.itemsize, dtype.itemsize))
    rows = math.gcd(batch, _NUMBERS // lanes)
    sizes = dict(kBatch=batch, kChannels=channels, kLanes=lanes, kRows=rows)
    stated = declarations(x.dtype, Result=dtype.name.capitalize(), Along=bands.declared(), **sizes)
    result = jax.ShapeDtypeStruct(with_sizes(x.shape, {position: bands.outputs}), dtype)
    blocks = ceil_div(result.size // (lanes * rows), THREADS)
    kernel = launcher.Kernel("resize", stated, blocks, THREADS)
    return launcher.call(kernel, [result], x, jax.numpy.asarray(bands.quads()))[0]


def _in_tiles(down: Bands, across: Bands, last: int, tile: Tile, x: Array, dtype: Any) -> Array:
    images, channels = around(x.shape, last - 1)[0], around(x.shape, last)[2]
    stated = declarations(
        x.dtype,
        Result=dtype.name.capitalize(),
        Down=down.declared(),
        Across=across.declared(),
        kChannels=channels,
        kShare=_SHARE,
        **{f"k{name.capitalize()}": size for name, size in tile._asdict().items()},
    )
    tiles = ceil_div(down.outputs, tile.rows) * ceil_div(across.outputs * tile.depth, tile.columns)
    blocks = images * tiles * channels // tile.depth
    kernel = launcher.Kernel("resize_tiles", stated, blocks, THREADS, _RESIDENT)
    shape = with_sizes(x.shape, {last - 1: down.outputs, last: across.outputs})
    table = jax.numpy.asarray(np.concatenate([down.quads(), across.quads()]))
    return launcher.call(kernel, [jax.ShapeDtypeStruct(shape, dtype)], x, table)[0]


def _fits(p: Problem) -> bool:
    growth = math.prod(max(t.outputs / t.size, 1) for t in tables(p))
    short = all(not t.skipped and t.taps <= _MOST_TAPS for t in tables(p))
    return short and bool(math.prod(p.operands[0].shape) * growth <= INDEX_LIMIT)


OF_SPEED = (Need(lambda p: not all(s.copies for s in p.plan.scalings), "XLA copies as fast"),)
METHOD = Method(
    "CUDA resize kernel",
    "each result is one pass over its taps",
    _resize,
    Kind.RESIZE,
    *PRESENT,
    HAS_TABLES,
    Need(_fits, "an axis is long or shrinks steeply"),
    *OF_SPEED,
)
