"""Pools that filter: the median, and blurs."""

import math
from collections.abc import Sequence
from typing import Any

from jax import Array
from jax.typing import ArrayLike

from jaxpool._arguments.arrays import array
from jaxpool._arguments.geometry import check_index_range, windowed_axes
from jaxpool._arguments.layouts import layout_for_sizes
from jaxpool._arguments.padding_modes import in_frames
from jaxpool._arguments.values import (
    Padding,
    PaddingMode,
    Sizes,
    lowering_name,
    one_per_axis,
    per_axis,
    real,
)
from jaxpool._functional.pool_input import pool_input
from jaxpool._ops import blur, median
from jaxpool._plan.axis import padded_axis

_RADIUS_LIMIT = 2**20


def median_pool(
    x: ArrayLike,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    where: ArrayLike | None = None,
    footprint: ArrayLike | Sequence[Any] | None = None,
    layout: str | None = None,
    lowering: str = "auto",
) -> Array:
    """NumPy's median of the real elements of each window. Integers give float32.

    An even count gives the mean of the two middle values. The derivative of a middle value goes
    to the first element that holds it. A NaN makes its windows NaN, and a window with no real
    element gives 0. The arguments are those of `max_pool`, so a median filter needs `strides=1`.

    Examples:
        >>> import jaxpool as jp
        >>> jp.median_pool([1, 9, 2, 8, 3], 3, strides=1, layout="W").tolist()
        [2.0, 8.0, 3.0]
    """
    x = array("x", x)
    windows = (window, strides, padding, padding_mode, dilation, ceil_mode)
    given = pool_input(x, *windows, where, footprint, layout, lowering)
    check_index_range("an input of windowed size", tuple(axis.size for axis in given.axes))
    return median.median_pool(given.x, given.mask, given.axes, given.footprint, given.lowering)


def blur_pool(
    x: ArrayLike,
    window: Sizes = 3,
    strides: Sizes = 2,
    *,
    layout: str | None = None,
    lowering: str = "auto",
) -> Array:
    """Antialiased downsampling: a binomial filter with reflected edges, as timm's `BlurPool2d`.

    Each side of an axis is extended by `(window + stride - 2) // 2` elements. Integers give
    float32. The arguments are those of `max_pool`.

    Examples:
        >>> import jaxpool as jp
        >>> jp.blur_pool([0, 4, 8, 0, 4], layout="W").tolist()
        [2.0, 5.0, 2.0]
    """
    x = array("x", x, complex_ok=True)
    parsed = layout_for_sizes(layout, x.shape, "window", window)
    windows = per_axis("window", window, len(parsed.windowed))
    steps = per_axis("strides", strides, len(windows))
    padding = [(taps + step - 2) // 2 for taps, step in zip(windows, steps)]
    axes = windowed_axes(x.shape, parsed, windows, steps, padding, 1)
    edges, axes = in_frames(axes, padding, "reflect")
    return blur.blur_pool(x, axes, edges, parsed.channels, lowering_name(lowering))


def gaussian_blur(
    x: ArrayLike,
    sigma: float | Sequence[float],
    *,
    truncate: float = 4.0,
    padding_mode: PaddingMode = "symmetric",
    layout: str | None = None,
    lowering: str = "auto",
) -> Array:
    """SciPy's `gaussian_filter` over the windowed axes. Integers give float32.

    Args:
        x: The input.
        sigma: The standard deviation in elements: a number, or one per windowed axis. It must be
            known while tracing. 0 leaves an axis as it is.
        truncate: The filter ends at this many standard deviations.
        padding_mode: As for `max_pool`, with zeros for `"constant"`. The names are NumPy's, so
            `"symmetric"` is SciPy's `"reflect"`.
        layout: As for `max_pool`.
        lowering: As for `max_pool`.

    Examples:
        >>> import jaxpool as jp
        >>> [round(v, 2) for v in jp.gaussian_blur([0, 0, 1, 0, 0], 0.5, layout="W").tolist()]
        [0.0, 0.11, 0.79, 0.11, 0.0]
    """
    x = array("x", x, complex_ok=True)
    parsed = layout_for_sizes(layout, x.shape, "sigma", sigma)
    sigmas = tuple(_extent("sigma", s) for s in one_per_axis("sigma", sigma, len(parsed.windowed)))
    radii = [int(_extent("truncate", truncate) * s + 0.5) for s in sigmas]
    if max(radii) > _RADIUS_LIMIT:
        raise ValueError(
            f"sigma={sigma!r} and truncate={truncate!r} give a radius of {max(radii)}; the limit "
            f"is {_RADIUS_LIMIT}"
        )
    axes = tuple(
        padded_axis(p, x.shape[p], 2 * r + 1, 1, 1, (r, r), name=parsed.name(n, x.ndim))
        for n, (p, r) in enumerate(zip(parsed.windowed, radii))
    )
    edges, axes = in_frames(axes, radii, padding_mode)
    return blur.gaussian_blur(x, axes, edges, parsed.channels, sigmas, lowering_name(lowering))


def _extent(name: str, value: Any) -> float:
    if not 0 <= (number := real(name, value)) < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, got {number}")
    return number
