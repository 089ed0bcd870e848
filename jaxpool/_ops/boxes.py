"""`roi_align`. Bilinear samples are separable, so each axis gets its own pixels and weights."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import as_index, counting
from jaxpool._arrays.dtypes import widened
from jaxpool._jax.jit import compiled
from jaxpool._ops.edges import reframe
from jaxpool._ops.pooling import as_inexact
from jaxpool._plan.boxes import Boxes
from jaxpool._plan.sizes import Size
from jaxpool._primitives.boxes import read_boxes
from jaxpool._primitives.broadcast import add_broadcast
from jaxpool._primitives.means import divided

_SAMPLES_NEAR_A_PIXEL = 6
"""Adaptive samples are over half a pixel apart: four weigh on a pixel, and one more each side
allows for rounding."""


class Sampling(NamedTuple):
    """The rows and columns of bins, and the arguments of `roi_align`. Ratio 0 is adaptive."""

    bins: tuple[int, int]
    scale: float
    ratio: int
    aligned: bool


@compiled("order", "box_axis", "sampling", "lowering")
def roi_align(
    x: Array, boxes: Array, order: tuple[int, ...], box_axis: int, sampling: Sampling, lowering: str
) -> Array:
    """`order` gives the axes of `x` as batch, height, width, and channels if it has them."""
    x = as_inexact(x)
    batch = boxes.ndim - 2
    image = widened(x).transpose(order)
    image = image.reshape(*image.shape[: batch + 2], *(image.shape[batch + 2 :] or (1,)))
    corners = boxes.astype(image.dtype).reshape(*boxes.shape[:-1], 1, 4) * sampling.scale
    x1, y1, x2, y2 = (reframe(corners, {-1: (n, 1)}, lowering) for n in range(4))
    plan = Boxes(image.shape[-3], image.shape[-2], "roi_align", ragged=not sampling.ratio)
    weights, indices = zip(
        _taps(y1, y2, plan.height, sampling.bins[0], sampling, lowering),
        _taps(x1, x2, plan.width, sampling.bins[1], sampling, lowering),
    )
    bins: Array = read_boxes(image, *weights, *indices, plan=plan, lowering=lowering)
    back = [order.index(axis) + (order.index(axis) >= batch) for axis in range(x.ndim)]
    back.insert(box_axis, batch)
    return bins.reshape(bins.shape[: x.ndim + 1]).transpose(back).astype(x.dtype)


def _taps(
    start: Array, end: Array, size: Size, bins: int, sampling: Sampling, lowering: str
) -> tuple[Array, Array]:
    """The weights and the indices of the pixels that each bin reads along one axis."""
    extent = end - start
    if sampling.aligned:
        start = start - 0.5
    else:
        extent = jnp.where(extent < 1, 1, extent)
    zeros = jnp.zeros((*(1,) * (start.ndim - 2), bins, 2 * sampling.ratio or size), start.dtype)
    # An exact pitch matters where its ceiling is the number of samples.
    pitch = divided(extent, jnp.full((1,) * extent.ndim, bins), lowering)
    start, pitch = (add_broadcast(zeros, a, lowering) for a in (start, pitch))
    start = start + counting(zeros.shape, -2).astype(start.dtype) * pitch
    if sampling.ratio:
        return _two_per_sample(start, pitch, size, sampling.ratio)
    return _one_per_pixel(start, pitch, size)


def _two_per_sample(start: Array, pitch: Array, size: Size, ratio: int) -> tuple[Array, Array]:
    tap = counting(start.shape, -1)
    sample = lax.div(tap, np.int32(2))
    place = start + (sample.astype(start.dtype) + 0.5) * pitch / ratio
    pixel = _pixel_before(place, size) + (tap - 2 * sample)
    return _weight(place, pixel, size) / ratio, jnp.where(pixel < as_index(size), pixel, -1)


def _one_per_pixel(start: Array, pitch: Array, size: Size) -> tuple[Array, Array]:
    """A bin has `ceil(pitch)` samples, a number that is data. Its pixels are at most `size`."""
    sampled = (pitch > 0) & (pitch < np.inf)
    count = jnp.where(sampled, jnp.ceil(lax.stop_gradient(pitch)), 1)
    step = jnp.where(sampled, pitch, 1) / count
    pixel = _pixel_before(start + step / 2, size) + counting(start.shape, -1)
    last = jnp.minimum(_pixel_before(start + (count - 0.5) * step, size) + 1, as_index(size) - 1)
    nearby = lax.stop_gradient(((pixel - 1).astype(start.dtype) - start) / step - 0.5)
    first = jnp.floor(jnp.where(nearby > 0, jnp.minimum(nearby, count - 1), 0))
    samples = first[None] + counting((_SAMPLES_NEAR_A_PIXEL, *pixel.shape), 0).astype(first.dtype)
    each = _weight(start[None] + (samples + 0.5) * step[None], pixel[None], size)
    weights = jnp.where(samples < count[None], each, 0).sum(0)
    used = sampled & (pixel <= last)
    return jnp.where(used, weights / count, 0), jnp.where(used, pixel, -1)


def _on_image(place: Array, size: Size) -> Array:
    """Samples beyond the outermost pixels' centres move onto them."""
    last = (as_index(size) - 1).astype(place.dtype)
    return jnp.where(place >= last, last, jnp.where(place > 0, place, 0))


def _pixel_before(place: Array, size: Size) -> Array:
    return _on_image(place, size).astype(np.int32)


def _weight(place: Array, pixel: Array, size: Size) -> Array:
    """What a sample takes from a pixel. More than a pixel outside the image, it is nothing."""
    before = _pixel_before(place, size)
    beyond = _on_image(place, size) - before.astype(place.dtype)
    weight = jnp.where(pixel == before, 1 - beyond, jnp.where(pixel == before + 1, beyond, 0))
    return jnp.where((place >= -1) & (place <= as_index(size).astype(place.dtype)), weight, 0)
