"""MPSCNN's layers that compute each pixel from one pixel of the source."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._arguments.values import integer
from jaxpool._arrays.dtypes import widened
from jaxpool._ops import channels
from jaxpool._ops.edges import one_tap, repeat_edges
from jaxpool._ops.pooling import as_inexact
from jaxpool._plan.axis import Axes
from jaxpool._plan.sizes import Shape, Size, is_static
from jaxpool.apple._checks import finite, instance_of, optional
from jaxpool.apple._cnn.descriptors import BatchNormalization
from jaxpool.apple._cnn.kernel import MPSCNNKernel
from jaxpool.apple._cnn.neurons import NO_NEURON, MPSNNNeuronDescriptor, activate, without_slopes
from jaxpool.apple._cnn.padding import Window
from jaxpool.apple._enums import MPSImageEdgeMode
from jaxpool.apple._weights import Weights, on_device, read_constants, read_weights


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Pointwise(MPSCNNKernel):
    """By itself it copies the pixels."""

    @property
    def _windows(self) -> tuple[Window, Window]:
        return Window(-3, 1, 1, 1), Window(-2, 1, 1, 1)

    def _apply(self, x: Array, axes: Axes, constants: Any) -> Array:
        x = as_inexact(x)
        if self.edge_mode == MPSImageEdgeMode.CLAMP:
            x, axes = repeat_edges(x, axes, self.lowering)
        return self._of_pixels(widened(one_tap(x, axes, self.lowering)), constants).astype(x.dtype)

    def _of_pixels(self, x: Array, constants: Any) -> Array:
        return x

    def _read_per_channel(self, count: int | None, *names: str) -> None:
        def read(name: str, value: Weights) -> Any:
            size = count or (
                np.size(value) if hasattr(value, "shape") else len(read_constants(name, value))
            )
            return on_device(read_weights(name, value, (size,), "one per channel"), self.device)

        self._clean(optional(read), *names)

    def _channels(self, shape: Shape, whole: bool) -> tuple[Size, Size]:
        read, written = super()._channels(shape, whole)
        if (count := self._channel_count) and is_static(read) and read != count:
            raise ValueError(
                f"the source must be NHWC with {count} channels to read, got {read} in shape "
                f"{shape}"
            )
        return read, written

    @property
    def _channel_count(self) -> int | None:
        """How many the layer has values for."""
        return None


@dataclass(frozen=True, kw_only=True, repr=False)
class MPSCNNSoftMax(Pointwise):
    """The softmax over each pixel's channels. It takes the keywords of `MPSCNNKernel`."""

    def _of_pixels(self, x: Array, constants: Any) -> Array:
        return channels.softmax(x, False, self.lowering)


@dataclass(frozen=True, kw_only=True, repr=False)
class MPSCNNLogSoftMax(Pointwise):
    """The logarithm of `MPSCNNSoftMax`."""

    def _of_pixels(self, x: Array, constants: Any) -> Array:
        return channels.softmax(x, True, self.lowering)


