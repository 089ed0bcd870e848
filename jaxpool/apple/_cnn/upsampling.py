"""MPSCNN's upsampling layers."""

from dataclasses import dataclass
from typing import Any, ClassVar

from jax import Array

from jaxpool._arguments.values import flag, integer
from jaxpool._ops.pooling import as_inexact
from jaxpool._ops.resizing import resize
from jaxpool._plan.axis import Axes, Axis
from jaxpool._plan.resizing import Resize, scaling
from jaxpool._plan.sizes import Size
from jaxpool.apple._cnn.padding import Window
from jaxpool.apple._cnn.pointwise import Pointwise


@dataclass(frozen=True, kw_only=True, repr=False)
class Upsampling(Pointwise):
    """Its windows lie on the enlarged source."""

    integer_scale_factor_x: int = 1
    integer_scale_factor_y: int = 1
    align_corners: bool = False

    _method: ClassVar[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._clean(integer, "integer_scale_factor_x", "integer_scale_factor_y")
        self._clean(flag, "align_corners")
        if self.align_corners and self._method == "nearest":
            raise ValueError("align_corners is for MPSCNNUpsamplingBilinear, which interpolates")

    def _factor(self, window: Window) -> int:
        return self.integer_scale_factor_y if window.letter == "H" else self.integer_scale_factor_x

    def _padded_axis(self, window: Window, size: Size) -> Axis:
        return super()._padded_axis(window, size * self._factor(window))

    def _placed_axis(self, window: Window, size: Size, offset: int, written: Size) -> Axis:
        factor = self._factor(window)
        return super()._placed_axis(window, size * factor, offset * factor, written)

    def _apply(self, x: Array, axes: Axes, constants: Any) -> Array:
        x, how = as_inexact(x), (self._method, "jax", False, self.align_corners)
        scalings = (scaling(a.position, x.shape[a.position], a.size, *how) for a in axes)
        plan = Resize(tuple(filter(None, scalings)), name=type(self).__name__)
        return super()._apply(
            resize(x, plan, self.lowering) if plan.scalings else x, axes, constants
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class MPSCNNUpsamplingNearest(Upsampling):
    """Repeats each pixel. It also takes the keywords of `MPSCNNKernel`.

    `offset` is the source pixel whose first copy is written first.

    Attributes:
        integer_scale_factor_x: How many times wider the result is; likewise
            `integer_scale_factor_y`.
    """

    _method = "nearest"


@dataclass(frozen=True, kw_only=True, repr=False)
class MPSCNNUpsamplingBilinear(Upsampling):
    """Interpolates linearly, as PyTorch does. It takes the keywords of `MPSCNNUpsamplingNearest`.

    Attributes:
        align_corners: Give the result the corner pixels of the source.
    """

    _method = "linear"
