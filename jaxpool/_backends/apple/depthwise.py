"""Depthwise gradients that keep off MLX's slowest path, which stores the unfolded windows.

MLX takes that path for groups with a dilated input, and for many channels or outputs in a group.
"""

import jax.numpy as jnp
from jax import Array

from jaxpool._backends.convolution import GROUPED, STRIDED, Forms
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import FLOATS, ONE_DEVICE, STATIC, Method, Need
from jaxpool._backends.xla.convolution import conv_general, forward_only
from jaxpool._backends.xla.convolution.tuning import FEW_TAPS, NEAR_STRIDES
from jaxpool._backends.xla.slicing import tap_slices
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution
from jaxpool._plan.target import MOST_APPLE_CHANNELS


def _kernel_gradient(x: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    pixels = tuple(range(x.ndim - 1))
    sums = [(tap * g).sum(pixels) for tap in tap_slices(x, plan.axes, 0, flags)]
    return jnp.stack(sums).reshape(*(axis.window for axis in plan.axes), 1, -1)


_NEEDS = (
    *(STATIC, FLOATS, GROUPED, ONE_DEVICE),
    Need(lambda p: p.is_depthwise and len(p.plan.axes) <= 2, "it is for depthwise images"),
    Need(lambda p: p.plan.groups <= MOST_APPLE_CHANNELS, "there are very many channels"),
)
_WHY = "MLX would store the unfolded windows"
METHODS = (
    Method(
        "convolution of spaced outputs",
        _WHY,
        Forms(input_gradient=conv_general.input_gradient_by(forward_only.forward)),
        Kind.INPUT_GRADIENT,
        *(*_NEEDS, STRIDED, NEAR_STRIDES),
    ),
    Method(
        "a sum of products per tap",
        _WHY,
        Forms(kernel_gradient=_kernel_gradient),
        Kind.KERNEL_GRADIENT,
        *(*_NEEDS, FEW_TAPS),
    ),
)
