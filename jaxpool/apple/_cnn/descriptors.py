"""MPSCNN's convolution descriptors."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxpool._arguments.values import Sizes, flag, integer, real
from jaxpool._plan.axis import Axes
from jaxpool._plan.sizes import Shape
from jaxpool.apple._checks import check_groups, height_and_width, instance_of, optional, shape_of
from jaxpool.apple._cnn.neurons import MPSNNNeuronDescriptor
from jaxpool.apple._cnn.padding import MPSNNPaddingMethod, Window, padded_by, padding_method
from jaxpool.apple._picture import Picture, draw
from jaxpool.apple._record import Record
from jaxpool.apple._weights import Weights, read_constants, read_weights

_SAME = MPSNNPaddingMethod.SIZE_SAME


@dataclass(frozen=True, kw_only=True, repr=False)
class BatchNormalization(Record):
    """The arguments of Apple's `setBatchNormalizationParametersForInference`.

    A layer applies them before its neuron, by folding them into its weights and bias.

    Attributes:
        mean: One value per output channel: an array, a list or a float32 file.
        variance: Likewise.
        gamma: Likewise, or None for ones.
        beta: Likewise, or None for zeros.
        epsilon: What is added to the variance.
        trainable: Have a layer start its own `gamma` and `beta` from these, as leaves that train.
            The mean and the variance never do.
    """

    mean: Weights
    variance: Weights
    gamma: Weights = None
    beta: Weights = None
    epsilon: float
    trainable: bool = False

    def __post_init__(self) -> None:
        self._clean(read_constants, "mean", "variance")
        self._clean(optional(read_constants), "gamma", "beta")
        self._clean(real, "epsilon")
        self._clean(flag, "trainable")
        for name in ("variance", "gamma", "beta"):
            if (values := getattr(self, name)) is not None and len(values) != len(self.mean):
                raise ValueError(
                    f"{name} must have as many values as mean, {len(self.mean)}; got {len(values)}"
                )
        if not min(self.variance) + self.epsilon > 0:
            raise ValueError(
                f"variance + epsilon must be above 0, got {min(self.variance)} + {self.epsilon}"
            )

    @functools.cached_property
    def _folding(self) -> Any:
        """Rows of mean, scale and shift, on the host. A gamma and beta that train are apart."""
        single = functools.partial(np.asarray, dtype=np.float32)
        gamma, beta = (None, None) if self.trainable else (self.gamma, self.beta)
        scale = single(gamma or 1) / np.sqrt(single(self.variance) + single(self.epsilon))
        return np.stack(np.broadcast_arrays(single(self.mean), scale, single(beta or 0)))


@dataclass(frozen=True, kw_only=True, repr=False)
class MPSCNNConvolutionDescriptor(Record):
    """The shape of a convolution, and what is fused into it. X is width and Y is height.

    Attributes:
        kernel_width: Taps along the width; likewise `kernel_height`.
        input_feature_channels: The channels read.
        output_feature_channels: The channels written.
        stride_in_pixels_x: The step between windows; likewise `stride_in_pixels_y`.
        dilation_rate_x: The step between taps; likewise `dilation_rate_y`.
        groups: How many independent groups the channels form. With more than one, each group's
            input and output channels must be a multiple of 4.
        fused_neuron_descriptor: The activation function, or None.
        batch_normalization: Statistics that are applied before the neuron, or None.

    Examples:
        >>> from jaxpool import apple
        >>> d = apple.MPSCNNConvolutionDescriptor(
        ...     kernel_width=5, input_feature_channels=3, output_feature_channels=8
        ... )
        >>> d.weights_shape, d.output_shape((1, 6, 9, 3))
        ((8, 3, 5, 3), (1, 6, 9, 8))
    """

    kernel_width: int = 3
    kernel_height: int = 3
    input_feature_channels: int
    output_feature_channels: int
    stride_in_pixels_x: int = 1
    stride_in_pixels_y: int = 1
    dilation_rate_x: int = 1
    dilation_rate_y: int = 1
    groups: int = 1
    fused_neuron_descriptor: MPSNNNeuronDescriptor | None = None
    batch_normalization: BatchNormalization | None = None

    def __post_init__(self) -> None:
        self._clean(integer, "kernel_width", "kernel_height", "groups")
        self._clean(integer, "input_feature_channels", "output_feature_channels")
        self._clean(integer, "stride_in_pixels_x", "stride_in_pixels_y")
        self._clean(integer, "dilation_rate_x", "dilation_rate_y")
        self._clean(optional(instance_of(MPSNNNeuronDescriptor)), "fused_neuron_descriptor")
        self._clean(optional(instance_of(BatchNormalization)), "batch_normalization")
        self._check_channels()
        neuron, statistics = self.fused_neuron_descriptor, self.batch_normalization
        for name, values in (
            ("fused_neuron_descriptor", neuron and neuron.data),
            ("batch_normalization", statistics and statistics.mean),
        ):
            if values and len(values) != self.output_feature_channels:
                raise ValueError(
                    f"{name} must have a value for each of the {self.output_feature_channels} "
                    f"output_feature_channels, got {len(values)}"
                )

    @property
    def weights_shape(self) -> tuple[int, int, int, int]:
        """The OHWI shape of a layer's weights. I counts the input channels of one group."""
        inputs = self.input_feature_channels // self._groups
        return self.output_feature_channels, self.kernel_height, self.kernel_width, inputs

    def output_shape(self, shape: Sequence[int], padding: Any = _SAME) -> Shape:
        """The shape that an `MPSCNNConvolution` with this `padding` gives for NHWC `shape`."""
        source = shape_of("shape", shape, "NHWC", 3)
        if source[-1] != self.input_feature_channels:
            raise ValueError(
                f"shape must end in input_feature_channels={self.input_feature_channels}, "
                f"got {source}"
            )
        sizes = (axis.outputs * self._scale for axis in self._axes(source[-3:-1], padding))
        return (*source[:-3], *sizes, self._written_channels)

    def picture(self, input_size: Sizes, padding: Any = _SAME) -> Picture:
        """A drawing of the windows that `padding` lays on an input of `(height, width)`."""
        return draw(self._axes(height_and_width("input_size", input_size), padding))

    @property
    def _groups(self) -> int:
        return self.groups

    @property
    def _scale(self) -> int:
        return 1

    @property
    def _written_channels(self) -> int:
        return self.output_feature_channels // self._scale**2

    @property
    def _windows(self) -> tuple[Window, Window]:
        return (
            Window(-3, self.kernel_height, self.stride_in_pixels_y, self.dilation_rate_y),
            Window(-2, self.kernel_width, self.stride_in_pixels_x, self.dilation_rate_x),
        )

    def _axes(self, sizes: Shape, padding: Any) -> Axes:
        method = padding_method("padding", padding)
        return tuple(padded_by(method, *pair) for pair in zip(self._windows, sizes))

    def _read_weights(self, name: str, value: Weights, stored: Any = np.float32) -> Any:
        shape, groups = self.weights_shape, self._groups
        single = [shape[:3], (shape[0], 1, *shape[1:3])] * (shape[3] == 1)
        return read_weights(name, value, shape, "OHWI", *single, groups=groups, stored=stored)

    def _read_per_channel(self, name: str, value: Weights) -> Any:
        shape = (self.output_feature_channels,)
        return None if value is None else read_weights(name, value, shape, "one per output channel")

    def _check_channels(self) -> None:
        for name in ("input_feature_channels", "output_feature_channels"):
            count = getattr(self, name)
            check_groups("groups", self.groups, **{name: count})
            if self.groups > 1 and count // self.groups % 4:
                raise ValueError(
                    f"{name}={count} with groups={self.groups} gives {count // self.groups} "
                    "channels per group, which must be a multiple of 4; for one channel per "
                    "group, use MPSCNNDepthWiseConvolutionDescriptor"
                )


