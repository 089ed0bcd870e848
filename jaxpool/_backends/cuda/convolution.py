"""The three forms of a depthwise convolution by the CUDA kernels."""

import jax
from jax import Array

from jaxpool._backends.convolution import FORMS, ConvProblem
from jaxpool._backends.cuda import launcher, machine
from jaxpool._backends.cuda.sliding import (
    THREADS,
    USABLE,
    Images,
    ThreadTile,
    sliding,
)
from jaxpool._backends.method import Method, Need
from jaxpool._plan.kinds import Kind
from jaxpool._plan.roles import ROLES
from jaxpool._plan.sizes import ceil_div

_MOST_TAPS = 81
"""A thread holds its weights in registers, and the rows that one window spans."""
_LONGEST_SPAN, _LONGEST_STRIDE = 16, 4
_FEW_TAPS, _SOME_TAPS, _MANY_TAPS = 12, 25, 49
_SHORT_WARM_UP = 6
"""With more rows above a strip's first result, short strips read too much twice."""
_PLANE_WIDTH, _STRIDED_PLANE_WIDTH = 6, 32
"""Narrower planes are faster transposed."""
_WARP = 32
_EVERY_STEP = 16


def _images(p: ConvProblem) -> Images:
    """As XLA stores them, so that nothing is transposed."""
    planar = p.layout.is_channels_first and not p.target.after_convolution
    wide = p.plan.axes[-1].size >= (_STRIDED_PLANE_WIDTH if p.phases > 1 else _PLANE_WIDTH)
    dtype, backward = p.operands[0].dtype, p.kind is Kind.INPUT_GRADIENT
    if planar and wide:
        return Images.of(p.batch * p.plan.groups, p.plan.axes, 1, dtype, backward)
    return Images.of(p.batch, p.plan.axes, p.plan.groups, dtype, backward)


def _tile_of_planes(p: ConvProblem, images: Images) -> ThreadTile:
    """Strips are short, since rows that a warp reaches apart share sectors of memory."""
    columns, adds_up = images.aligned_columns, p.kind is Kind.KERNEL_GRADIENT
    if p.plan.taps > _MANY_TAPS:
        return ThreadTile(1, 4, 4, 3, unrolled=True, resident=2 * adds_up)
    if p.plan.taps > _FEW_TAPS:
        return ThreadTile(1, max(columns, 4), 4, 3, unrolled=True, resident=4 * adds_up)
    if adds_up:
        return ThreadTile(
            1, columns, 7 if columns < 4 else 4, _EVERY_STEP, unrolled=True, resident=4
        )
    return ThreadTile(1, columns, {1: 7, 2: 4}.get(columns, 2), _EVERY_STEP, unrolled=True)


def _tile_of_channels(p: ConvProblem, images: Images) -> ThreadTile:
    taps, narrowed = p.plan.taps, images.across.stride > 1 and not images.backward
    if taps > _MANY_TAPS or (taps > _SOME_TAPS and images.warm_up > _SHORT_WARM_UP):
        return ThreadTile(
            1, 4 if narrowed else 8 if images.width % 7 else 7, 32, 2, skips_padding=True
        )
    if taps > _SOME_TAPS and narrowed:
        return ThreadTile(2, 4, 4, 3, unrolled=True, resident=3)
    if taps > _SOME_TAPS and images.width in (7, 14):
        return ThreadTile(1, 7, 7, 2, unrolled=True, resident=3)
    if taps > _SOME_TAPS:
        return ThreadTile(1, 8, 4, 3, unrolled=True, resident=4)
    if taps > _FEW_TAPS:
        return ThreadTile(2, 2 if narrowed else 4, 7, 3, unrolled=True)
    if p.is_dilated:
        return ThreadTile(2, 1, 64, 3)
    return ThreadTile(4, 1 if narrowed else 2, 4, _EVERY_STEP, unrolled=True)


