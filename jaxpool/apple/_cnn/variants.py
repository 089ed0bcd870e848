"""The transposed and the fully connected forms of MPSCNN's convolution layer."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxpool._ops.convolution import convolve
from jaxpool._plan.axis import Axes, Axis
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import Size, is_static, surely_at_least
from jaxpool.apple._checks import one_of, signed
from jaxpool.apple._cnn.convolution import MPSCNNConvolution
from jaxpool.apple._cnn.padding import MPSNNPaddingMethod, Window, transposed_by
from jaxpool.apple._enums import MPSDataType, MPSImageEdgeMode


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MPSCNNConvolutionTranspose(MPSCNNConvolution):
    """A convolution of the source with `stride - 1` zeros between its pixels.

    It takes the arguments of `MPSCNNConvolution`, with zero edges only. The weights are OHWI, O
    being this layer's outputs, and are not flipped: turn PyTorch's by 180 degrees. Calling it on
    size `n` gives `(n - 1) * stride + 1` under the default policy, `k - 1` more under `SIZE_FULL`
    and `k - 1` less under `SIZE_VALID_ONLY`.

    Attributes:
        kernel_offset_x: For `encode`, a shift of the windows in destination pixels, where `offset`
            shifts them in source pixels; likewise `kernel_offset_y`. PyTorch's padding `p` is
            `k // 2 - k + 1 + p`. Here and above, `k` is the dilated kernel size.
    """

    kernel_offset_x: int = 0
    kernel_offset_y: int = 0

    is_backwards = True
    _stored_types = (MPSDataType.FLOAT32,)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._clean(signed, "kernel_offset_x", "kernel_offset_y")
        self._clean(one_of(MPSImageEdgeMode, MPSImageEdgeMode.ZERO), "edge_mode")
        _require_ones(self, "sub_pixel_scale_factor")

    def _padded_axis(self, window: Window, size: Size) -> Axis:
        return transposed_by(self.padding, window, size)

    def _placed_axis(self, window: Window, size: Size, offset: int, written: Size) -> Axis:
        if surely_at_least(0, size):
            raise ValueError(
                f"the source has size 0 along axis {window.letter}; it needs at least 1"
            )
        shift = self.kernel_offset_y if window.letter == "H" else self.kernel_offset_x
        return window.place(written, offset * window.stride + shift + (window.span - 1) // 2, size)

    def _written_size(self, axis: Axis) -> Size:
        return axis.size

    def _sums(self, x: Array, weights: Array, bias: Array | None, axes: Axes) -> Any:
        # This is the adjoint of a convolution from our outputs to our inputs, flipped.
        groups = self.convolution_descriptor._groups
        outputs, height, width, inputs = weights.shape
        grouped = jnp.flip(weights, (1, 2)).reshape(groups, -1, height, width, inputs)
        kernel = jnp.moveaxis(grouped, 0, 3).reshape(outputs // groups, height, width, -1)
        plan = Convolution(
            axes, -1, (-3, -2, -4, -1), groups, name=type(self).__name__, transposed=True
        )
        return convolve(x, kernel, bias, plan, self.lowering, transposed=True)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MPSCNNFullyConnected(MPSCNNConvolution):
    """An `MPSCNNConvolution` whose kernel is as large as its source, so the result is 1 by 1.

    Its weights flatten the source in H, W, C order. Strides, dilation rates and groups must be 1.
    `padding`, `offset.x` and `offset.y` are ignored.
    """

    padding: Any = MPSNNPaddingMethod.SIZE_VALID_ONLY

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_ones(self, "stride_in_pixels_x", "stride_in_pixels_y", "groups")
        _require_ones(self, "dilation_rate_x", "dilation_rate_y", "sub_pixel_scale_factor")
        if self.channel_multiplier:
            raise TypeError("convolution_descriptor of MPSCNNFullyConnected must not be depthwise")

    def _padded_axis(self, window: Window, size: Size) -> Axis:
        if is_static(size) and size != window.size:
            raise ValueError(
                f"the source of MPSCNNFullyConnected must be as large as its kernel, "
                f"{window.size} along axis {window.letter}; got {size}"
            )
        return window.place(size, 0, 1)

    def _placed_axis(self, window: Window, size: Size, offset: int, written: Size) -> Axis:
        if written != 1:
            raise ValueError(
                f"MPSCNNFullyConnected writes one pixel, so the destination or clip_rect must have "
                f"size 1 along axis {window.letter}; got {written}"
            )
        return self._padded_axis(window, size)


def _require_ones(layer: MPSCNNConvolution, *names: str) -> None:
    for name in names:
        if (value := getattr(layer, name)) != 1:
            raise ValueError(f"{name} must be 1 for {type(layer).__name__}, got {value}")