@dataclass(frozen=True, kw_only=True, repr=False)
class MPSCNNDepthWiseConvolutionDescriptor(MPSCNNConvolutionDescriptor):
    """An `MPSCNNConvolutionDescriptor` that filters each channel by itself.

    As on Apple's devices, `groups` is 1 and the two channel counts are equal. The weights are
    `[channels][height][width]`.
    """

    @property
    def channel_multiplier(self) -> int:
        """Output channels for each input channel."""
        return self.output_feature_channels // self.input_feature_channels

    @property
    def _groups(self) -> int:
        return self.input_feature_channels

    def _check_channels(self) -> None:
        if self.groups != 1:
            raise ValueError(f"groups must be 1 for a depthwise convolution, got {self.groups}")
        if self.output_feature_channels != self.input_feature_channels:
            raise ValueError(
                f"output_feature_channels must equal input_feature_channels="
                f"{self.input_feature_channels}, got {self.output_feature_channels}: MPSCNN "
                "supports only a channel multiplier of 1; MPSGraph and ML Compute take any"
            )


@dataclass(frozen=True, kw_only=True, repr=False)
class MPSCNNSubPixelConvolutionDescriptor(MPSCNNConvolutionDescriptor):
    """An `MPSCNNConvolutionDescriptor` whose output channels are spread over a larger image.

    The order is TensorFlow's `depth_to_space`, not PyTorch's `pixel_shuffle`. Bias, statistics
    and slopes have one value for each of the `output_feature_channels`.

    Attributes:
        sub_pixel_scale_factor: `r`: the result is `r` times as high and wide, and has
            `output_feature_channels / r**2` channels.
    """

    sub_pixel_scale_factor: int = 1

    @property
    def _scale(self) -> int:
        return self.sub_pixel_scale_factor

    def _check_channels(self) -> None:
        super()._check_channels()
        self._clean(integer, "sub_pixel_scale_factor")
        multiple = self._scale**2 * (4 if self.groups > 1 else 1)
        if self.output_feature_channels % multiple:
            raise ValueError(
                f"output_feature_channels must be a multiple of {multiple} for "
                f"sub_pixel_scale_factor={self._scale} and groups={self.groups}, got "
                f"{self.output_feature_channels}"
            )
