"""Which pools the CUDA kernels take, and with what share of the work for each thread."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxpool._backends.cuda import pooling_launches as launches
from jaxpool._backends.cuda.sliding import USABLE, Images, ThreadTile
from jaxpool._backends.method import Method, Need, Problem
from jaxpool._plan.finished_sum import FinishedSum
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import ceil_div

_LEAST_ELEMENTS = 2**20
"""On fewer, a pool takes about as long as launching it, and XLA may fuse it away."""
_LONGEST_WINDOW, _LONGEST_STRIDE = 16, 4
_MOST_WINNING_TAPS = 25
_READINGS, _LINE_READINGS = 5, 7
"""A kernel keeps XLA from fusing a pool with its neighbours. This many windows over an input repay
that, and along a last axis also the transposes that a network of convolutions then needs.
"""
_LONG_WARM_UP = 7
"""From this many rows above a strip's first result, strips are long."""
_PLANE_WIDTH, _STAGE_WIDTH = 6, 16
"""The shortest rows of planes in short strips, and of one stage of a large window's winners."""
_RUN = 15
_WARP, _ROLLING_THREADS = 32, 256
_LEAST_SERIES = 128
_SHARED_FLOATS = 10_000
"""What a rolling kernel's stretch may take of a block's 48 KB. Its totals need the rest."""

_SUMS = (Kind.WINDOW_SUM, Kind.WINDOW_SPREAD)
_COMPARING = (Kind.WINDOW_EXTREME, Kind.WINDOW_WINNER)
_WITH_TAPS = (Kind.WINDOW_WINNER, Kind.SCATTER_WINNERS)
_EVERY_STEP = 16


def _has_images(p: Problem) -> bool:
    """A plan does not say which axis has the channels, so a batch of images is known by rank."""
    return len(p.operands[0].shape) > 3


def _moves_channels(p: Problem) -> bool:
    """Whether these are channels-first images that XLA stores channels last."""
    planes = [axis.position for axis in p.plan.axes] == [-2, -1]
    return planes and _has_images(p) and p.target.after_convolution


def _images(p: Problem) -> Images:
    shape = jnp.broadcast_shapes(*(operand.shape for operand in p.operands))
    dtype = p.operands[0].dtype
    return launches.images_of(p.kind, p.plan, shape, dtype, _moves_channels(p))


def _tile_of_channels(kind: Kind, images: Images) -> ThreadTile:
    per_word = 4 // images.dtype.itemsize
    if images.warm_up >= _LONG_WARM_UP:
        return ThreadTile(per_word, 4, 32, 2)
    if images.warm_up >= 3 and kind is Kind.SCATTER_WINNERS:
        return ThreadTile(2, 4, 20, 2, skips_padding=True)
    if images.warm_up >= 3:
        return ThreadTile(2 * per_word, 2, 20, 3)
    lanes = 2 * per_word if kind in _COMPARING else 4
    if images.down.stride > 1:
        steps = 2 if images.warm_up and not images.backward else 1
        return ThreadTile(lanes, 2, steps, _EVERY_STEP, unrolled=True)
    return ThreadTile(lanes, 2, 4, 3 if kind in _WITH_TAPS else _EVERY_STEP, unrolled=True)


def _tile_of_planes(kind: Kind, images: Images) -> ThreadTile:
    """Strips are short, since rows that a warp writes apart share sectors of memory."""
    lanes = 1 if kind is Kind.SCATTER_WINNERS else 4 // images.dtype.itemsize
    if images.warm_up >= _LONG_WARM_UP:
        return ThreadTile(lanes, 4, 32, 2)
    if images.aligned_columns < 4 and kind in _COMPARING:
        return ThreadTile(2, 2, 2, _EVERY_STEP, unrolled=True)
    if images.aligned_columns < 4:
        steps = 7 if images.aligned_columns == 1 else 4
        return ThreadTile(1, images.aligned_columns, steps, _EVERY_STEP, unrolled=True)
    steps = max(images.warm_up, 1) if kind is Kind.SCATTER_WINNERS else 1 + (images.warm_up > 2)
    return ThreadTile(lanes, 4, steps, _EVERY_STEP, unrolled=True)


def _pool(p: Problem, *arrays: Array) -> Any:
    kind, images = p.kind, launches.with_rows_together(_images(p))
    tile = (_tile_of_planes if images.is_planar else _tile_of_channels)(kind, images)
    kernel = launches.pooling_kernel(kind, p.plan, images, tile.filling(images))
    call = launches.call_channels_last if _moves_channels(p) else launches.call
    return call(kernel, kind, p.plan, *arrays)


