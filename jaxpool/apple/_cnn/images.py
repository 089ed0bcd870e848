"""Conversion between NHWC arrays and the four-channel slices that an MPSImage stores."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool._arguments.arrays import array
from jaxpool._arguments.values import integer
from jaxpool._jax.jit import compiled
from jaxpool._ops.edges import reframe
from jaxpool._plan.sizes import ceil_div
from jaxpool.apple._checks import member, shape_of
from jaxpool.apple._enums import MPSImageFeatureChannelFormat as Format

_STORED_TYPES: dict[Format, Any] = {
    Format.UNORM8: np.dtype(np.uint8),
    Format.UNORM16: np.dtype(np.uint16),
    Format.FLOAT16: np.dtype(np.float16),
    Format.FLOAT32: np.dtype(np.float32),
}


def to_mps_image(x: ArrayLike, channel_format: Format | str | int = "none") -> Array:
    """NHWC images in the order of an MPSImage's texture: `(N, slices, H, W, 4)`.

    Channel `c` is component `c % 4` of slice `c // 4`, and spare components are 0. Images of one
    or two channels have that many components. A single HWC image gives no N axis.

    Args:
        x: The images.
        channel_format: `"float16"`, `"float32"`, `"unorm8"` or `"unorm16"`, which store 0 to 1 as
            unsigned integers. By default the values are kept as they are.
    """
    x = array("x", x)
    shape_of("x", x.shape, "NHWC", 3)
    slices: Array = _to_slices(x, member(Format, "channel_format", channel_format))
    return slices


def from_mps_image(
    slices: ArrayLike, feature_channels: int, channel_format: Format | str | int = "none"
) -> Array:
    """The inverse of `to_mps_image`, for images of `feature_channels` channels.

    With a `channel_format`, `slices` must have its type, and the result is float32.
    """
    slices, channels = array("slices", slices), integer("feature_channels", feature_channels)
    stored = member(Format, "channel_format", channel_format)
    shape, (count, components) = shape_of("slices", slices.shape, "NSHWC", 4), _slicing(channels)
    if (shape[-4], shape[-1]) != (count, components):
        raise ValueError(
            f"slices must have shape (N, {count}, H, W, {components}) for "
            f"feature_channels={channels}, got {shape}"
        )
    if stored and slices.dtype != _STORED_TYPES[stored]:
        raise TypeError(
            f"slices must have type {_STORED_TYPES[stored]} for channel_format {stored.name}, "
            f"got {slices.dtype}"
        )
    images: Array = _from_slices(slices, channels, stored)
    return images


def from_unorm8(image: Any) -> Array:
    """An 8-bit image as Metal reads it from a `unorm8` texture: float32, with 255 as 1.

    It takes an array of shape HW, HWC or NHWC, or a Pillow image. HW gains an axis of one channel.

    Examples:
        >>> from jaxpool import apple
        >>> apple.from_unorm8([[0, 255]]).tolist()
        [[[0.0], [1.0]]]
    """
    if getattr(image, "mode", None) == "P":
        raise ValueError('image holds the numbers of a palette; pass image.convert("RGB")')
    x = array("image", np.asarray(image) if hasattr(image, "__array_interface__") else image)
    if not jnp.issubdtype(x.dtype, jnp.integer):
        raise TypeError(f"image must hold integers from 0 to 255, got type {x.dtype}")
    if (
        x.dtype != np.uint8
        and not isinstance(image, jax.core.Tracer)
        and np.any(np.asarray(image) >> 8)
    ):
        raise ValueError(
            f"image must hold integers from 0 to 255, got {np.min(image)} to {np.max(image)}"
        )
    shape_of("image", x.shape, "NHWC", 3, 2)
    return (x[..., None] if x.ndim == 2 else x).astype(np.float32) / 255


def _slicing(channels: int) -> tuple[int, int]:
    return ceil_div(channels, 4), channels if channels <= 2 else 4


@compiled("stored")
def _to_slices(x: Array, stored: Format) -> Array:
    if stored in (Format.UNORM8, Format.UNORM16):
        x = jnp.clip(x.astype(np.float32), 0, 1) * np.iinfo(_STORED_TYPES[stored]).max + 0.5
    count, components = _slicing(x.shape[-1])
    padded = reframe(x, {-1: (0, count * components)}, "auto")
    slices = jnp.moveaxis(padded.reshape(*x.shape[:-1], count, components), -2, -4)
    return slices.astype(_STORED_TYPES.get(stored, x.dtype))


@compiled("channels", "stored")
def _from_slices(slices: Array, channels: int, stored: Format) -> Array:
    pixels = jnp.moveaxis(slices.astype(np.float32) if stored else slices, -4, -2)
    padded = pixels.reshape(*pixels.shape[:-2], pixels.shape[-2] * pixels.shape[-1])
    x = reframe(padded, {-1: (0, channels)}, "auto")
    return x / np.iinfo(slices.dtype).max if stored in (Format.UNORM8, Format.UNORM16) else x
