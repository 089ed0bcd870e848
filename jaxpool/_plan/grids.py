"""Samples of an image at the points of a grid."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxpool._plan.sizes import Shape

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
PADDINGS = ("zeros", "border", "reflection")


class Sampler(NamedTuple):
    """The arguments of `grid_sample`, by PyTorch's names."""

    method: str
    padding: str
    align_corners: bool


@dataclass(frozen=True, slots=True)
class Grid:
    """Images and samples have their channels last or, as `planes`, before the windowed axes.

    `composed(kind, plan, lowering, *arrays)` computes each primitive from others.
    """

    sizes: Shape
    sampler: Sampler
    planes: bool
    composed: Callable[..., Any] = field(repr=False)
    name: str = "grid_sample"

    @property
    def positions(self) -> range:
        """Of the windowed axes."""
        return range(self.planes - 1 - len(self.sizes), self.planes - 1)

    @property
    def channel_position(self) -> int:
        return -1 - self.planes * len(self.sizes)
