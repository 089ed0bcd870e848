"""The bins of adaptive pooling along one axis."""

import math
from dataclasses import dataclass

from jaxpool._plan.axis import Axis, check_axis, placed_axis
from jaxpool._plan.sizes import ceil_div

UNEVEN_BIN_LIMIT = 2**24
"""Their lengths are tables in the program."""


@dataclass(frozen=True, slots=True)
class Bins:
    """Bin `i` covers `floor(i * size / count)` up to `ceil((i + 1) * size / count)`."""

    position: int
    size: int
    count: int

    @property
    def longest(self) -> int:
        latest_start = self.count - math.gcd(self.size, self.count)  # into a row, in 1 / count
        return int(ceil_div(latest_start + self.size, self.count))

    @property
    def is_even(self) -> bool:
        """Whether the bins have one length and one spacing, as ordinary windows do."""
        return self.size >= self.count and self.size % self.count <= 1

    @property
    def mirrored(self) -> "Bins":
        """For each row, the bins that hold it."""
        return Bins(self.position, self.count, self.size)

    @property
    def axis(self) -> Axis:
        """The bins as windows: over the input if they are even, otherwise over its `Rows`."""
        if self.is_even:
            size, stride = self.size, self.size // self.count
        else:
            size, stride = self.count * self.longest, self.longest
        axis = placed_axis(self.position, size, self.longest, stride, 1, 0, self.count)
        check_axis(axis)
        return axis
