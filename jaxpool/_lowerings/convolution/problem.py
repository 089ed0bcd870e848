"""One form of a convolution to be lowered, and the facts that its table asks about."""

import math
from collections.abc import Callable
from functools import partial
from types import ModuleType

from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._arrays.style import Style
from jaxpool._lowerings.convolution.channels_last import ChannelsLast
from jaxpool._lowerings.method import Need
from jaxpool._lowerings.situation import Situation
from jaxpool._plan.plans import Convolution
from jaxpool._plan.roles import ROLES
from jaxpool._plan.sizes import is_static

_FORM_NAMES = dict(zip(ROLES, ("forward", "input_gradient", "kernel_gradient")))


class Convolving:
    """`plan` is channels last, with `inputs` and `outputs` channels per group."""

    def __init__(self, given: Convolution, situation: Situation) -> None:
        a, b = situation.operands
        separate = situation.target.partitioned and situation.mode != "apple"
        self.given, self.situation = given, situation
        self.kind = situation.kind
        self.layout = ChannelsLast(situation.kind, a.shape, b.shape, given, separate)
        self.plan = self.layout.plan
        *_, self.inputs, outputs = self.layout.shapes["kernel"]
        self.outputs = outputs // self.plan.groups
        self.batch = self.layout.shapes["input"][0]
        self.is_mapped = self.plan.groups != given.groups

    @property
    def phases(self) -> int:
        return math.prod(axis.stride for axis in self.plan.axes)

    @property
    def has_static_axes(self) -> bool:
        return all(axis.is_static for axis in self.plan.axes)

    @property
    def is_static(self) -> bool:
        return is_static(self.plan.groups) and self.has_static_axes

    @property
    def is_dilated(self) -> bool:
        return any(axis.span > axis.window for axis in self.plan.axes)

    @property
    def is_depthwise(self) -> bool:
        return bool(self.inputs == self.outputs == 1)

    def form_in(self, module: ModuleType) -> Callable[..., Array]:
        """The function of a method's module that computes this form."""
        form: Callable[..., Array] = getattr(module, _FORM_NAMES[self.kind])
        return form

    def apply(self, form: Callable[..., Array], style: Style, *arrays: Array) -> Array:
        """`form(a, b, plan, style)` on the arrays, in the layout and the type that it needs."""
        form, dtype = partial(form, style=style), arrays[0].dtype
        # GPUs and TPUs accumulate half precision in float32 by themselves.
        if self._family in ("gpu", "other"):
            return self.layout.apply(form, *arrays)
        return self.layout.apply(form, *map(widened, arrays)).astype(dtype)

    @property
    def _family(self) -> str:
        return "apple" if self.situation.mode == "apple" else self.situation.target.family


def _allows_fast_transforms(p: Convolving) -> bool:
    levels = p.plan.precision or ()
    return all(level == lax.Precision.DEFAULT for level in levels)


FAST_TRANSFORMS: tuple[Need[Convolving], ...] = (
    Need(_allows_fast_transforms, "the precision asks for direct sums"),
    Need(lambda p: not p.plan.causal, "later inputs would change the last bits of earlier results"),
)
