"""Which of the C++ algorithms suits which convolution."""

import math
from collections.abc import Callable
from functools import partial

from jax import Array

from jaxpool._backends.convolution import FAST_TRANSFORMS, FORMS, SEGMENTED, ConvProblem
from jaxpool._backends.cpu import library
from jaxpool._backends.cpu.convolution_calls import backwards, convolve, within_segments
from jaxpool._backends.cpu.library import MOST_PHASES, USABLE
from jaxpool._backends.method import Method, Need
from jaxpool._jax.versions import is_before
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import ceil_div

_PLANE_PIXELS, _PLANE_WEIGHTS = 128, 2**17
"""With fewer pixels or more weights, transposing the images costs less than it saves."""
_LONG_ROW = 8
"""From rows of this many vectors, depthwise planes are faster as they are than interleaved."""
_PER_UNALIGNED, _PER_MOVED, _PER_PIXEL = 1.3, 0.85, 7
"""In products of channel vectors: one of pixels, a number moved alone, and starting a pixel."""
_FEW_PATCHES, _MANY_WEIGHTS = 16, 2**17
_LONGEST_PATCH = 4096
_WINOGRAD_CHANNELS = 16
_WINOGRAD_SAVING = 1.8
"""Winograd's transforms pay where it saves this factor of the products, partial tiles counted."""
_WINOGRAD_TILES, _WINOGRAD_GRADIENT_TILES = 9, 16
"""Fewer tiles do not repay transforming the weights, or their gradient."""


def _suits_pixel_vectors(p: ConvProblem) -> bool:
    """Whether vectors of a row's pixels take fewer operations than vectors of channels."""
    lanes, last, groups = library.kernels().lanes, p.plan.axes[-1], p.plan.groups
    few, many = sorted((p.inputs, p.outputs))
    in_order = p.layout.is_channels_first and last.stride == 1
    if in_order and many == 1 and last.outputs >= _LONG_ROW * lanes:
        return True
    widest = 2 * lanes if in_order and few == 1 else lanes // 2
    if 2 * groups > lanes or groups * many > widest or 4 * few > lanes:
        return False
    moved = (p.inputs * p.phases + p.outputs) * (1 / 5 if in_order or groups * many == 1 else 1)
    by_pixels = groups * (_PER_UNALIGNED * p.plan.taps * few * many / lanes + moved * _PER_MOVED)
    by_channels = p.plan.taps * few * ceil_div(groups * many, lanes) + _PER_PIXEL
    filled = last.outputs / (lanes * ceil_div(last.outputs, lanes))
    return bool(groups * many == 1 or by_pixels < by_channels * filled)


def _has_small_groups(p: ConvProblem) -> bool:
    """Groups as wide as a vector are faster as matrix products."""
    lanes = library.kernels().lanes
    fits = max(p.inputs, p.outputs) <= lanes and min(p.inputs, p.outputs) <= lanes // 2
    return bool(fits and (p.plan.groups > 1 or p.inputs == 1))


def _has_pointwise_planes(p: ConvProblem) -> bool:
    pixels = math.prod(axis.size for axis in p.plan.axes)
    worthwhile = pixels >= _PLANE_PIXELS and p.inputs * p.outputs <= _PLANE_WEIGHTS
    return bool(_is_pointwise(p) and p.layout.is_channels_first and worthwhile)


def _is_narrow(p: ConvProblem, few: int, many: int) -> bool:
    """Whether vectors are better filled with whole patches of `few` channels than with those."""
    lanes = library.kernels().lanes
    narrow = (2 * few <= lanes and few <= many) or (few <= lanes and 2 * few <= many)
    return narrow and 1 < p.plan.taps <= _LONGEST_PATCH // few


def _patches(p: ConvProblem) -> int:
    return int(p.batch * math.prod(axis.outputs for axis in p.plan.axes))


def _reuses_weights(p: ConvProblem) -> bool:
    """If not, and XLA can take the convolution for one matrix product, that is faster."""
    is_a_product = p.kind is Kind.CONV and p.plan.groups == 1 and p.is_disjoint
    many_weights = p.plan.taps * p.inputs * p.outputs > _MANY_WEIGHTS
    return not (is_a_product and many_weights and _patches(p) < _FEW_PATCHES)


def _is_pointwise(p: ConvProblem) -> bool:
    return bool(p.plan.groups == 1 and all(axis.is_identity for axis in p.plan.axes))


def _winograd_pays(p: ConvProblem) -> bool:
    lengths = [a.size if p.kind is Kind.INPUT_GRADIENT else a.outputs for a in p.plan.axes]
    tiles = math.prod(
        n // (4 * a.dilation) * a.dilation + min(n % (4 * a.dilation), a.dilation)
        for n, a in zip(lengths, p.plan.axes)
    )
    fewest = _WINOGRAD_GRADIENT_TILES if p.kind is Kind.KERNEL_GRADIENT else _WINOGRAD_TILES
    fits_a_vector = max(p.inputs, p.outputs) <= library.kernels().lanes
    return bool(
        min(p.inputs, p.outputs) >= _WINOGRAD_CHANNELS
        and (p.kind is Kind.KERNEL_GRADIENT or not fits_a_vector)
        and 9 * math.prod(lengths) >= _WINOGRAD_SAVING * 36 * tiles
        and p.batch * tiles >= fewest
    )


