"""MPSCNN's convolution layer."""

import os
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._arguments.arrays import array
from jaxpool._ops.convolution import convolve
from jaxpool._ops.edges import repeat_edges
from jaxpool._ops.pooling import as_inexact
from jaxpool._plan.axis import Axes, Axis
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import Shape, Size, ceil_div, surely_at_least
from jaxpool._primitives.rounding import round_to_half
from jaxpool.apple._checks import instance_of, member, one_of
from jaxpool.apple._cnn.data_source import load_arguments
from jaxpool.apple._cnn.descriptors import BatchNormalization, MPSCNNConvolutionDescriptor
from jaxpool.apple._cnn.kernel import MPSCNNKernel
from jaxpool.apple._cnn.neurons import NO_NEURON, MPSNNNeuronDescriptor, activate, without_slopes
from jaxpool.apple._cnn.padding import Window
from jaxpool.apple._enums import (
    MPSCNNConvolutionFlags,
    MPSDataType,
    MPSImageEdgeMode,
)
from jaxpool.apple._enums import MPSNNConvolutionAccumulatorPrecisionOption as Accumulator
from jaxpool.apple._weights import Weights, on_device, write_floats

AnyConvolution = TypeVar("AnyConvolution", bound="MPSCNNConvolution")
File = str | os.PathLike[str]

_OHWI = (-3, -2, -1, -4)
_HALF, _SINGLE = MPSDataType.FLOAT16, MPSDataType.FLOAT32
_ROUNDS_TO_INFINITY = 65520
_FILES = {
    "weights_file": "kernel_weights",
    "bias_file": "bias_terms",
    "slopes_file": "prelu_slopes",
    "gamma_file": "gamma",
    "beta_file": "beta",
}
"""The leaf that each file holds."""


def _described(name: str, default: Any = None) -> Any:
    def read(layer: "MPSCNNConvolution") -> Any:
        return getattr(layer.convolution_descriptor, name, default)

    return property(read, doc=f"The descriptor's `{name}`.")


