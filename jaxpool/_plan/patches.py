"""Windows copied out in full, and the steps that long ones are copied in."""

import math
from dataclasses import dataclass, replace

from jaxpool._plan.axis import Axes, Axis, placed_axis
from jaxpool._plan.sizes import ceil_div


@dataclass(frozen=True, slots=True)
class Patches:
    """Each of `axes` becomes its windows, and an axis of taps is appended for each.

    Positions are those of the array without tap axes. `name` is the user's operation.
    """

    axes: Axes
    name: str = ""

    @property
    def taps(self) -> int:
        return math.prod(axis.window for axis in self.axes)


def behind_taps(axis: Axis, count: int) -> Axis:
    """The same axis of an array that has had `count` tap axes appended."""
    return replace(axis, position=axis.position - count)


def in_pieces(axis: Axis, parts: int = 8) -> tuple[Axis, Axis]:
    """Two axes to unfold in turn, whose taps are the high and the low digit of a tap's number.

    The first makes up to `parts` shifted copies, and the second takes a piece of each window from
    every copy. The last piece may run past the window.
    """
    piece = ceil_div(axis.window, parts)
    reach = replace(axis, window=piece).reach
    count, distance = ceil_div(axis.window, piece), piece * axis.dilation
    return (
        placed_axis(axis.position, axis.size, count, 1, distance, axis.before, reach),
        placed_axis(axis.position - 1, reach, piece, axis.stride, axis.dilation, 0, axis.outputs),
    )


def strides_touched(axis: Axis) -> int:
    """How many stretches of one stride, from a window's start on, hold a tap of it."""
    return min(axis.window, int(ceil_div(axis.span, axis.stride)))