_COVERED = (
    *USABLE,
    Need(lambda p: len(p.plan.axes) <= library.MOST_AXES, "it takes up to three windowed axes"),
    Need(
        lambda p: p.kind is not Kind.INPUT_GRADIENT or p.phases <= MOST_PHASES,
        "the strides are very large",
    ),
)
_FEW_CHANNELS = Need(_suits_pixel_vectors, "the channels fill vectors better than the rows do")
_SMALL_GROUPS = Need(_has_small_groups, "there are no groups that fit a vector")
_FEW_OUTPUTS = Need(
    lambda p: _is_narrow(p, p.outputs, p.inputs) and p.phases == 1,
    "the outputs fill vectors, or there is a stride",
)
_POINTWISE_PLANES = Need(
    _has_pointwise_planes, "it takes large channels-first images and 1x1 kernels"
)
_THREE_BY_THREE = Need(
    lambda p: [(a.window, a.stride) for a in p.plan.axes] == [(3, 1)] * 2,
    "it takes 3x3 kernels at stride 1",
)
_FEW_INPUTS = Need(lambda p: _is_narrow(p, p.inputs, p.outputs), "the inputs fill vectors")
_REUSES_WEIGHTS = Need(_reuses_weights, "a few patches do not repay packing many weights")
_WITHOUT_SME = Need(
    lambda p: p.plan.groups > 1 or is_before(0, 8, 2) or not library.has_sme(),
    "XLA has matrix kernels for this chip's SME",
)
_PAYS = Need(_winograd_pays, "there are too few tiles or channels to repay its transforms")


def _in_small_groups(p: ConvProblem, a: Array, b: Array) -> Array:
    return convolve(p, a, b, algorithm="small_groups", planes=p.is_depthwise)


def _cost() -> float:
    return 1 / 45 if library.kernels().lanes > 8 else 1 / 32


def _method(
    name: str, reason: str, run: Callable[..., Array], *needs: Need, kinds: tuple[Kind, ...] = FORMS
) -> Method:
    return Method(name, reason, run, kinds, *_COVERED, *needs, cost=_cost)


def _by(algorithm: str, planes: bool = False) -> Callable[..., Array]:
    return partial(convolve, algorithm=algorithm, planes=planes)


def _in_segments(p: ConvProblem, *arrays: Array) -> Array:
    grouped = "small_groups" if _has_small_groups(p) else "direct"
    return within_segments(p, *arrays, algorithm="filter" if _suits_pixel_vectors(p) else grouped)


WITHIN_SEGMENTS = Method(
    "segment kernel",
    "it skips the taps in other segments",
    _in_segments,
    FORMS,
    SEGMENTED,
    *_COVERED,
    Need(lambda p: not p.given.mapped, "kernels or ids are mapped"),
    Need(lambda p: p.operands[2].dtype.itemsize <= 4, "it takes ids of up to 32 bits"),
)
_GROUPED = _method(
    "small-group kernel", "each group fits a vector", _in_small_groups, _SMALL_GROUPS
)
_WINOGRAD = _method(
    "Winograd kernel",
    "it needs a quarter of the products",
    _by("winograd"),
    *(_THREE_BY_THREE, *FAST_TRANSFORMS, _PAYS, _WITHOUT_SME),
)
_STREAMING = _method(
    "streaming kernel",
    "it reads the weights once, in order",
    _by("streaming"),
    Need(
        lambda p: _is_pointwise(p) and (_patches(p) <= 2 or not _reuses_weights(p)),
        "it takes 1x1 kernels and a few pixels",
    ),
    kinds=(Kind.CONV,),
)
_DIRECT = _method(
    "direct kernel",
    "matrix products on blocks that stay in cache",
    _by("direct"),
    _REUSES_WEIGHTS,
    _WITHOUT_SME,
)
METHODS = (
    _method(
        "filter kernel",
        "few channels, so vectors hold neighbouring pixels",
        _by("filter", planes=True),
        _FEW_CHANNELS,
    ),
    _GROUPED,
    _method(
        "pointwise kernel",
        "each image is a matrix already",
        _by("pointwise", planes=True),
        _POINTWISE_PLANES,
        _WITHOUT_SME,
    ),
    _method(
        "scattering kernel",
        "the inputs are too few to fill a vector",
        _by("scattering"),
        _FEW_INPUTS,
        kinds=(Kind.INPUT_GRADIENT,),
    ),
    _method(
        "kernel run backwards",
        "the outputs are too few to fill a vector",
        backwards,
        _FEW_OUTPUTS,
        kinds=(Kind.CONV, Kind.KERNEL_GRADIENT),
    ),
    _WINOGRAD,
    _STREAMING,
    _DIRECT,
)
WITH_EPILOGUES = {
    _GROUPED: "small_groups",
    _WINOGRAD: "winograd",
    _STREAMING: "streaming",
    _DIRECT: "direct",
}
"""The methods whose algorithms run a pass on each finished tile."""