@dataclass(frozen=True, kw_only=True, repr=False)
class MPSCNNCrossChannelNormalization(Pointwise):
    """`x / (delta + alpha * mean) ** beta`. It also takes the keywords of `MPSCNNKernel`.

    `mean` is the sum of the squares of `kernel_size` neighbouring channels, over `kernel_size`. An
    even window has its extra channel before.

    Attributes:
        kernel_size: The channels in a window.
        alpha: At least 0.
        beta: The exponent.
        delta: What is added before it.
    """

    kernel_size: int = 5
    alpha: float = 1.0
    beta: float = 5.0
    delta: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._clean(integer, "kernel_size")
        self._clean(finite, "alpha", "beta", "delta")
        if self.alpha < 0:
            raise ValueError(f"alpha must be at least 0, got {self.alpha}")

    def _of_pixels(self, x: Array, constants: Any) -> Array:
        response = channels.Response(self.kernel_size, self.alpha, self.beta, self.delta)
        return channels.normalize_locally(x, response, self.lowering)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MPSCNNNeuron(Pointwise):
    """An activation function as a layer. It also takes the keywords of `MPSCNNKernel`.

    Attributes:
        neuron_descriptor: The function.
        prelu_slopes: The pytree's only leaf: for a PReLU, one slope per channel. By default they
            are taken out of the descriptor.

    Examples:
        >>> from jaxpool import apple
        >>> leaky = apple.MPSNNNeuronDescriptor("relu", a=0.5)
        >>> apple.MPSCNNNeuron(neuron_descriptor=leaky)([[[-1, 2]]]).tolist()
        [[[-0.5, 2.0]]]
    """

    neuron_descriptor: MPSNNNeuronDescriptor
    prelu_slopes: Weights = None

    _leaves = ("prelu_slopes",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._clean(instance_of(MPSNNNeuronDescriptor), "neuron_descriptor")
        neuron, slopes = without_slopes(self.neuron_descriptor, self.prelu_slopes)
        vars(self).update(neuron_descriptor=neuron, prelu_slopes=slopes)
        self._read_per_channel(None, "prelu_slopes")

    def replace(self, **changes: Any) -> "MPSCNNNeuron":
        """A validated copy with some arguments changed. A new neuron brings its own slopes."""
        if changes.get("neuron_descriptor", self.neuron_descriptor) != self.neuron_descriptor:
            changes.setdefault("prelu_slopes", None)
        return replace(self, **changes)

    @property
    def _channel_count(self) -> int | None:
        return None if self.prelu_slopes is None else int(self.prelu_slopes.shape[-1])

    def _of_pixels(self, x: Array, constants: Any) -> Array:
        return activate(x, *self._arrays(), neuron=self.neuron_descriptor, lowering=self.lowering)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MPSCNNBatchNormalization(Pointwise):
    """`(x - mean) * gamma / sqrt(variance + epsilon) + beta` for each channel, and then a neuron.

    It is a pytree whose leaves are `gamma`, `beta` and `prelu_slopes`, in float32. The statistics
    never change. It also takes the keywords of `MPSCNNKernel`.

    Attributes:
        mean: One value per channel: an array, a list or a float32 file; likewise `variance`.
        gamma: Likewise. By default they are ones, and `beta` zeros.
        epsilon: What is added to the variance. By default it is the smallest normal float32.
        fused_neuron_descriptor: The activation function, or None.
        prelu_slopes: As for `MPSCNNNeuron`.
    """

    mean: Weights
    variance: Weights
    gamma: Weights = None
    beta: Weights = None
    epsilon: float = float(np.finfo(np.float32).tiny)
    fused_neuron_descriptor: MPSNNNeuronDescriptor | None = None
    prelu_slopes: Weights = None

    _leaves = ("gamma", "beta", "prelu_slopes")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._clean(optional(instance_of(MPSNNNeuronDescriptor)), "fused_neuron_descriptor")
        checked = BatchNormalization(mean=self.mean, variance=self.variance, epsilon=self.epsilon)
        neuron, slopes = without_slopes(
            self.fused_neuron_descriptor or NO_NEURON, self.prelu_slopes
        )
        count = len(checked.mean)
        vars(self).update(
            mean=checked.mean,
            variance=checked.variance,
            epsilon=checked.epsilon,
            gamma=np.ones(count) if self.gamma is None else self.gamma,
            beta=np.zeros(count) if self.beta is None else self.beta,
            fused_neuron_descriptor=self.fused_neuron_descriptor and neuron,
            prelu_slopes=slopes,
        )
        self._read_per_channel(count, *self._leaves)

    def replace(self, **changes: Any) -> "MPSCNNBatchNormalization":
        """A validated copy with some arguments changed. A new neuron brings its own slopes."""
        if (
            changes.get("fused_neuron_descriptor", self.fused_neuron_descriptor)
            != self.fused_neuron_descriptor
        ):
            changes.setdefault("prelu_slopes", None)
        return replace(self, **changes)

    @property
    def number_of_feature_channels(self) -> int:
        """How many channels it normalizes."""
        return int(self.gamma.shape[-1])

    _channel_count = number_of_feature_channels

    def _without_constants(self) -> tuple[MPSCNNKernel, Any]:
        deviation = np.sqrt(np.float32(self.variance) + np.float32(self.epsilon))
        return self._unchecked(mean=None, variance=None), np.array(
            [self.mean, 1 / deviation], np.float32
        )

    def _of_pixels(self, x: Array, constants: Any) -> Array:
        gamma, beta, slopes = self._arrays()
        mean, scale, shift = (
            jnp.reshape(a, (1,) * (x.ndim - 1) + (-1,)).astype(x.dtype)
            for a in (constants[0], constants[1] * gamma, beta)
        )
        y = channels.normalize(x, mean, scale, shift, lowering=self.lowering)
        return activate(
            y, slopes, neuron=self.fused_neuron_descriptor or NO_NEURON, lowering=self.lowering
        )