def _rolling_block(p: Problem) -> tuple[int, int] | None:
    """The channels of a block and its threads for each, if a stretch fits shared memory."""
    (axis,), channels = p.plan.axes, _images(p).channels
    for most in (16, 8):
        group = ceil_div(channels, ceil_div(channels, most))
        threads = ceil_div(max(axis.size, axis.outputs), _RUN) * group
        runs = min(ceil_div(threads, _WARP) * _WARP, _ROLLING_THREADS) // group
        if (runs * _RUN + axis.window) * group <= _SHARED_FLOATS:
            return group, runs
    return None


def _roll(p: Problem, x: Array) -> Any:
    block = _rolling_block(p)
    assert block is not None
    kernel = launches.rolling_kernel(p.plan, _images(p), _RUN, *block)
    return launches.call(kernel, p.kind, p.plan, x)


def _has_neighbouring_axes(p: Problem) -> bool:
    return bool(p.plan.axes[-1].position - p.plan.axes[0].position <= 1)


def _repays_a_call(p: Problem) -> bool:
    kind, images = p.kind, _images(p)
    readings = math.prod(axis.window / axis.stride for axis in p.plan.axes)
    if images.is_planar and len(p.plan.axes) == 1:
        return readings >= _LINE_READINGS
    slow_in_halves = kind in _WITH_TAPS or (kind in _SUMS and p.target.after_convolution)
    if slow_in_halves and images.dtype.itemsize == 2 and not images.is_planar:
        return readings > 1
    return readings >= _READINGS


def _has_long_rows(p: Problem) -> bool:
    images = _images(p)
    if len(p.plan.axes) == 2 and images.is_planar and images.warm_up < _LONG_WARM_UP:
        return bool(images.across.size >= _PLANE_WIDTH)
    if len(p.plan.axes) == 1 and _has_images(p) and p.kind not in _SUMS:
        return bool(images.across.size * images.channels >= _STAGE_WIDTH)
    return images.fills_sectors


def _is_rolling(p: Problem) -> bool:
    axis, *others = p.plan.axes
    return not others and axis.stride == 1 and axis.window > _LONGEST_WINDOW


_COVERED = (
    *USABLE,
    Need(_has_neighbouring_axes, "it takes one axis or two neighbouring ones"),
    Need(lambda p: all(a.span == a.window for a in p.plan.axes), "the window is dilated"),
    Need(lambda p: launches.with_rows_together(_images(p)).fits_32_bits, "the array is too large"),
)
_LARGE = Need(lambda p: _images(p).elements >= _LEAST_ELEMENTS, "XLA is as fast on small arrays")
_WIDE = Need(_has_long_rows, "the rows are very short")
_OVERLAPPING = Need(_repays_a_call, "XLA does better in a network, where windows overlap so little")
_SHORT = Need(
    lambda p: all(a.window <= _LONGEST_WINDOW and a.stride <= _LONGEST_STRIDE for a in p.plan.axes),
    "the window or the stride is long",
)
_FEW_TAPS = Need(
    lambda p: p.kind not in _WITH_TAPS or p.plan.taps <= _MOST_WINNING_TAPS,
    "the winners of large windows are faster in stages",
)
_FINISHED = Need(
    lambda p: p.kind not in _SUMS or isinstance(p.plan, FinishedSum),
    "XLA fuses this sum with the steps around it",
)
_ROLLING = Need(_is_rolling, "it takes one axis of long windows at stride 1")
_LONG_SERIES = Need(
    lambda p: p.plan.axes[0].size * _images(p).channels >= _LEAST_SERIES, "the series are short"
)
_FITS = Need(lambda p: _rolling_block(p) is not None, "the window does not fit shared memory")

METHODS = (
    Method(
        "CUDA pooling kernel",
        "one pass over memory, with the windows in registers",
        _pool,
        tuple(launches.FILES),
        *(*_COVERED, _SHORT, _FEW_TAPS, _FINISHED, _LARGE, _WIDE, _OVERLAPPING),
    ),
    Method(
        "CUDA rolling kernel",
        "one pass over memory, whatever the window's length",
        _roll,
        (*_SUMS, Kind.WINDOW_EXTREME),
        *(*_COVERED, _ROLLING, _FITS, _LARGE, _LONG_SERIES),
    ),
)
OF_SPEED = (_FINISHED, _LARGE, _WIDE, _OVERLAPPING, _LONG_SERIES)
"""The needs without which a kernel is still right."""
