"""The row of the convolution table that calls the CUDA kernels, with its thresholds and tilings."""

from jax import Array

from jaxpool._lowerings.convolution import cuda_kernels
from jaxpool._lowerings.convolution.cuda_kernels import Crews
from jaxpool._lowerings.convolution.problem import Convolving
from jaxpool._lowerings.cuda_kernels import MULTIPROCESSORS, THREADS, USABLE, Images, Tiling
from jaxpool._lowerings.method import Method, Need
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


def _images(p: Convolving) -> Images:
    """As XLA stores them, so that nothing is transposed."""
    planar = p.layout.is_channels_first and not p.situation.target.after_convolution
    wide = p.plan.axes[-1].size >= (_STRIDED_PLANE_WIDTH if p.phases > 1 else _PLANE_WIDTH)
    return cuda_kernels.images_of(p, planar and wide)


def _tiling_of_planes(p: Convolving, images: Images) -> Tiling:
    """Strips are short, since rows that a warp reaches apart share sectors of memory."""
    columns, adds_up = images.aligned_columns, p.kind is Kind.KERNEL_GRADIENT
    if p.plan.taps > _MANY_TAPS:
        return Tiling(1, 4, 4, 3, unrolled=True, resident=2 * adds_up)
    if p.plan.taps > _FEW_TAPS:
        return Tiling(1, max(columns, 4), 4, 3, unrolled=True, resident=4 * adds_up)
    if adds_up:
        return Tiling(1, columns, 7 if columns < 4 else 4, _EVERY_STEP, unrolled=True, resident=4)
    return Tiling(1, columns, {1: 7, 2: 4}.get(columns, 2), _EVERY_STEP, unrolled=True)


def _tiling_of_channels(p: Convolving, images: Images) -> Tiling:
    taps, narrowed = p.plan.taps, images.across.stride > 1 and not images.backward
    if taps > _MANY_TAPS or (taps > _SOME_TAPS and images.warm_up > _SHORT_WARM_UP):
        return Tiling(1, 4 if narrowed else 8 if images.width % 7 else 7, 32, 2, skips_padding=True)
    if taps > _SOME_TAPS and narrowed:
        return Tiling(2, 4, 4, 3, unrolled=True, resident=3)
    if taps > _SOME_TAPS and images.width in (7, 14):
        return Tiling(1, 7, 7, 2, unrolled=True, resident=3)
    if taps > _SOME_TAPS:
        return Tiling(1, 8, 4, 3, unrolled=True, resident=4)
    if taps > _FEW_TAPS:
        return Tiling(2, 2 if narrowed else 4, 7, 3, unrolled=True)
    if p.is_dilated:
        return Tiling(2, 1, 64, 3)
    return Tiling(4, 1 if narrowed else 2, 4, _EVERY_STEP, unrolled=True)


def _tiling_of_channel_sums(p: Convolving, images: Images) -> Tiling:
    taps, narrowed = p.plan.taps, images.across.stride > 1
    if taps > _MANY_TAPS or (taps > _SOME_TAPS and images.warm_up > _SHORT_WARM_UP):
        columns = 4 if narrowed or images.width % 7 else 7
        return Tiling(1, columns, 32, 2, skips_padding=True, resident=2)
    if taps > _SOME_TAPS:
        return Tiling(1, 4, 4 if narrowed else 8, 3, unrolled=True, resident=3)
    if taps > _FEW_TAPS and images.warm_up > _SHORT_WARM_UP:
        return Tiling(2, 2 if narrowed else 4, 28, 4, skips_padding=True, resident=2)
    if taps > _FEW_TAPS:
        return Tiling(2, 2, 4, _EVERY_STEP, unrolled=True, resident=4)
    if p.is_dilated:
        return Tiling(2, 1, 64, 3, resident=4)
    lanes = 8 // images.dtype.itemsize if images.steps > 16 else 2
    return Tiling(lanes, (4 if narrowed else 8) // lanes, 14, 4 if narrowed else 3, resident=4)


def _crews(p: Convolving, images: Images, tiling: Tiling) -> Crews:
    """As many parts as the GPU runs at once. A few more would take a second turn by themselves."""
    vectors = p.plan.groups // tiling.lanes
    groups = vectors if images.is_planar else ceil_div(vectors, _WARP)
    group, strips = ceil_div(vectors, groups), tiling.workers(images) // vectors
    size = min(THREADS // group, strips)
    rounds = ceil_div(strips, size * max(MULTIPROCESSORS * tiling.resident // groups, 1))
    return Crews(group, size, ceil_div(strips, size * rounds))


def _depthwise(p: Convolving, a: Array, b: Array) -> Array:
    images, adds_up = _images(p), p.kind is Kind.KERNEL_GRADIENT
    of_channels = _tiling_of_channel_sums if adds_up else _tiling_of_channels
    tiling = (_tiling_of_planes if images.is_planar else of_channels)(p, images).filling(images)
    if adds_up:
        return cuda_kernels.kernel_gradient(p, a, b, images, tiling, _crews(p, images, tiling))
    return cuda_kernels.convolve(p, a, b, images, tiling)


def _fits_registers(p: Convolving) -> bool:
    short = all(a.span <= _LONGEST_SPAN and a.stride <= _LONGEST_STRIDE for a in p.plan.axes)
    return short and p.plan.taps <= _MOST_TAPS


_Need = Need[Convolving]
_COVERED = (
    *USABLE,
    _Need(lambda p: p.is_depthwise and p.plan.groups > 1, "it is not depthwise"),
    _Need(lambda p: len(p.plan.axes) <= 2, "it takes up to two windowed axes"),
    _Need(_fits_registers, "the kernel or the stride is long"),
    _Need(lambda p: _images(p).fits_32_bits, "the array is too large"),
)
OF_SPEED = (
    _Need(lambda p: _images(p).is_planar or _images(p).fills_sectors, "the rows are very short"),
    _Need(
        lambda p: len(p.plan.axes) > 1 or not p.layout.is_channels_first,
        "XLA is as fast on channels-first series",
    ),
)
"""The needs without which the kernels are still right."""

METHODS: tuple[Method[Convolving], ...] = (
    Method(
        "CUDA depthwise kernel",
        "one pass over memory, with the weights in registers",
        _depthwise,
        tuple(ROLES),
        ("gpu",),
        (*_COVERED, *OF_SPEED),
    ),
)
