"""Padding that is made of copies of the data."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from jaxpool._plan.axis import Axis
from jaxpool._plan.sizes import Size, is_static, larger, smaller


@dataclass(frozen=True, slots=True)
class Frame:
    """`count` places from `start` on, along an axis whose `size` elements lie at 0 and up.

    It is filled as `jnp.pad` does in `mode`: "reflect", "symmetric", "edge" or "wrap".
    """

    position: int
    size: Size
    start: Size
    count: Size
    mode: str

    @property
    def period(self) -> Size:
        mirrored = 2 * self.size if self.mode == "symmetric" else larger(2 * self.size - 2, 1)
        return self.size if self.mode == "wrap" else mirrored

    @property
    def is_static(self) -> bool:
        return is_static(self.size, self.start, self.count)

    def holding(self, axis: Axis) -> Axis:
        """The same windows over this frame, which has all that they read."""
        after = smaller(axis.after + axis.size - self.start - self.count, 0)
        return replace(axis, size=self.count, before=axis.before + self.start, after=after)


@dataclass(frozen=True, slots=True)
class Edges:
    """An array in its frames or, if `transposed`, the sum of each element's copies in those."""

    frames: tuple[Frame, ...]
    transposed: bool = False

    @property
    def sizes(self) -> dict[int, Size]:
        """Of the result, by position."""
        return {f.position: f.size if self.transposed else f.count for f in self.frames}


class Run(NamedTuple):
    """`length` places from `at` on hold the elements from `lowest` on.

    They ascend if `step` is 1 and descend if it is -1. At 0 all are the same element.
    """

    at: int
    length: int
    lowest: int
    step: int


def runs(frame: Frame) -> list[Run]:
    found: list[Run] = []
    at = 0
    while at < frame.count:
        first, step, available = _run_from(frame.start + at, frame)
        length = min(available or frame.count, frame.count - at)
        found.append(Run(at, length, first - (length - 1) * (step < 0), step))
        at += length
    return found


def _run_from(place: int, frame: Frame) -> tuple[int, int, int | None]:
    """The element at `place`, the step to the next, and for how long that goes on, if it ends."""
    size, mode = frame.size, frame.mode
    if size == 1 or (mode == "edge" and place >= size):
        return size - 1, 0, None
    if mode == "edge" and place < 0:
        return 0, 0, -place
    phase = place % frame.period
    if phase < size:
        return phase, 1, size - phase
    return frame.period - phase - (mode == "symmetric"), -1, frame.period - phase
