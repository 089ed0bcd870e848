"""The middle elements of windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jaxpool._plan.axis import Axes
from jaxpool._plan.footprints import Footprint


@dataclass(frozen=True, slots=True)
class Median:
    """Windows over `axes`, as in a `Pool`, of which a `footprint` keeps some taps."""

    axes: Axes
    name: str = ""
    footprint: Footprint | None = None

    @property
    def taps(self) -> int:
        return math.prod(axis.window for axis in self.axes)

    @property
    def kept(self) -> Sequence[int]:
        return self.footprint or range(self.taps)

    @property
    def is_padded(self) -> bool:
        return any(axis.is_padded for axis in self.axes)

    def has_one_middle(self, masked: bool) -> bool:
        """Whether every window surely holds an odd number of real elements."""
        return len(self.kept) % 2 == 1 and not masked and not self.is_padded
