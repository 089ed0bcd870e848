"""Windows copied out, and added back."""

from typing import Any

from jax import Array
from jax.typing import ArrayLike

from jaxpool._arguments.arrays import array
from jaxpool._arguments.geometry import check_index_range, windowed_axes
from jaxpool._arguments.layouts import Layout, layout_for_sizes
from jaxpool._arguments.padding_modes import in_frames
from jaxpool._arguments.values import (
    Padding,
    PaddingMode,
    Sizes,
    is_sequence,
    lowering_name,
    one_per_axis,
    per_axis,
    size,
)
from jaxpool._ops import patches as operations
from jaxpool._plan.axis import Axis
from jaxpool._plan.sizes import Shape, Size, is_static, surely_at_least, with_sizes


def unfold(
    x: ArrayLike,
    window: Sizes,
    strides: Sizes = 1,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    layout: str | None = None,
    lowering: str = "auto",
) -> Array:
    """A copy of every window, as from NumPy's `sliding_window_view`.

    Each windowed axis becomes its count of windows, and an axis of taps is appended for each.
    Constant padding reads as 0. Nothing is multiplied, so NaN and infinity stay where they are.
    The arguments are those of `max_pool`, but strides default to 1.

    Examples:
        >>> import jaxpool as jp
        >>> jp.unfold([1, 2, 3, 4], 3, layout="W").tolist()
        [[1, 2, 3], [2, 3, 4]]
    """
    x = array("x", x, complex_ok=True)
    parsed = layout_for_sizes(layout, x.shape, "window", window)
    windows = per_axis("window", window, len(parsed.windowed))
    axes = windowed_axes(x.shape, parsed, windows, strides, padding, dilation)
    edges, axes = in_frames(axes, padding, padding_mode)
    return operations.unfold(x, axes, edges, lowering_name(lowering))


def fold(
    patches: ArrayLike,
    output_size: Sizes,
    strides: Sizes = 1,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    layout: str | None = None,
    lowering: str = "auto",
) -> Array:
    """The transpose of `unfold`: every tap is added to the element that `unfold` would copy there.

    The window is read from the last axes of `patches`. `output_size` gives the sizes of the
    windowed axes, and `layout` describes the result. The other arguments are those of `unfold`.
    Sums accumulate in at least float32, and integers widen as in `jnp.sum`.

    Examples:
        >>> import jaxpool as jp
        >>> jp.fold([[1, 2, 3], [10, 20, 30]], 4, layout="W").tolist()
        [1, 12, 23, 30]
    """
    patches = array("patches", patches, complex_ok=True)
    parsed = _layout_of_result(layout, patches.shape, output_size)
    count = len(parsed.windowed)
    grid, windows = patches.shape[:-count], patches.shape[-count:]
    if not is_static(*windows) or 0 in windows:
        raise ValueError(
            "the last axes of patches are the window, and need sizes that are known and at least "
            f"1, got {windows}"
        )
    sizes = tuple(size("output_size", n) for n in one_per_axis("output_size", output_size, count))
    check_index_range("output_size", sizes)
    shape = with_sizes(grid, dict(zip(parsed.windowed, sizes)))
    axes = windowed_axes(shape, parsed, windows, strides, padding, dilation)
    for index, axis in enumerate(axes):
        _check_count(axis, grid[axis.position], parsed.name(index, len(grid)))
    edges, axes = in_frames(axes, padding, padding_mode)
    return operations.fold(patches, axes, edges, lowering_name(lowering))


def _layout_of_result(layout: Any, shape: Shape, output_size: Any) -> Layout:
    if isinstance(layout, str):
        count = sum(letter not in "NC" for letter in layout.upper())
    else:
        count = len(output_size) if is_sequence(output_size) else 2
    try:
        return layout_for_sizes(
            layout, shape[: max(len(shape) - count, 0)], "output_size", output_size
        )
    except ValueError as error:
        raise ValueError(
            f"patches has shape {shape}, whose last {count} axes are the window; without them, "
            f"{error}"
        ) from None


def _check_count(axis: Axis, given: Size, name: str) -> None:
    if surely_at_least(given, axis.outputs + 1) or surely_at_least(axis.outputs, given + 1):
        raise ValueError(
            f"output_size {axis.size} along axis {name} has {axis.outputs} windows of "
            f"{axis.window} at stride {axis.stride}, dilation {axis.dilation} and padding "
            f"({axis.before}, {axis.after}), but patches has {given}; pass the sizes and arguments "
            "that unfold was given"
        )
