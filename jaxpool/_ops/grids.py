"""Sampling at the points of a grid."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import as_index, counting
from jaxpool._arrays.dtypes import widened
from jaxpool._jax.jit import compiled
from jaxpool._jax.meshes import varying_alike
from jaxpool._ops.edges import broadcast_against, reframe
from jaxpool._ops.pooling import as_inexact
from jaxpool._plan.boxes import Boxes
from jaxpool._plan.grids import TAPS, Grid, Sampler
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import Size, with_sizes
from jaxpool._primitives import grids
from jaxpool._primitives.boxes import read_boxes
from jaxpool._primitives.broadcast import add_broadcast

_FAR = 2.0**30
"""Places are cut to this, so that they fit int32."""


@compiled("order", "planes", "sampler", "lowering")
def grid_sample(
    x: Array, grid: Array, order: tuple[int, ...], planes: bool, sampler: Sampler, lowering: str
) -> Array:
    """`order` takes `x` to the layout of a `Grid`. It may have no channel axis."""
    x, count = as_inexact(x), grid.shape[-1]
    image = widened(x).transpose(order)
    image = image.reshape((*image.shape, 1)[: grid.ndim])
    plan = Grid(image.shape[planes - 1 - count :][:count], sampler, planes, _composed)
    samples: Array = grids.grid_sample(
        image, grid.astype(image.dtype), plan=plan, lowering=lowering
    )
    samples = samples.reshape(samples.shape[: x.ndim])
    return samples.transpose(np.argsort(order).tolist()).astype(x.dtype)


def _composed(kind: Kind, plan: Grid, lowering: str, *arrays: Array) -> Any:
    (data, *others, grid), sample = arrays, partial(_as_boxes, plan, lowering)
    if kind is Kind.GRID_SAMPLE:
        return sample(data, grid)
    rank = grid.ndim - len(plan.sizes) - 1
    batch = jnp.broadcast_shapes(*(a.shape[:rank] for a in arrays))
    grid, *others = (
        add_broadcast(jnp.zeros(batch + a.shape[rank:], a.dtype), a, lowering)
        for a in (grid, *others)
    )
    if kind is Kind.GRID_SLOPE:
        return jax.jvp(partial(sample, data), (grid,), tuple(others))[1]
    if kind is Kind.GRID_GRADIENT:
        return jax.vjp(partial(sample, data), grid)[1](*others)[0]
    zeros = jnp.zeros(batch + data.shape[rank:], data.dtype)
    image = jnp.zeros_like(
        zeros, shape=with_sizes(zeros.shape, dict(zip(plan.positions, plan.sizes)))
    )
    image, _ = varying_alike([image, grid])
    return jax.vjp(lambda x: sample(x, grid), image)[1](add_broadcast(zeros, data, lowering))[0]


def _as_boxes(plan: Grid, lowering: str, image: Array, grid: Array) -> Array:
    """A point is a box with one bin. A volume is an image whose rows go through its depth."""
    sizes, count = plan.sizes, len(plan.sizes)
    image, points = jnp.moveaxis(image, plan.channel_position, -1), grid.shape[-count - 1 : -1]
    boxes, channels = Boxes(math.prod(sizes[:-1]), sizes[-1]), image.shape[-1]
    flat = grid.reshape(*grid.shape[: -count - 1], math.prod(points), 1, count)
    *deep, rows, columns = (
        _taps(reframe(flat, {-1: (count - 1 - n, 1)}, lowering), size, plan.sampler, lowering)
        for n, size in enumerate(sizes)
    )
    if deep:
        rows = _through_depth(deep[0], rows, sizes[1], lowering)
    image = image.reshape(*image.shape[: -count - 1], boxes.height, boxes.width, channels)
    weights, indices = zip(rows, columns)
    read: Array = read_boxes(image, *weights, *indices, plan=boxes, lowering=lowering)
    return jnp.moveaxis(
        read.reshape(*read.shape[:-4], *points, channels), -1, plan.channel_position
    )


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
    count = TAPS[sampler.method]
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
