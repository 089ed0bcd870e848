"""What an operation is to compute. Plans are hashable and serve as static arguments."""

import math
from dataclasses import dataclass, replace
from typing import Any

from jaxpool._plan.axis import Axes, placed_axis
from jaxpool._plan.bins import Bins
from jaxpool._plan.sizes import Size


@dataclass(frozen=True, slots=True)
class Pool:
    """Windows over `axes`, which are in storage order; every other axis is a batch axis.

    `reduction` is "sum", "max" or "min". `name` is the user's operation, for `explain`; steps that
    only serve another one have none.
    """

    axes: Axes
    reduction: str = "sum"
    name: str = ""

    @property
    def taps(self) -> int:
        return math.prod(axis.window for axis in self.axes)

    def over(self, axes: Axes) -> "Pool":
        return replace(self, axes=axes)

    @property
    def flattened(self) -> "Pool":
        """The same pool for an array whose last axis holds one window."""
        return self.over((placed_axis(-1, self.taps, self.taps, 1, 1, 0, 1),))


@dataclass(frozen=True, slots=True)
class Convolution:
    """A cross-correlation. Positions count from the end of the shape, as in `Axis`.

    `kernel_positions` gives the kernel's axis for each of `axes`, then its I and O axes. The first
    `mapped` axes of every operand pair kernels with data, as `vmap` does. Data axes that have no
    other role are batch axes. `integer_types` are those that integer operands had before they
    were widened to the result's type. `transposed` says that the user's operation, `name`, is the
    adjoint of this one. It may be `causal` if it is padded on one side only, or was beforehand.
    """

    axes: Axes
    channel_position: int
    kernel_positions: tuple[int, ...]
    groups: int = 1
    precision: Any = None
    name: str = ""
    mapped: int = 0
    integer_types: tuple[str, ...] = ()
    transposed: bool = False
    causal: bool = False

    @property
    def taps(self) -> int:
        return math.prod(axis.window for axis in self.axes)


@dataclass(frozen=True, slots=True)
class Rows:
    """Each bin's rows in turn, filled up with zeros to the longest bin.

    If `transposed`, the sum of each row's copies in such an array.
    """

    bins: Bins
    transposed: bool = False

    @property
    def size(self) -> int:
        """Of the result."""
        return self.bins.size if self.transposed else self.bins.count * self.bins.longest


@dataclass(frozen=True, slots=True)
class Slots:
    """A last axis of `size` slots, addressed by an array of indices."""

    size: Size
    name: str = ""


@dataclass(frozen=True, slots=True)
class Collapse:
    """A sum over the axes at `positions`, which are kept with size 1."""

    positions: tuple[int, ...]
