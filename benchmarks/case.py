"""One row of the benchmark: the same computation written three ways."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Scale:
    """How large to make the rows, and for which device."""

    gpu: bool = False
    quick: bool = False
    batch_factor: int = 1

    def batch(self, listed: int, on_gpu: int = 16) -> int:
        return 1 if self.quick else listed * self.batch_factor * (on_gpu if self.gpu else 1)

    def channels(self, listed: int) -> int:
        return min(listed, 32) if self.quick else listed


@dataclass(frozen=True)
class Case:
    """`lax` takes arrays of `shapes`, and `ours` a lowering and then the same arrays.

    `torch` takes them as `to_torch` permutes them, and `from_torch` permutes its output back.
    With `train`, a side returns its output and the gradient of every argument. `distributions` are
    means and deviations. A `network` goes through `accelerate` on our sides, needs no gradient of
    its images, and is checked by its output alone, since rounding grows through its gradients.
    """

    group: str
    name: str
    shapes: list[tuple[int, ...]]
    ours: Callable[..., Any]
    lax: Callable[..., Any]
    torch: Callable[..., Any] | None = None
    to_torch: list[tuple[int, ...]] = field(default_factory=list)
    from_torch: tuple[int, ...] = ()
    train: bool = True
    dtype: str = "float32"
    distributions: list[tuple[float, float]] = field(default_factory=list)
    tags: tuple[str, ...] = ()
    network: bool = False

    @property
    def title(self) -> str:
        return f"{self.group}: {self.name}"
