"""Interpolating between the elements: resizing, and sampling on a grid."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from jax import Array
from jax.typing import ArrayLike

from jaxpool._arguments import values
from jaxpool._arguments.arrays import array
from jaxpool._arguments.geometry import check_index_range
from jaxpool._arguments.layouts import Layout, data_layout, layout_for_sizes
from jaxpool._arguments.values import Sizes, choice, flag, lowering_name, one_per_axis, real
from jaxpool._arrays.resize_tables import shortened
from jaxpool._functional.adaptive import adaptive_avg_pool
from jaxpool._ops import grids, resizing
from jaxpool._ops.pooling import as_inexact
from jaxpool._plan.grids import PADDINGS, Sampler
from jaxpool._plan.resizing import TABLE_LIMIT, Resize, scaling
from jaxpool._plan.sizes import Shape, Size, is_static, surely_at_least

_SAMPLERS = {"nearest": "nearest", "cubic": "cubic", "bicubic": "cubic"}
_SAMPLERS |= dict.fromkeys(("linear", "bilinear", "trilinear"), "linear")
_FILTERS = _SAMPLERS | {name: name for name in ("nearest-exact", "lanczos3", "lanczos5", "area")}
_FILTERS |= {"tricubic": "cubic", "triangle": "linear", "lanczos": "lanczos3"}
_CONVENTIONS = {"jax": "jax", "torch": "torch", "pytorch": "torch"}
_PADDINGS = {name: name for name in PADDINGS}
_FINEST_SCALE = 2**24
"""A scale is read as the nearest ratio with a denominator up to this."""


def resize(
    x: ArrayLike,
    size: Sizes | None = None,
    method: str = "linear",
    *,
    scale: float | Sequence[float] | None = None,
    antialias: bool | None = None,
    align_corners: bool = False,
    convention: str = "jax",
    layout: str | None = None,
    lowering: str = "auto",
) -> Array:
    """Resample the windowed axes, with the values of `jax.image.resize` or of `F.interpolate`.

    Work and memory follow the taps that have weight, and a NaN reaches only the outputs that weigh
    it. Integers give float32, except with `"nearest"`.

    Args:
        x: The input.
        size: The new size: an integer, or one per windowed axis.
        method: `"nearest"`, `"linear"`, `"cubic"`, `"lanczos3"`, `"lanczos5"` or `"area"`.
            PyTorch's `"bilinear"`, `"trilinear"`, `"bicubic"` and `"nearest-exact"` work too.
        scale: In place of `size`, what each size is multiplied by, before it is rounded down.
        antialias: Widen the filter when shrinking. By default JAX does, and PyTorch does not.
        align_corners: Put the centres of the outermost outputs on those of the outermost inputs.
            It is not for `"nearest"` and `"area"`.
        convention: `"jax"` or `"torch"`. They differ in `"nearest"`, `"cubic"` and `"area"`, and in
            that PyTorch spaces the outputs by `scale` itself.
        layout: As for `max_pool`.
        lowering: As for `max_pool`.

    Examples:
        >>> import jaxpool as jp
        >>> jp.resize([0, 4], scale=2, layout="W").tolist()
        [0.0, 1.0, 3.0, 4.0]
    """
    x, lowering = array("x", x, complex_ok=True), lowering_name(lowering)
    method, convention = (
        choice("method", method, _FILTERS),
        choice("convention", convention, _CONVENTIONS),
    )
    antialias = convention == "jax" if antialias is None else flag("antialias", antialias)
    copies = method.startswith("nearest")
    if (align_corners := flag("align_corners", align_corners)) and (copies or method == "area"):
        raise ValueError(f'align_corners is for methods that interpolate, got method="{method}"')
    parsed, outputs, scales = _targets(x.shape, size, scale, layout)
    if (method, convention) == ("area", "torch"):
        sizes = [None if n == x.shape[at] else n for at, n in zip(parsed.windowed, outputs)]
        return adaptive_avg_pool(x, sizes, layout=layout, lowering=lowering)
    scalings = (
        scaling(at, x.shape[at], count, method, convention, antialias, align_corners, ratio)
        for at, count, ratio in zip(parsed.windowed, outputs, scales)
    )
    plan = Resize(tuple(s for s in scalings if s is not None))
    for s in plan.scalings:
        if is_static(s.size, s.outputs) and shortened(s)[0].outputs * s.taps > TABLE_LIMIT:
            raise ValueError(
                f"resizing {s.size} elements to {s.outputs} takes more than {TABLE_LIMIT} weights "
                "that do not repeat, which is the limit; choose sizes in a simpler ratio"
            )
    if not plan.scalings:
        return x if copies else as_inexact(x)
    return resizing.resize(x, plan, lowering)


def _targets(
    shape: Shape, size: Any, scale: Any, layout: Any
) -> tuple[Layout, list[Size], Sequence[Fraction | None]]:
    if (size is None) == (scale is None):
        raise ValueError(f"pass either size or scale, got size={size!r} and scale={scale!r}")
    name, given = ("size", size) if scale is None else ("scale", scale)
    if layout is None and values.is_sequence(given) and len(given) == len(shape):
        raise ValueError(
            f"{name} {given!r} has an entry for every axis of shape {shape}; give only those of "
            "the windowed axes, and a layout if there is no channel axis"
        )
    parsed = layout_for_sizes(layout, shape, name, given)
    entries, sizes = one_per_axis(name, given, len(parsed.windowed)), _sizes(shape, parsed)
    if scale is None:
        outputs, scales = [values.size(name, entry) for entry in entries], [None] * len(entries)
    else:
        outputs, scales = map(list, zip(*map(_scaled, sizes, entries)))
    check_index_range("a result of windowed size", tuple(outputs))
    return parsed, outputs, scales


def _scaled(size: Size, entry: Any) -> tuple[Size, Fraction]:
    if not 0 < (scale := real("scale", entry)) < math.inf:
        raise ValueError(f"scale must be finite and above 0, got {scale}")
    ratio = Fraction(scale).limit_denominator(_FINEST_SCALE)
    outputs = int(size * scale) if is_static(size) else size * ratio.numerator // ratio.denominator
    if surely_at_least(0, outputs) or not ratio:
        raise ValueError(f"scale={scale} leaves nothing of size {size}; use a larger one")
    return outputs, ratio


def _sizes(shape: Shape, parsed: Layout) -> Shape:
    sizes = tuple(shape[position] for position in parsed.windowed)
    if any(surely_at_least(0, size) for size in sizes):
        raise ValueError(f"the input has windowed sizes {sizes}; each needs to be at least 1")
    check_index_range("an input of windowed size", sizes)
    return sizes


def grid_sample(
    x: ArrayLike,
    grid: ArrayLike,
    method: str = "linear",
    *,
    padding_mode: str = "zeros",
    align_corners: bool = False,
    layout: str | None = None,
    lowering: str = "auto",
) -> Array:
    """The values of `x` at the points of `grid`, as from PyTorch's `F.grid_sample`.

    It is differentiable in `x` and in `grid`. A point that is NaN gives NaN. Integers give float32.

    Args:
        x: Images or volumes.
        grid: `(*batch, H, W, 2)` or `(*batch, D, H, W, 3)`, in any layout of `x`. A point's
            coordinates are `x, y, z`, so the last windowed axis comes first. They run from -1 to 1.
        method: `"linear"` (or `"bilinear"`), `"nearest"`, or for images `"cubic"` (or `"bicubic"`).
        padding_mode: What lies outside: `"zeros"`, `"border"` or `"reflection"`.
        align_corners: -1 and 1 are the centres of the outermost pixels, and not their outer edges.
        layout: The axes of `x` and of the result, as for `max_pool`.
        lowering: As for `max_pool`.

    Examples:
        >>> import jaxpool as jp
        >>> jp.grid_sample([[0, 2], [4, 6]], [[[0, 0], [0.5, -0.5]]], layout="HW").tolist()
        [[3.0, 2.0]]
    """
    x, grid = array("x", x), array("grid", grid)
    method, padding = (
        choice("method", method, _SAMPLERS),
        choice("padding_mode", padding_mode, _PADDINGS),
    )
    if grid.dtype == bool:
        raise TypeError("grid must be floats or integers, got bool")
    if grid.shape[-1:] not in ((2,), (3,)):
        raise ValueError(f"grid must end in an axis of 2 or 3 coordinates, got shape {grid.shape}")
    count = grid.shape[-1]
    parsed = data_layout(layout, x.shape, "grid", count, grid.shape)
    batch = tuple(x.shape[axis] for axis in parsed.batch(x.ndim))
    if (
        len(parsed.windowed) != count
        or grid.ndim != len(batch) + count + 1
        or grid.shape[: len(batch)] != batch
    ):
        wanted = ", ".join(
            map(str, (*batch, *"DHW"[-len(parsed.windowed) :], len(parsed.windowed)))
        )
        raise ValueError(
            f"grid must have shape ({wanted}) for an input of shape {x.shape}, got {grid.shape}"
        )
    if count == 3 and method == "cubic":
        raise ValueError('method="cubic" is for images; volumes take "linear" or "nearest"')
    _sizes(x.shape, parsed)
    sampler = Sampler(method, padding, flag("align_corners", align_corners))
    planes = parsed.channels == -count - 1 and parsed.windowed == tuple(range(-count, 0))
    order = tuple(range(x.ndim)) if planes else parsed.channels_last(x.ndim)
    return grids.grid_sample(x, grid, order, planes, sampler, lowering_name(lowering))
