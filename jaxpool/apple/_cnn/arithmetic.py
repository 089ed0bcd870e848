"""MPSCNN's layers that combine two images."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpool._arguments.arrays import array
from jaxpool._arguments.values import real
from jaxpool._arrays.dtypes import common_type, widened
from jaxpool._jax.jit import compiled
from jaxpool._ops.edges import broadcast_against
from jaxpool._ops.pooling import as_inexact
from jaxpool._plan.sizes import Shape
from jaxpool.apple._checks import finite, optional, shape_of
from jaxpool.apple._cnn.pointwise import Pointwise
from jaxpool.apple._cnn.regions import MPSOffset
from jaxpool.apple._enums import MPSImageEdgeMode
from jaxpool.apple._record import Record

_NO_OFFSET = MPSOffset()
_READING = (
    "offset",
    "edge_mode",
    "source_feature_channel_offset",
    "source_feature_channel_max_count",
)
_WRITING = ("clip_rect", "destination_feature_channel_offset", "lowering")


@dataclass(frozen=True, kw_only=True, repr=False)
class MPSCNNArithmetic(Record):
    """The base of the layers that combine `primary_scale * x` and `secondary_scale * y`.

    They then add `bias`, and clamp. An axis of size 1 in either image is broadcast. Each source has
    the `offset`, `edge_mode` and channel keywords of `MPSCNNKernel`, after `primary_` or
    `secondary_`. `clip_rect`, `destination_feature_channel_offset` and `lowering` are as there.

    Attributes:
        primary_scale: What the first image is multiplied by; likewise `secondary_scale`.
        bias: What is added to the result.
        minimum_value: The least result, or None; likewise `maximum_value`.
    """

    primary_scale: float = 1.0
    secondary_scale: float = 1.0
    bias: float = 0.0
    minimum_value: float | None = None
    maximum_value: float | None = None
    primary_offset: Any = _NO_OFFSET
    secondary_offset: Any = _NO_OFFSET
    primary_edge_mode: MPSImageEdgeMode | str | int = MPSImageEdgeMode.ZERO
    secondary_edge_mode: MPSImageEdgeMode | str | int = MPSImageEdgeMode.ZERO
    primary_source_feature_channel_offset: int = 0
    secondary_source_feature_channel_offset: int = 0
    primary_source_feature_channel_max_count: int | None = None
    secondary_source_feature_channel_max_count: int | None = None
    clip_rect: Any = None
    destination_feature_channel_offset: int = 0
    lowering: str = "auto"

    _combine: ClassVar[Any] = None

    def __post_init__(self) -> None:
        if self._combine is None:
            raise TypeError("MPSCNNArithmetic is only a base; use a layer such as MPSCNNAdd")
        self._clean(finite, "primary_scale", "secondary_scale", "bias")
        self._clean(optional(real), "minimum_value", "maximum_value")
        low, high = self.minimum_value, self.maximum_value
        if low is not None and high is not None and not low <= high:
            raise ValueError(f"minimum_value={low} must not exceed maximum_value={high}")
        for prefix, names in (("primary_", _READING), ("secondary_", _READING), ("", _WRITING)):
            copying = self._copying(prefix, names)
            vars(self).update({prefix + name: getattr(copying, name) for name in names})

    def __call__(self, primary: ArrayLike, secondary: ArrayLike) -> Array:
        """The result, which ignores the offsets and `clip_rect`."""
        return self.encode(primary, secondary)

    def encode(
        self, primary: ArrayLike, secondary: ArrayLike, destination: ArrayLike | None = None
    ) -> Array:
        """A copy of `destination` with the result written inside `clip_rect`, in its type."""
        target = None if destination is None else array("destination", destination)
        result: Array = _encode(
            self, array("primary", primary), array("secondary", secondary), target
        )
        return result

    def output_shape(self, primary: Sequence[int], secondary: Sequence[int]) -> Shape:
        """The shape that calling the layer gives for sources of these shapes."""
        shapes = [
            reader.output_shape(shape) for reader, shape in zip(self._readers, (primary, secondary))
        ]
        return self._copying("", _WRITING).output_shape(_broadcast(*shapes))

    @property
    def _readers(self) -> list[Pointwise]:
        return [self._copying(prefix, _READING) for prefix in ("primary_", "secondary_")]

    def _copying(self, prefix: str, names: tuple[str, ...]) -> Pointwise:
        options = {name: getattr(self, prefix + name) for name in names}
        try:
            return Pointwise(**options).replace(lowering=self.lowering)
        except (TypeError, ValueError) as error:
            raise type(error)(prefix * str(error).startswith(names) + str(error)) from None


@dataclass(frozen=True, kw_only=True, repr=False)
class MPSCNNAdd(MPSCNNArithmetic):
    """`primary_scale * x + secondary_scale * y + bias`, with the keywords of `MPSCNNArithmetic`.

    Examples:
        >>> from jaxpool import apple
        >>> apple.MPSCNNAdd(secondary_scale=10)([[[1, 2]]], [[[3, 4]]]).tolist()
        [[[31.0, 42.0]]]
    """

    _combine = operator.add


@dataclass(frozen=True, kw_only=True, repr=False)
class MPSCNNSubtract(MPSCNNArithmetic):
    """`primary_scale * x - secondary_scale * y + bias`, with the keywords of `MPSCNNArithmetic`."""

    _combine = operator.sub


@dataclass(frozen=True, kw_only=True, repr=False)
class MPSCNNMultiply(MPSCNNArithmetic):
    """`primary_scale * x * secondary_scale * y + bias`, with the keywords of `MPSCNNArithmetic`."""

    _combine = operator.mul


@compiled()
def _encode(
    layer: MPSCNNArithmetic, primary: Array, secondary: Array, destination: Array | None
) -> Array:
    writer, pairs = layer._copying("", _WRITING), zip(layer._readers, (primary, secondary))
    if destination is None:
        x, y = (reader(source) for reader, source in pairs)
    else:
        sizes = writer._clipped(shape_of("destination", (1, *destination.shape)[-4:], "NHWC"))[1]
        x, y = (_region(reader, source, sizes) for reader, source in pairs)
    rank, dtype = len(_broadcast(x.shape, y.shape)), common_type(x, y)
    x, y = (widened(a.astype(dtype)).reshape((1, *a.shape)[-rank:]) for a in (x, y))
    x, y = broadcast_against(x, y, layer.lowering), broadcast_against(y, x, layer.lowering)
    result = layer._combine(layer.primary_scale * x, layer.secondary_scale * y) + layer.bias
    result = jnp.clip(result, layer.minimum_value, layer.maximum_value)
    if destination is None:
        return writer(result).astype(dtype)
    return writer.encode(
        broadcast_against(result, jnp.zeros((*sizes, 1)), layer.lowering), destination
    )


def _region(reader: Pointwise, source: Array, sizes: Shape) -> Array:
    """What the clip rectangle reads of a source. An axis of size 1 stays so, and has no offset."""
    *own, channels = (1, *reader.output_shape(source.shape))[-4:]
    offset = [0 if n == 1 else shift for n, shift in zip(own, reader.offset[::-1])]
    region = jnp.zeros(
        (*(1 if n == 1 else size for n, size in zip(own, sizes)), channels),
        as_inexact(source).dtype,
    )
    return reader.replace(offset=offset[::-1]).encode(source, region)


def _broadcast(primary: Shape, secondary: Shape) -> Shape:
    if any(1 not in (m, n) and m != n for m, n in zip(primary[::-1], secondary[::-1])):
        raise ValueError(
            f"primary and secondary must have equal sizes, or size 1, along each axis; what is "
            f"read of them has shapes {primary} and {secondary}"
        )
    return tuple(jnp.broadcast_shapes(primary, secondary))
