"""What `python -m jaxpool bench` times: typical layers and a small network, in stock lax."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from jaxpool._plan.sizes import Shape

_LAYOUT = ("NHWC", "HWIO", "NHWC")


class Workload(NamedTuple):
    """`fn` takes a batch of images with the shape `image`, and then `kernels`."""

    fn: Callable[..., Array]
    image: Shape
    kernels: tuple[Shape, ...] = ()


def _conv(x: Array, kernel: Array, stride: int = 1, dilation: int = 1) -> Array:
    groups, strides, rates = x.shape[-1] // kernel.shape[-2], (stride,) * 2, (dilation,) * 2
    return lax.conv_general_dilated(x, kernel, strides, "SAME", None, rates, _LAYOUT, groups)


def _transposed(x: Array, kernel: Array) -> Array:
    return lax.conv_transpose(x, kernel, (2, 2), "SAME", dimension_numbers=_LAYOUT)


def _pool(start: float, combine: Any, window: int, stride: int, x: Array) -> Array:
    sizes, strides = (1, window, window, 1), (1, stride, stride, 1)
    pooled: Array = lax.reduce_window(x, start, combine, sizes, strides, "SAME")
    return pooled


def _doubled(x: Array) -> Array:
    batch, height, width, channels = x.shape
    doubled: Array = jax.image.resize(x, (batch, 2 * height, 2 * width, channels), "bilinear")
    return doubled


_max_pool = partial(_pool, -np.inf, lax.max)


def _network(x: Array, *kernels: Array) -> Array:
    for number, kernel in enumerate(kernels):
        x = jax.nn.relu(jax.nn.standardize(_conv(x, kernel), (0, 1, 2)))
        x = _max_pool(2, 2, x) if number % 2 == 0 else x
    return x.mean((1, 2))


WORKLOADS = {
    "stem 7x7, stride 2": Workload(partial(_conv, stride=2), (128, 128, 3), ((7, 7, 3, 64),)),
    "dense 3x3": Workload(_conv, (56, 56, 64), ((3, 3, 64, 64),)),
    "dense 3x3, stride 2": Workload(partial(_conv, stride=2), (28, 28, 128), ((3, 3, 128, 256),)),
    "dense 3x3, dilation 4": Workload(partial(_conv, dilation=4), (32, 32, 64), ((3, 3, 64, 64),)),
    "pointwise": Workload(_conv, (28, 28, 256), ((1, 1, 256, 128),)),
    "depthwise 3x3": Workload(_conv, (28, 28, 96), ((3, 3, 1, 96),)),
    "grouped 3x3": Workload(_conv, (28, 28, 64), ((3, 3, 8, 64),)),
    "transposed 4x4, stride 2": Workload(_transposed, (32, 32, 64), ((4, 4, 64, 32),)),
    "max pool 3x3, stride 2": Workload(partial(_max_pool, 3, 2), (112, 112, 64)),
    "max pool 5x5, stride 1": Workload(partial(_max_pool, 5, 1), (20, 20, 256)),
    "sum pool 3x3, stride 1": Workload(partial(_pool, 0.0, lax.add, 3, 1), (35, 35, 256)),
    "bilinear resize by 2": Workload(_doubled, (48, 48, 64)),
    "small network": Workload(
        _network,
        (64, 64, 3),
        ((3, 3, 3, 32), (3, 3, 32, 64), (3, 3, 1, 64), (1, 1, 64, 128), (3, 3, 128, 128)),
    ),
}
