"""One form of a convolution to be lowered, and the facts that methods ask about."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._backends.channels_last import ChannelsLast
from jaxpool._backends.method import Need, Problem
from jaxpool._plan.plans import Convolution
from jaxpool._plan.roles import ROLES
from jaxpool._plan.sizes import is_static

FORMS = tuple(ROLES)


@dataclass(frozen=True)
class ConvProblem(Problem):
    """`plan` is the `given` one with channels last. `inputs` and `outputs` are those of a group."""

    given: Convolution
    layout: ChannelsLast
    batch: Any
    inputs: Any
    outputs: Any

    @classmethod
    def of(cls, p: Problem) -> "ConvProblem":
        (a, b, *_), separate = p.operands, p.target.partitioned and p.mode != "apple"
        layout = ChannelsLast(p.kind, a.shape, b.shape, p.plan, separate)
        (batch, *_), (*_, inputs, outputs) = layout.shapes["input"], layout.shapes["kernel"]
        known: dict[str, Any] = vars(p) | dict(plan=layout.plan, given=p.plan, layout=layout)
        return cls(**known, batch=batch, inputs=inputs, outputs=outputs // layout.plan.groups)

    @property
    def phases(self) -> int:
        return math.prod(int(axis.stride) for axis in self.plan.axes)

    @property
    def is_static(self) -> bool:
        return is_static(self.plan.groups) and super().is_static

    @property
    def is_dilated(self) -> bool:
        return any(axis.span > axis.window for axis in self.plan.axes)

    @property
    def is_depthwise(self) -> bool:
        return bool(self.inputs == self.outputs == 1)

    @property
    def is_mapped(self) -> bool:
        return bool(self.plan.groups != self.given.groups)

    def apply(self, form: Callable[..., Array], *arrays: Array, **more: Any) -> Array:
        """`form(a, b, plan, flags)` on the arrays, in the layout and the type that it needs."""
        form = partial(form, **{"flags": self.flags, **more})
        # GPUs and TPUs accumulate half precision in float32 by themselves.
        if self.target.family in ("gpu", "other") and self.mode != "apple":
            return self.layout.apply(form, *arrays)
        return self.layout.apply(form, *map(widened, arrays)).astype(arrays[0].dtype)


@dataclass(frozen=True)
class Forms:
    """The `run` of a method that has a function for each form, or for some."""

    forward: Any = None
    input_gradient: Any = None
    kernel_gradient: Any = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.forward, self.input_gradient, self.kernel_gradient))

    def of(self, p: ConvProblem) -> Any:
        return dict(zip(FORMS, self))[p.kind]

    def __call__(self, p: ConvProblem, *arrays: Array, **more: Any) -> Array:
        return p.apply(self.of(p), *arrays, **more)


SEGMENTED = Need(lambda p: len(p.operands) == 3)
GROUPED = Need(lambda p: p.plan.groups != 1, "there are no groups")
DENSE = Need(lambda p: p.plan.groups == 1, "there are groups")
STRIDED = Need(lambda p: p.phases > 1, "there is no stride")
FAST_TRANSFORMS = (
    Need(
        lambda p: all(level == lax.Precision.DEFAULT for level in p.plan.precision or ()),
        "the precision asks for direct sums",
    ),
    Need(lambda p: not p.plan.causal, "later inputs would change the last bits of earlier results"),
)
