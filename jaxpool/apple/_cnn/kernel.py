"""What every MPSCNN kernel does with its source and destination."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpool._arguments.arrays import array
from jaxpool._arguments.values import Sizes, integer, lowering_name
from jaxpool._fusion import fused
from jaxpool._jax.jit import compiled
from jaxpool._ops.edges import paste, reframe
from jaxpool._plan.axis import Axes, Axis
from jaxpool._plan.sizes import Shape, Size, larger, smaller, surely_at_least
from jaxpool.apple._checks import (
    height_and_width,
    instance_of,
    non_negative,
    one_of,
    optional,
    shape_of,
)
from jaxpool.apple._cnn import regions
from jaxpool.apple._cnn.padding import MPSNNPaddingMethod, Window, padded_by, padding_method
from jaxpool.apple._enums import MPSImageEdgeMode
from jaxpool.apple._picture import Picture, draw
from jaxpool.apple._record import Record

_NO_OFFSET = regions.MPSOffset()


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MPSCNNKernel(Record):
    """The base of the MPSCNN layers, which take NHWC images or a single HWC image.

    `kernel(source)` sizes and places the result by `padding`, and ignores `offset` and
    `clip_rect`. `kernel.encode(source, destination)` does the reverse. The attributes are keywords
    of every kernel's constructor and of `replace`.

    Attributes:
        device: The `jax.Device` that holds the weights, or None for JAX's default.
        padding: An `MPSNNPaddingMethod`.
        offset: `(x, y)` or `(x, y, z)`: the source pixel at the centre of the first window, and
            the first source image. An even window has its extra tap above and to the left.
        clip_rect: The `MTLRegion` of the destination that is written, or None for all of it.
        edge_mode: `"zero"`, or `"clamp"` to repeat the nearest pixel.
        source_feature_channel_offset: The first channel read; a multiple of 4.
        source_feature_channel_max_count: The most channels read, or None.
        destination_feature_channel_offset: The first channel written; a multiple of 4.
        lowering: As for `jaxpool.max_pool`.
    """

    device: Any = None
    padding: Any = MPSNNPaddingMethod.SIZE_SAME
    offset: Any = _NO_OFFSET
    clip_rect: Any = None
    edge_mode: MPSImageEdgeMode | str | int = MPSImageEdgeMode.ZERO
    source_feature_channel_offset: int = 0
    source_feature_channel_max_count: int | None = None
    destination_feature_channel_offset: int = 0
    lowering: str = "auto"

    is_backwards: ClassVar[bool] = False
    """Whether the strides enlarge the image, as in a transposed convolution."""

    def __post_init__(self) -> None:
        edges = one_of(MPSImageEdgeMode, MPSImageEdgeMode.ZERO, MPSImageEdgeMode.CLAMP)
        self._clean(optional(instance_of(jax.Device)), "device")
        self._clean(padding_method, "padding")
        self._clean(regions.offset, "offset")
        self._clean(optional(regions.region), "clip_rect")
        self._clean(edges, "edge_mode")
        self._clean(_whole_slices, "source_feature_channel_offset")
        self._clean(_whole_slices, "destination_feature_channel_offset")
        self._clean(optional(integer), "source_feature_channel_max_count")
        self._clean(lambda _, value: lowering_name(value), "lowering")

    def __call__(self, source: ArrayLike) -> Array:
        """The result, sized and placed by the padding policy."""
        return self.encode(source)

    def encode(self, source: ArrayLike, destination: ArrayLike | None = None) -> Array:
        """A copy of `destination` with the result written inside `clip_rect`, in its type.

        Pixel `X` of the clip rectangle has its window centred on source pixel
        `offset.x + X * stride`. Without a destination this is the same as calling the kernel.
        """
        target = None if destination is None else array("destination", destination)
        result: Array = _encode(*self._without_constants(), array("source", source), target)
        return result

    def output_shape(self, shape: Sequence[int]) -> Shape:
        """The shape that calling the kernel gives for a source of `shape`."""
        source = shape_of("shape", shape, "NHWC", 3)
        _, written = self._channels(source, whole=True)
        sizes = map(self._written_size, self._padded_axes(source[-3:-1]))
        return (*source[:-3], *sizes, self.destination_feature_channel_offset + written)

    def picture(self, input_size: Sizes, output_size: Sizes | None = None) -> Picture:
        """A drawing of the windows on a source of `(height, width)`.

        With an `offset`, a `clip_rect` or an `output_size` they are those of `encode`, into a
        destination of that size or else of the policy's. Otherwise they are the policy's.
        """
        sizes, offsets = height_and_width("input_size", input_size), (self.offset.y, self.offset.x)
        if output_size is None and self.clip_rect is None and not any(offsets):
            return draw(self._padded_axes(sizes), self.is_backwards)
        if output_size is None:
            output_size = [self._written_size(axis) for axis in self._padded_axes(sizes)]
        _, (_, *written) = self._clipped((1, *height_and_width("output_size", output_size)))
        axes = tuple(map(self._placed_axis, self._windows, sizes, offsets, written))
        return draw(axes, self.is_backwards, offsets)

    @property
    def _windows(self) -> tuple[Window, Window]:
        raise self._only_a_base()

    def _apply(self, x: Array, axes: Axes, constants: Any) -> Array:
        raise self._only_a_base()

    def _only_a_base(self) -> TypeError:
        return TypeError(
            f"{type(self).__name__} has no operation of its own: MPSCNNKernel is only the base of "
            "the layers; use one such as MPSCNNConvolution or MPSCNNPoolingMax"
        )

    def _without_constants(self) -> tuple["MPSCNNKernel", Any]:
        """The kernel less its untrained arrays, so that they do not key `_encode`'s cache."""
        return self, None

    def _padded_axis(self, window: Window, size: Size) -> Axis:
        return padded_by(self.padding, window, size)

    def _placed_axis(self, window: Window, size: Size, offset: int, written: Size) -> Axis:
        return window.place(size, window.span // 2 - offset, written)

    def _written_size(self, axis: Axis) -> Size:
        return axis.outputs

    def _channels(self, shape: Shape, whole: bool) -> tuple[Size, Size]:
        """How many channels are read and written. `whole` says that the policy sizes the result."""
        count = shape[-1] - self.source_feature_channel_offset
        if self.source_feature_channel_offset and surely_at_least(0, count):
            raise ValueError(
                f"source_feature_channel_offset={self.source_feature_channel_offset} leaves no "
                f"channels of a source of shape {shape}"
            )
        if self.source_feature_channel_max_count is not None:
            count = smaller(count, self.source_feature_channel_max_count)
        return count, count

    def _padded_axes(self, sizes: Shape) -> Axes:
        return tuple(map(self._padded_axis, self._windows, sizes))

    def _encode_whole(self, source: Array, constants: Any) -> Array:
        read, written = self._channels(source.shape, whole=True)
        x = reframe(source, {-1: (self.source_feature_channel_offset, read)}, self.lowering)
        # The only custom policies are TensorFlow's averages, which also clamp the edges.
        clamps = self.padding & MPSNNPaddingMethod.CUSTOM
        kernel = self._unchecked(edge_mode=MPSImageEdgeMode.CLAMP) if clamps else self
        y = kernel._apply(x, self._padded_axes(x.shape[-3:-1]), constants)
        skipped = self.destination_feature_channel_offset
        return reframe(y, {-1: (-skipped, skipped + written)}, self.lowering)

    def _encode_into(self, source: Array, destination: Array, constants: Any) -> Array:
        read, written = self._channels(source.shape, whole=False)
        origin, (images, *sizes) = self._clipped(destination.shape)
        first = self.destination_feature_channel_offset
        _check_range("channels", "destination", first, written, destination.shape, -1)
        _check_range("images", "destination", origin.z, images, destination.shape, 0)
        _check_range("images", "source", self.offset.z, images, source.shape, 0)
        if any(surely_at_least(0, size) for size in (images, *sizes)):
            return destination

        frames = {-4: (self.offset.z, images), -1: (self.source_feature_channel_offset, read)}
        x = reframe(source, frames, self.lowering)
        offsets = self.offset.y, self.offset.x
        axes = tuple(map(self._placed_axis, self._windows, x.shape[1:3], offsets, sizes))
        y = self._unchecked(padding=MPSNNPaddingMethod.SIZE_SAME)._apply(x, axes, constants)
        if y.dtype != destination.dtype and not jnp.issubdtype(destination.dtype, jnp.floating):
            raise TypeError(
                f"destination must have a float type to hold results of type {y.dtype}, got "
                f"{destination.dtype}; to_mps_image converts to the unorm formats"
            )
        y = reframe(y, {-3: (0, sizes[0]), -2: (0, sizes[1])}, self.lowering)
        corner = (origin.z, origin.y, origin.x, first)
        return paste(y.astype(destination.dtype), destination, corner, self.lowering)

    def _clipped(self, shape: Shape) -> tuple[regions.MTLOrigin, Shape]:
        """The clip rectangle's origin, and its images, rows and columns within a destination."""
        if self.clip_rect is None:
            return regions.MTLOrigin(), shape[:3]
        origin, size = self.clip_rect
        return origin, (
            larger(shape[0] - origin.z, 0) if size.depth is None else size.depth,
            larger(smaller(size.height, shape[1] - origin.y), 0),
            larger(smaller(size.width, shape[2] - origin.x), 0),
        )


@compiled()
def _encode(kernel: MPSCNNKernel, constants: Any, source: Array, destination: Array | None) -> Any:
    shape_of("source", source.shape, "NHWC", 3)
    if destination is None:
        return fused(lambda: kernel._encode_whole(source, constants))
    shape_of("destination", destination.shape, "NHWC", 3)
    batches = (image if image.ndim == 4 else image[None] for image in (source, destination))
    return kernel._encode_into(next(batches), next(batches), constants).reshape(destination.shape)


def _whole_slices(name: str, value: Any) -> int:
    channels: int = non_negative(name, value)
    if channels % 4:
        raise ValueError(f"{name} must be a multiple of 4, got {channels}")
    return channels


def _check_range(what: str, name: str, first: int, count: Size, shape: Shape, axis: int) -> None:
    if surely_at_least(first + count, shape[axis] + 1):
        setting = "destination_feature_channel_offset" if axis else "offset.z and clip_rect"
        raise ValueError(
            f"the kernel needs {what} {first} to {first + count - 1} of the {name}, which has "
            f"shape {shape}; check {setting}"
        )
