"""How windows lie along one axis."""

import functools
import math
from dataclasses import dataclass, replace
from typing import TypeAlias

from jaxpool._plan.sizes import (
    INDEX_LIMIT,
    Shape,
    Size,
    ceil_div,
    is_static,
    larger,
    smaller,
    surely_at_least,
    with_sizes,
)


@dataclass(frozen=True, slots=True)
class Axis:
    """Tap `j` of output `o` reads input `o * stride - before + j * dilation`.

    `position` counts from the end of the shape, so that batch axes can be added in front without
    changing a plan. Negative padding crops. Sliding over the padded axis gives exactly `outputs`
    windows: `after` includes any overhang of a ceil mode.
    """

    position: int
    size: Size
    window: int
    stride: int
    dilation: int
    before: Size
    after: Size
    outputs: Size

    @property
    def span(self) -> int:
        return span_of(self.window, self.dilation)

    @property
    def reach(self) -> Size:
        """Distance from the first tap of the first window to the end of the last window."""
        return (self.outputs - 1) * self.stride + self.span

    @property
    def overrun(self) -> Size:
        """The trailing padding that is really read; negative where input is left unread."""
        return self.reach - self.before - self.size

    @property
    def is_static(self) -> bool:
        return is_static(self.size, self.before, self.after, self.outputs)

    @property
    def is_identity(self) -> bool:
        return (self.window, self.stride, self.before, self.outputs) == (1, 1, 0, self.size)

    @property
    def is_disjoint(self) -> bool:
        """Whether each window is a stretch of its own, so that a reshape separates them."""
        return self.span == self.window and (self.stride >= self.window or self.outputs == 1)

    @property
    def is_padded(self) -> bool:
        """Whether some tap may fall outside the data."""
        return not (surely_at_least(0, self.before) and surely_at_least(0, self.overrun))

    @property
    def may_skip_data(self) -> bool:
        """Whether two neighbouring taps may lie on opposite sides of the data."""
        return (
            self.dilation > 1 and self.is_padded and not surely_at_least(self.size, self.dilation)
        )

    @property
    def may_have_empty_windows(self) -> bool:
        return self.may_skip_data or not (
            surely_at_least(self.span - 1, self.before)
            and surely_at_least(self.span - 1, self.overrun)
        )


Axes: TypeAlias = tuple[Axis, ...]
KEEPING_SIZE = ("SAME", "SAME_LOWER", "CAUSAL", "CIRCULAR", "REFLECT")
"""The paddings that give `ceil(size / stride)` outputs."""


def span_of(window: int, dilation: int) -> int:
    return (window - 1) * dilation + 1


def placed_axis(
    position: int, size: Size, window: int, stride: int, dilation: int, before: Size, outputs: Size
) -> Axis:
    """An axis given by where its first window starts and how many there are."""
    axis = Axis(position, size, window, stride, dilation, before, 0, outputs)
    return replace(axis, after=axis.overrun)


def identity_axis(position: int, size: Size) -> Axis:
    """An axis whose windows are its elements."""
    return Axis(position, size, 1, 1, 1, 0, 0, size)


@functools.lru_cache(maxsize=1024)  # an eager call plans anew each time
def padded_axis(
    position: int,
    size: Size,
    window: int,
    stride: int,
    dilation: int,
    padding: str | tuple[int, int],
    rounding: str = "floor",
    name: str = "",
) -> Axis:
    """An axis given by its padding, checked.

    `padding` is a pair, "VALID" or one of `KEEPING_SIZE`, which ignore `rounding`. That is "floor",
    "ceil" (PyTorch and ONNX: a last window that starts beyond the data is dropped) or "ceil_keep"
    (MPSGraph and WebNN: it is kept). `name` names the axis in errors.
    """
    span = span_of(window, dilation)
    if padding in KEEPING_SIZE:
        outputs = ceil_div(size, stride)
        before, after = named_padding(padding, size, outputs, span, stride)
    else:
        before, after = (0, 0) if isinstance(padding, str) else padding
        slack = size + before + after - span
        outputs = larger(slack + (stride if rounding == "floor" else 2 * stride - 1), 0) // stride
        if rounding == "ceil":
            outputs = larger(outputs - 1, smaller(outputs, ceil_div(size + before, stride)))
        if rounding != "floor":
            needed = (outputs - 1) * stride + span - size - before
            after = smaller(larger(after, needed), needed + stride - 1)
    axis = Axis(position, size, window, stride, dilation, before, after, outputs)
    check_axis(axis, name)
    return axis if is_static(outputs) else replace(axis, outputs=larger(outputs, 0))