def _tile_of_channel_sums(p: ConvProblem, images: Images) -> ThreadTile:
    taps, narrowed = p.plan.taps, images.across.stride > 1
    if taps > _MANY_TAPS or (taps > _SOME_TAPS and images.warm_up > _SHORT_WARM_UP):
        columns = 4 if narrowed or images.width % 7 else 7
        return ThreadTile(1, columns, 32, 2, skips_padding=True, resident=2)
    if taps > _SOME_TAPS:
        return ThreadTile(1, 4, 4 if narrowed else 8, 3, unrolled=True, resident=3)
    if taps > _FEW_TAPS and images.warm_up > _SHORT_WARM_UP:
        return ThreadTile(2, 2 if narrowed else 4, 28, 4, skips_padding=True, resident=2)
    if taps > _FEW_TAPS:
        return ThreadTile(2, 2, 4, _EVERY_STEP, unrolled=True, resident=4)
    if p.is_dilated:
        return ThreadTile(2, 1, 64, 3, resident=4)
    lanes = 8 // images.dtype.itemsize if images.steps > 16 else 2
    return ThreadTile(lanes, (4 if narrowed else 8) // lanes, 14, 4 if narrowed else 3, resident=4)


def _convolve(p: ConvProblem, a: Array, b: Array, images: Images, tile: ThreadTile) -> Array:
    kernel = sliding("depthwise", images, tile, kFilters=p.plan.groups)
    batch, *sizes, channels = p.layout.shapes[ROLES[p.kind][2]]
    shape = (batch, channels, *sizes) if images.is_planar else (batch, *sizes, channels)

    def run(a: Array, b: Array, _: object) -> Array:
        return launcher.call(kernel, [jax.ShapeDtypeStruct(shape, a.dtype)], a, b)[0]

    return p.layout.apply(run, a, b, channels_first=images.is_planar)


def _kernel_gradient(p: ConvProblem, x: Array, g: Array, images: Images, tile: ThreadTile) -> Array:
    """Split-K: XLA adds up `parts` partial sums. A block has `size` threads for `group` vectors.

    There are as many parts as the GPU runs at once, since a few more would take a second wave.
    """
    vectors = p.plan.groups // tile.lanes
    groups = vectors if images.is_planar else ceil_div(vectors, _WARP)
    group, strips = ceil_div(vectors, groups), tile.workers(images) // vectors
    size = min(THREADS // group, strips)
    rounds = ceil_div(strips, size * max(machine.multiprocessors() * tile.resident // groups, 1))
    parts = ceil_div(strips, size * rounds)
    sizes = dict(kFilters=p.plan.groups, kGroup=group, kParts=parts)
    kernel = sliding("filter_gradient", images, tile, **sizes)
    kernel = kernel._replace(blocks=parts * ceil_div(vectors, group), threads=group * size)
    sums = jax.ShapeDtypeStruct((parts, *p.layout.shapes["kernel"]), "float32")

    def run(x: Array, g: Array, _: object) -> Array:
        return launcher.call(kernel, [sums], x, g)[0].sum(0).astype(x.dtype)

    return p.layout.apply(run, x, g, channels_first=images.is_planar)


def _depthwise(p: ConvProblem, a: Array, b: Array) -> Array:
    images, adds_up = _images(p), p.kind is Kind.KERNEL_GRADIENT
    of_channels = _tile_of_channel_sums if adds_up else _tile_of_channels
    tile = (_tile_of_planes if images.is_planar else of_channels)(p, images).filling(images)
    return (_kernel_gradient if adds_up else _convolve)(p, a, b, images, tile)


def _fits_registers(p: ConvProblem) -> bool:
    short = all(a.span <= _LONGEST_SPAN and a.stride <= _LONGEST_STRIDE for a in p.plan.axes)
    return short and p.plan.taps <= _MOST_TAPS


_COVERED = (
    *USABLE,
    Need(lambda p: p.is_depthwise and p.plan.groups > 1, "it is not depthwise"),
    Need(lambda p: len(p.plan.axes) <= 2, "it takes up to two windowed axes"),
    Need(_fits_registers, "the kernel or the stride is long"),
    Need(lambda p: _images(p).fits_32_bits, "the array is too large"),
)
OF_SPEED = (
    Need(lambda p: _images(p).is_planar or _images(p).fills_sectors, "the rows are very short"),
    Need(
        lambda p: len(p.plan.axes) > 1 or not p.layout.is_channels_first,
        "XLA is as fast on channels-first series",
    ),
)
"""The needs without which the kernels are still right."""

_WHY = "one pass over memory, with the weights in registers"
METHOD = Method("CUDA depthwise kernel", _WHY, _depthwise, FORMS, *_COVERED, *OF_SPEED)
