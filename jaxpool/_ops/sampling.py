"""Resizing, and sampling at the points of a grid."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import as_index, counting
from jaxpool._arrays.dtypes import is_float8, widened
from jaxpool._jax.jit import compiled
from jaxpool._ops.edges import broadcast_against, reframe
from jaxpool._ops.pooling import as_inexact
from jaxpool._plan.boxes import Boxes
from jaxpool._plan.resizing import Resize
from jaxpool._plan.sizes import Size
from jaxpool._primitives import indexing
from jaxpool._primitives.boxes import read_boxes
from jaxpool._primitives.means import divided

_FAR = 2.0**30
"""Places are cut to this, so that they fit int32."""


@compiled("plan", "lowering")
def resize(x: Array, plan: Resize, lowering: str) -> Array:
    x = x if all(s.copies for s in plan.scalings) else as_inexact(x)
    boxes = [s.step[0] for s in plan.scalings if s.filter == "box"]
    if not boxes:
        y: Array = indexing.resize(
            widened(x) if is_float8(x.dtype) else x, plan=plan, lowering=lowering
        )
        return y.astype(x.dtype)
    sums = indexing.resize(widened(x), plan=plan, lowering=lowering)
    area = math.prod(as_index(size).astype(sums.dtype) for size in boxes)
    return divided(sums, jnp.reshape(area, (1,) * x.ndim), lowering).astype(x.dtype)


class Sampler(NamedTuple):
    """The arguments of `grid_sample`, by PyTorch's names."""

    method: str
    padding: str
    align_corners: bool


@compiled("order", "sampler", "lowering")
def grid_sample(
    x: Array, grid: Array, order: tuple[int, ...], sampler: Sampler, lowering: str
) -> Array:
    """`order` gives the axes of `x` as batch, windowed, and channels if it has them.

    A point is a box with one bin. A volume is read as an image whose rows go through its depth.
    """
    x, count = as_inexact(x), grid.shape[-1]
    batch, points = grid.shape[: -count - 1], grid.shape[-count - 1 : -1]
    image = widened(x).transpose(order)
    *sizes, channels = (*image.shape[len(batch) :], 1)[: count + 1]
    plan = Boxes(math.prod(sizes[:-1]), sizes[-1], "grid_sample")
    flat = grid.astype(image.dtype).reshape(*batch, math.prod(points), 1, count)
    *deep, rows, columns = (
        _taps(reframe(flat, {-1: (count - 1 - n, 1)}, lowering), size, sampler, lowering)
        for n, size in enumerate(sizes)
    )
    if deep:
        rows = _through_depth(deep[0], rows, sizes[1], lowering)
    image = image.reshape(*batch, plan.height, plan.width, channels)
    weights, indices = zip(rows, columns)
    read: Array = read_boxes(image, *weights, *indices, plan=plan, lowering=lowering)
    read = read.reshape((*batch, *points, channels)[: x.ndim])
    return read.transpose(np.argsort(order).tolist()).astype(x.dtype)


def _taps(coordinate: Array, size: Size, sampler: Sampler, lowering: str) -> tuple[Array, Array]:
    """The weights and the indices along one axis. A coordinate that is NaN has NaN for weights."""
    length = as_index(size).astype(coordinate.dtype)
    if sampler.align_corners:
        place = (coordinate + 1) * ((length - 1) / 2)
    else:
        place = (coordinate + 1) * (length / 2) - 0.5
    place = jnp.where(jnp.abs(place) > _FAR, jnp.sign(place) * _FAR, place)
    if sampler.method != "cubic":
        place = _on_image(place, length, sampler)
    count = {"nearest": 1, "linear": 2, "cubic": 4}[sampler.method]
    tap = counting((*place.shape[:-1], count), -1)
    before = _floor(place)
    beyond = broadcast_against(place - before.astype(place.dtype), tap, lowering)
    if sampler.method == "nearest":
        is_odd = lax.div(before, np.int32(2)) * 2 != before
        pixel = before + ((beyond > 0.5) | ((beyond == 0.5) & is_odd)).astype(np.int32)
        weight = lax.stop_gradient(jnp.where(beyond == beyond, 1, beyond))
    elif sampler.method == "linear":
        pixel, weight = before + tap, jnp.where(tap == 0, 1 - beyond, beyond)
    else:
        pixel = _on_image((before + tap - 1).astype(place.dtype), length, sampler).astype(np.int32)
        near = jnp.where(tap < 2, beyond, 1 - beyond)
        inner, outer = (
            (1.25 * near - 2.25) * near * near + 1,
            -0.75 * near * (1 - near) * (1 - near),
        )
        weight = jnp.where((tap == 0) | (tap == 3), outer, inner)
    inside = (pixel >= 0) & (pixel < as_index(size))
    return jnp.where(inside, weight, 0), jnp.where(inside, pixel, -1)


def _on_image(place: Array, length: Array, sampler: Sampler) -> Array:
    if sampler.padding == "zeros":
        return place
    if sampler.padding == "reflection":
        edge, span = (0, jnp.maximum(length - 1, 1)) if sampler.align_corners else (-0.5, length)
        phase = place - edge
        phase -= _floor(phase / (2 * span)).astype(place.dtype) * (2 * span)
        place = edge + jnp.where(phase < span, jnp.abs(phase), jnp.abs(2 * span - phase))
    return jnp.where(place <= 0, 0, jnp.where(place >= length - 1, length - 1, place))


def _floor(place: Array) -> Array:
    """As int32, and 0 for NaN. Apple's plugins do not round."""
    place = lax.stop_gradient(jnp.where(place == place, place, 0))
    whole = place.astype(np.int32)
    return whole - (whole.astype(place.dtype) > place).astype(np.int32)


def _through_depth(
    deep: tuple[Array, Array], rows: tuple[Array, Array], height: Size, lowering: str
) -> tuple[Array, Array]:
    (weight, plane), (row_weight, row) = ([a.swapaxes(-1, -2) for a in deep], rows)
    weights = broadcast_against(weight, row, lowering) * broadcast_against(
        row_weight, plane, lowering
    )
    indices = jnp.where((plane >= 0) & (row >= 0), plane * as_index(height) + row, -1)
    shape = (*row.shape[:-1], row.shape[-1] ** 2)
    return weights.reshape(shape), indices.reshape(shape)