def sizes_that_give(
    outputs: Size, window: int, stride: int, dilation: int, padding: str | tuple[int, int]
) -> tuple[Size, Size]:
    """The smallest and the largest input that holds this many windows."""
    least = (outputs - 1) * stride + 1
    if padding not in KEEPING_SIZE:
        least += span_of(window, dilation) - 1 - (0 if isinstance(padding, str) else sum(padding))
    return larger(least, 1), least + stride - 1


def named_padding(
    name: str, size: Size, outputs: Size, span: int, stride: int
) -> tuple[Size, Size]:
    if name in ("SAME", "SAME_LOWER"):
        return same_padding(size, outputs, span, stride, name == "SAME_LOWER")
    return (span - 1, 0) if name == "CAUSAL" else ((span - 1) // 2, span // 2)


def same_padding(
    size: Size, outputs: Size, span: int, stride: int, odd_first: bool
) -> tuple[Size, Size]:
    total = larger((outputs - 1) * stride + span - size, 0)
    half = total // 2
    return (total - half, half) if odd_first else (half, total - half)


def check_axis(axis: Axis, name: str = "") -> None:
    """Refuse an axis that provably has no data, no outputs, or more than int32 can index."""
    where = f"axis {name or axis.position}"
    if surely_at_least(0, axis.size):
        raise ValueError(f"the input has size 0 along windowed {where}; it needs at least 1")
    if surely_at_least(0, axis.outputs):
        dilated = f" (spanning {axis.span} at dilation {axis.dilation})" * (axis.dilation > 1)
        raise ValueError(
            f"window {axis.window}{dilated} does not fit input size {axis.size} with padding "
            f"({axis.before}, {max(axis.after, 0) if axis.is_static else axis.after}) along "
            f"{where}; use a smaller window or more padding"
        )
    extent = max(axis.stride, axis.dilation, axis.span)
    if axis.is_static:
        extent = max(extent, axis.size + abs(axis.before) + abs(axis.after))
    if extent > INDEX_LIMIT:
        raise ValueError(
            f"size, window, stride, dilation and padding along {where} extend over {extent} "
            f"elements; the limit is {INDEX_LIMIT}"
        )


def output_shape(shape: Shape, axes: Axes) -> Shape:
    return with_sizes(shape, {axis.position: axis.outputs for axis in axes})


def input_shape(shape: Shape, axes: Axes) -> Shape:
    return with_sizes(shape, {axis.position: axis.size for axis in axes})


def are_runs_of_memory(axes: Axes) -> bool:
    """Whether the windows are consecutive runs of memory that cover the input."""
    first, *later = axes
    cover = all(
        a.is_disjoint and a.before == 0 and a.outputs * a.window == a.reach == a.size for a in axes
    )
    return cover and first.position == -len(axes) and all(axis.outputs == 1 for axis in later)


def is_mostly_padding(axes: Axes) -> bool:
    """Whether a padded copy of the input would be over twice the input and the output together."""
    if not all(axis.is_static for axis in axes):
        return False
    padded = math.prod(axis.reach for axis in axes)
    return bool(padded > 2 * (math.prod(a.size for a in axes) + math.prod(a.outputs for a in axes)))


def strides_over_padding(axes: Axes) -> bool:
    """Whether the outputs, a stride apart, lie mostly over padding."""
    return is_mostly_padding(tuple(replace(axis, window=1) for axis in axes))