def _neuron_parameter(name: str) -> Any:
    def read(layer: "MPSCNNConvolution") -> Any:
        value = getattr(layer._neuron, name)
        return 1.0 if value is None else value

    return property(read, doc=f"The neuron's `{name}`, or 1 if it has none.")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MPSCNNConvolution(MPSCNNKernel):
    """A convolution with its bias, batch normalization and neuron, on NHWC images.

    It is a pytree whose leaves are `kernel_weights`, `bias_terms` and `prelu_slopes`, in float32,
    and with a trainable batch normalization `gamma` and `beta`.
    Applying it folds the batch normalization in and rounds the weights to float16, as Apple's
    devices do; gradients pass straight through the rounding. The result has the source's float
    type. It also takes the keywords of `MPSCNNKernel`, and has the descriptor's sizes as
    properties.

    Attributes:
        convolution_descriptor: The geometry, neuron and batch normalization.
        kernel_weights: Flat or OHWI: an array, a list, or the bytes or path of a little-endian
            float32 file. The layer keeps them as OHWI.
        bias_terms: One value per output channel, in the same forms, or None.
        flags: Must be 0, as Apple defines no others.
        prelu_slopes: For a PReLU neuron, one slope per output channel. By default they are taken
            out of the neuron's descriptor.
        gamma: For a trainable batch normalization, its scales, in the same forms. By default they
            are the descriptor's; likewise `beta`.
        kernel_weights_data_type: `"float16"`, or `"float32"` for no rounding.
        bias_terms_data_type: `"float32"`, or `"float16"` to round the bias too.
        accumulator_precision_option: `"float"` or `"half"`. Sums are float32 with either.

    Examples:
        >>> from jaxpool import apple
        >>> d = apple.MPSCNNConvolutionDescriptor(
        ...     kernel_width=2, kernel_height=1, input_feature_channels=1, output_feature_channels=1
        ... )
        >>> layer = apple.MPSCNNConvolution(convolution_descriptor=d, kernel_weights=[10, 1])
        >>> layer([[[[1], [2], [3]]]]).ravel().tolist()
        [1.0, 12.0, 23.0]
    """

    convolution_descriptor: MPSCNNConvolutionDescriptor
    kernel_weights: Weights
    bias_terms: Weights = None
    flags: MPSCNNConvolutionFlags | str | int = MPSCNNConvolutionFlags.NONE
    prelu_slopes: Weights = None
    kernel_weights_data_type: Any = _HALF
    bias_terms_data_type: Any = _SINGLE
    accumulator_precision_option: Accumulator | str | int = Accumulator.FLOAT
    gamma: Weights = None
    beta: Weights = None

    _stored_types: ClassVar[tuple[MPSDataType, ...]] = (_SINGLE, _HALF, MPSDataType.UINT8)
    """What a data source may hold."""

    kernel_width = _described("kernel_width")
    kernel_height = _described("kernel_height")
    input_feature_channels = _described("input_feature_channels")
    output_feature_channels = _described("output_feature_channels")
    stride_in_pixels_x = _described("stride_in_pixels_x")
    stride_in_pixels_y = _described("stride_in_pixels_y")
    dilation_rate_x = _described("dilation_rate_x")
    dilation_rate_y = _described("dilation_rate_y")
    groups = _described("groups")
    fused_neuron_descriptor = _described("fused_neuron_descriptor")
    sub_pixel_scale_factor = _described("sub_pixel_scale_factor", 1)
    channel_multiplier = _described("channel_multiplier", 0)
    neuron_parameter_a = _neuron_parameter("a")
    neuron_parameter_b = _neuron_parameter("b")
    neuron_parameter_c = _neuron_parameter("c")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._clean(instance_of(MPSCNNConvolutionDescriptor), "convolution_descriptor")
        self._clean(one_of(MPSCNNConvolutionFlags), "flags")
        self._clean(one_of(MPSDataType, _HALF, _SINGLE), "kernel_weights_data_type")
        self._clean(one_of(MPSDataType, _HALF, _SINGLE), "bias_terms_data_type")
        self._clean(one_of(Accumulator), "accumulator_precision_option")
        half_sums = self.accumulator_precision_option == Accumulator.HALF
        if half_sums and self.kernel_weights_data_type == _SINGLE:
            raise ValueError(
                "accumulator_precision_option must be FLOAT for kernel_weights_data_type FLOAT32, "
                "got HALF"
            )
        self._take_slopes()
        self._take_gamma_and_beta()
        self._clean(self.convolution_descriptor._read_weights, "kernel_weights")
        self._clean(self.convolution_descriptor._read_per_channel, *self._leaves[1:])
        self._check_half_range()
        self._clean(lambda _, values: on_device(values, self.device), *self._leaves)

    @classmethod
    def from_data_source(
        cls: type[AnyConvolution], weights: Any, **arguments: Any
    ) -> AnyConvolution:
        """Apple's `init(device:weights:)`: a layer from an `MPSCNNConvolutionDataSource`.

        `arguments` are the constructor's other keywords.
        """
        return cls(**load_arguments(weights, *cls._stored_types), **arguments)

    @property
    def neuron_type(self) -> Any:
        """The fused neuron's `MPSCNNNeuronType`."""
        return self._neuron.neuron_type

    def replace(self: AnyConvolution, **changes: Any) -> AnyConvolution:
        """A validated copy with some arguments changed.

        A new neuron brings its own slopes, and a new batch normalization its own gamma and beta.
        """
        descriptor = changes.get("convolution_descriptor", self.convolution_descriptor)
        if getattr(descriptor, "fused_neuron_descriptor", None) != self.fused_neuron_descriptor:
            changes.setdefault("prelu_slopes", None)
        if getattr(descriptor, "batch_normalization", None) != self._statistics:
            changes = {"gamma": None, "beta": None} | changes
        return super().replace(**changes)

    def reload_weights_and_biases(self: AnyConvolution, weights: Any) -> AnyConvolution:
        """A copy with the weights and bias that the data source `weights` holds now.

        All else stays as it is: geometry, neuron, slopes, statistics and rounding.
        """
        loaded = load_arguments(weights, *self._stored_types)
        needed, found = self.convolution_descriptor.weights_shape, loaded["kernel_weights"].shape
        if found != needed:
            raise ValueError(
                f"weights must describe the layer's OHWI shape {needed}, got {found}; "
                "from_data_source builds a layer of another shape"
            )
        return self.replace(
            kernel_weights=loaded["kernel_weights"], bias_terms=loaded["bias_terms"]
        )

    def write_weights(
        self,
        weights_file: File,
        bias_file: File | None = None,
        slopes_file: File | None = None,
        *,
        gamma_file: File | None = None,
        beta_file: File | None = None,
        data_type: Any = "float32",
    ) -> None:
        """Write the flat little-endian files that Apple's initializers, and ours, read.

        The weights are OHWI, and not folded. Each array that the layer has needs a file. A layer
        without a bias writes zeros to `bias_file`. With `data_type="float16"` the weights are
        rounded, for a data source of that type; the other files are always float32.
        """
        stored = member(MPSDataType, "data_type", data_type, _SINGLE, _HALF)
        files = dict(zip(_FILES, (weights_file, bias_file, slopes_file, gamma_file, beta_file)))
        # Training may have changed the leaves in any way, so check them as new ones.
        layer = self.replace()
        arrays = {name: getattr(layer, leaf) for name, leaf in _FILES.items()}
        for name, leaf in _FILES.items():
            if files[name] is None and arrays[name] is not None:
                raise TypeError(f"{name} is required, since this layer has {leaf}")
            if files[name] is not None and arrays[name] is None and name != "bias_file":
                owner = "PRELU" if name == "slopes_file" else "a trainable batch normalization"
                raise ValueError(f"{name} is for {owner}, but this layer has no {leaf}")
        if (
            stored == _HALF
            and (largest := np.abs(layer.kernel_weights).max()) >= _ROUNDS_TO_INFINITY
        ):
            raise ValueError(f'the weights reach {largest:g}, beyond data_type="float16"')
        for name, file in files.items():
            if file is not None:
                values = (
                    [0] * self.output_feature_channels if arrays[name] is None else arrays[name]
                )
                write_floats(
                    file, values, "<f2" if (name, stored) == ("weights_file", _HALF) else "<f4"
                )

    @property
    def _leaves(self) -> tuple[str, ...]:  # type: ignore[override]
        trains = self._statistics is not None and self._statistics.trainable
        return tuple(_FILES.values())[: 5 if trains else 3]

    @property
    def _statistics(self) -> BatchNormalization | None:
        return self.convolution_descriptor.batch_normalization

    @property
    def _neuron(self) -> MPSNNNeuronDescriptor:
        return self.convolution_descriptor.fused_neuron_descriptor or NO_NEURON

    @property
    def _windows(self) -> tuple[Window, Window]:
        return self.convolution_descriptor._windows

    def _take_slopes(self) -> None:
        bare, slopes = without_slopes(self._neuron, self.prelu_slopes)
        if self._neuron.data is not None:
            descriptor = self.convolution_descriptor._unchecked(fused_neuron_descriptor=bare)
            vars(self).update(convolution_descriptor=descriptor, prelu_slopes=slopes)

    def _take_gamma_and_beta(self) -> None:
        for name, neutral in (("gamma", 1.0), ("beta", 0.0)):
            if name not in self._leaves and getattr(self, name) is not None:
                raise ValueError(f"{name} needs a batch_normalization with trainable=True")
            if name in self._leaves and getattr(self, name) is None:
                vars(self)[name] = (
                    getattr(self._statistics, name) or [neutral] * self.output_feature_channels
                )

    def _check_half_range(self) -> None:
        arrays = self.kernel_weights, self.bias_terms, self._without_constants()[1]
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arrays)):
            return
        weights, bias, constants = jax.tree.map(np.asarray, arrays)
        for name, values in zip(self._leaves, _folded(weights, bias, constants)):
            if values is None or getattr(self, f"{name}_data_type") != _HALF:
                continue
            if (large := values[np.abs(values) >= _ROUNDS_TO_INFINITY]).size:
                when = " once batch normalization is folded in" * (constants is not None)
                raise ValueError(
                    f"{large.size} of the {values.size} {name} overflow float16{when}: they reach "
                    f"{np.abs(large).max():g}, and its largest value is 65504; rescale them, check "
                    f'the file\'s type, or pass {name}_data_type="float32"'
                )

    def _without_constants(self) -> tuple[MPSCNNKernel, Any]:
        if self._statistics is None:
            return self, None
        descriptor = self.convolution_descriptor._unchecked(batch_normalization=None)
        bare = self._unchecked(convolution_descriptor=descriptor, gamma=None, beta=None)
        return bare, (
            self._statistics._folding,
            *(array(n, getattr(self, n)) for n in self._leaves[3:]),
        )

    def _placed_axis(self, window: Window, size: Size, offset: int, written: Size) -> Axis:
        outputs = ceil_div(written, self.sub_pixel_scale_factor)
        return super()._placed_axis(window, size, offset, outputs)

    def _written_size(self, axis: Axis) -> Size:
        return axis.outputs * self.sub_pixel_scale_factor

    def _channels(self, shape: Shape, whole: bool) -> tuple[Size, Size]:
        available, needed = super()._channels(shape, whole)[0], self.input_feature_channels
        chosen = self.source_feature_channel_offset or self.source_feature_channel_max_count
        # Spare channels that nobody asked to skip most likely mean another layout.
        spare = whole and not chosen and available != needed
        if spare or surely_at_least(needed - 1, available):
            raise ValueError(
                f"the source must be NHWC with input_feature_channels={needed} channels to read, "
                f"got {available} in shape {shape}; source_feature_channel_offset and "
                "source_feature_channel_max_count choose among more"
            )
        return needed, self.convolution_descriptor._written_channels

    def _apply(self, x: Array, axes: Axes, constants: Any) -> Array:
        x = as_inexact(x)
        weights, bias, slopes = self._arrays()
        weights, bias = _folded(weights, bias, constants)
        if self.kernel_weights_data_type == _HALF:
            weights = round_to_half(weights, self.lowering)
        if bias is not None and self.bias_terms_data_type == _HALF:
            bias = round_to_half(bias, self.lowering)
        y = self._sums(x, weights, bias, axes)
        y = activate(y, slopes, neuron=self._neuron, lowering=self.lowering)
        return _depth_to_space(y.astype(x.dtype), self.sub_pixel_scale_factor)

    def _sums(self, x: Array, weights: Array, bias: Array | None, axes: Axes) -> Any:
        if self.edge_mode == MPSImageEdgeMode.CLAMP:
            x, axes = repeat_edges(x, axes, self.lowering)
        groups = self.convolution_descriptor._groups
        plan = Convolution(axes, -1, _OHWI, groups, name=type(self).__name__)
        return convolve(x, weights, bias, plan, self.lowering)


def _folded(weights: Any, bias: Any, constants: Any) -> tuple[Any, Any]:
    if constants is None:
        return weights, bias
    (mean, scale, shift), *trained = constants
    if trained:
        scale, shift = scale * trained[0], trained[1]
    centred = -mean if bias is None else bias - mean
    return weights * scale.reshape(-1, 1, 1, 1), centred * scale + shift


def _depth_to_space(y: Array, scale: int) -> Array:
    if scale == 1:
        return y
    *batch, height, width, channels = y.shape
    blocks = y.reshape(*batch, height, width, scale, scale, channels // scale**2)
    return jnp.swapaxes(blocks, -4, -3).reshape(
        *batch, height * scale, width * scale, channels // scale**2
    )
