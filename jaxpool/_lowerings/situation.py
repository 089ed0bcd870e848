"""What a choice is made from."""

from dataclasses import dataclass
from typing import Any, Protocol

from jaxpool._arrays.style import Style
from jaxpool._lowerings.target import Target
from jaxpool._plan.axis import Axes
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import Shape, ceil_div

MODES = ("cpu", "gpu", "several", "apple", "lax")
TUNED = ("cpu", "gpu")


class Operand(Protocol):
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> Any: ...


@dataclass(frozen=True, slots=True)
class Situation:
    kind: Kind
    operands: tuple[Operand, ...]
    lowering: str
    target: Target

    @property
    def is_free(self) -> bool:
        """Whether the user left the form to us."""
        return self.lowering in ("auto", "xla")

    @property
    def mode(self) -> str:
        """One of `MODES`: a form that was asked for, or the family of platforms to tune for."""
        if not self.is_free:
            return self.lowering
        return "lax" if self.target.family == "other" else self.target.family

    @property
    def why_untuned(self) -> str:
        if not self.is_free:
            return f'lowering="{self.lowering}" was asked for'
        if self.mode == "apple":
            return "the form that Apple's GPU plugins accept"
        return "no other form is known to be faster here"

    def splits_evenly(self, axes: Axes) -> bool:
        """Whether a reshape can cut the axes into strides. If not, XLA gathers a sharded one."""
        strided = [axis for axis in axes if axis.stride > 1 and axis.is_static]
        counts = (n for axis in strided for n in (axis.outputs, ceil_div(axis.size, axis.stride)))
        return all(self.target.devices.shardable(count) == count for count in counts)

    @property
    def style(self) -> Style:
        return Style(
            low_rank=self.mode == "apple",
            barriers=self.mode == "cpu",
            on_cpu=self.mode in ("cpu", "several"),
            loses_nan="cpu" in self.target.platforms,
            devices=self.target.devices,
        )
