"""The layers that the networks are written in, as Flax and PyTorch have them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F

Tensor = Any
"""A JAX array or a PyTorch tensor."""

_CLASSES = 1000
_EPSILON = 1e-5
_GROUPS = 32


class Weight(NamedTuple):
    """`shape` is JAX's, and `to_torch` permutes it."""

    shape: tuple[int, ...]
    spread: float
    to_torch: tuple[int, ...]
    mean: float = 0.0

    @classmethod
    def kernel(cls, shape: tuple[int, ...], to_torch: tuple[int, ...]) -> "Weight":
        return cls(shape, math.prod(shape[:-1]) ** -0.5, to_torch)

    @classmethod
    def per_channel(cls, channels: int, mean: float = 0.0) -> "Weight":
        return cls((channels,), 0.1, (0,), mean)


class Layers(ABC):
    """`take` gives the next weight's values. Out of `training`, a batch norm has statistics."""

    channel_axis: int
    relu: Callable[[Tensor], Tensor]
    relu6: Callable[[Tensor], Tensor]
    gelu: Callable[[Tensor], Tensor]
    silu: Callable[[Tensor], Tensor]
    hard_swish: Callable[[Tensor], Tensor]
    hard_sigmoid: Callable[[Tensor], Tensor]

    def __init__(self, take: Callable[[Weight], Tensor], training: bool) -> None:
        self.take, self.training = take, training

    def channels(self, x: Tensor) -> int:
        return x.shape[self.channel_axis]

    def conv(
        self,
        x: Tensor,
        channels: int,
        window: int,
        stride: int = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> Tensor:
        """Odd windows are centred. Even ones cut the image into patches, with no padding."""
        shape = (window, window, self.channels(x) // groups, channels)
        kernel = self.take(Weight.kernel(shape, (3, 2, 0, 1)))
        offsets = self.take(Weight.per_channel(channels)) if bias else None
        return self._conv(x, kernel, offsets, stride, window // 2 * (window % 2), groups)

    def conv_norm(
        self, x: Tensor, channels: int, window: int, stride: int = 1, groups: int = 1
    ) -> Tensor:
        y = self.conv(x, channels, window, stride, groups, bias=False)
        if self.training:
            return self._batch_norm(y, *self._scale_and_bias(y), None, None)
        variance, mean = self._scale_and_bias(y)
        return self._batch_norm(y, *self._scale_and_bias(y), mean, variance)

    def upsample(self, x: Tensor, channels: int) -> Tensor:
        """A transposed convolution that doubles the side."""
        kernel = self.take(Weight.kernel((2, 2, self.channels(x), channels), (2, 3, 0, 1)))
        return self._conv_transpose(x, kernel, self.take(Weight.per_channel(channels)), 2)

    def layer_norm(self, x: Tensor) -> Tensor:
        return self._layer_norm(x, *self._scale_and_bias(x))

    def group_norm(self, x: Tensor) -> Tensor:
        return self._group_norm(x, *self._scale_and_bias(x))

    def _scale_and_bias(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scale, bias = (self.take(Weight.per_channel(self.channels(x), mean)) for mean in (1, 0))
        return scale, bias

    def mean(self, x: Tensor) -> Tensor:
        """Of each channel, as an image of one pixel."""
        return x.mean(tuple(axis for axis in (1, 2, 3) if axis != self.channel_axis), keepdims=True)

    def classify(self, x: Tensor) -> Tensor:
        weights = self.take(Weight.kernel((self.channels(x), _CLASSES), (0, 1)))
        return self.mean(x).reshape(len(x), -1) @ weights

    @abstractmethod
    def repeat_pixels(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def max_pool(self, x: Tensor, window: int, stride: int, padding: int) -> Tensor: ...

    @abstractmethod
    def concatenate(self, x: Tensor, y: Tensor) -> Tensor: ...

    @abstractmethod
    def _conv(
        self, x: Tensor, kernel: Tensor, bias: Tensor, stride: int, padding: int, groups: int
    ) -> Tensor: ...

    @abstractmethod
    def _conv_transpose(self, x: Tensor, kernel: Tensor, bias: Tensor, stride: int) -> Tensor: ...

    @abstractmethod
    def _batch_norm(
        self, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
    ) -> Tensor: ...

    @abstractmethod
    def _layer_norm(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor: ...

    @abstractmethod
    def _group_norm(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor: ...


class FlaxLayers(Layers):
    channel_axis = 3
    relu, relu6, silu = map(staticmethod, (nn.relu, nn.relu6, nn.silu))
    hard_swish, hard_sigmoid = map(staticmethod, (nn.hard_swish, nn.hard_sigmoid))
    gelu = staticmethod(partial(nn.gelu, approximate=False))

    def repeat_pixels(self, x):
        batch, height, width, channels = x.shape
        return jax.image.resize(x, (batch, 2 * height, 2 * width, channels), "nearest")

    def max_pool(self, x, window, stride, padding):
        return nn.max_pool(x, (window,) * 2, (stride,) * 2, [(padding, padding)] * 2)

    def concatenate(self, x, y):
        return jnp.concatenate([x, y], self.channel_axis)

    def _conv(self, x, kernel, bias, stride, padding, groups):
        options = dict(feature_group_count=groups, use_bias=bias is not None)
        layer = nn.Conv(kernel.shape[-1], kernel.shape[:2], stride, padding, **options)
        return layer.apply({"params": {"kernel": kernel, "bias": bias}}, x)

    def _conv_transpose(self, x, kernel, bias, stride):
        layer = nn.ConvTranspose(len(bias), kernel.shape[:2], (stride,) * 2, transpose_kernel=True)
        return layer.apply({"params": {"kernel": kernel.swapaxes(2, 3), "bias": bias}}, x)

    def _batch_norm(self, x, scale, bias, mean, variance):
        layer = nn.BatchNorm(use_running_average=not self.training, epsilon=_EPSILON)
        variables = {"params": {"scale": scale, "bias": bias}}
        if not self.training:
            variables["batch_stats"] = {"mean": mean, "var": variance}
        return layer.apply(variables, x, mutable="batch_stats")[0]

    def _layer_norm(self, x, scale, bias):
        return nn.LayerNorm(_EPSILON).apply({"params": {"scale": scale, "bias": bias}}, x)

    def _group_norm(self, x, scale, bias):
        layer = nn.GroupNorm(_GROUPS, epsilon=_EPSILON)
        return layer.apply({"params": {"scale": scale, "bias": bias}}, x)


class TorchLayers(Layers):
    channel_axis = 1
    gelu, silu, hard_sigmoid = map(staticmethod, (F.gelu, F.silu, F.hardsigmoid))
    # In place, as in torchvision's models.
    relu, relu6 = staticmethod(F.relu_), staticmethod(partial(F.relu6, inplace=True))
    hard_swish = staticmethod(partial(F.hardswish, inplace=True))

    def repeat_pixels(self, x):
        return F.interpolate(x, scale_factor=2)

    def max_pool(self, x, window, stride, padding):
        return F.max_pool2d(x, window, stride, padding)

    def concatenate(self, x, y):
        return torch.cat([x, y], self.channel_axis)

    def _conv(self, x, kernel, bias, stride, padding, groups):
        return F.conv2d(x, kernel, bias, stride, padding, groups=groups)

    def _conv_transpose(self, x, kernel, bias, stride):
        return F.conv_transpose2d(x, kernel, bias, stride)

    def _batch_norm(self, x, scale, bias, mean, variance):
        return F.batch_norm(x, mean, variance, scale, bias, self.training, eps=_EPSILON)

    def _group_norm(self, x, scale, bias):
        return F.group_norm(x, _GROUPS, scale, bias, _EPSILON)

    def _layer_norm(self, x, scale, bias):
        return F.layer_norm(x.movedim(1, 3), scale.shape, scale, bias, _EPSILON).movedim(3, 1)
