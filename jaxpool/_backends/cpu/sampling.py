"""Resizing, the bins of boxes and sampling on grids, by the C++ kernels."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._arrays.dtypes import widened
from jaxpool._arrays.resize_tables import Table
from jaxpool._backends.cpu import library
from jaxpool._backends.cpu.convolution_calls import swapped
from jaxpool._backends.method import Method, Need, Problem
from jaxpool._backends.xla.resizing import HAS_TABLES, tables
from jaxpool._plan.grids import PADDINGS, TAPS
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import INDEX_LIMIT, around, with_sizes

_MANY_PLANES = 12
"""With so many channels, transposing to vectors of them pays."""


def _resize(p: Problem, x: Array) -> Array:
    """A call takes an axis, and the one before it if they are neighbours."""
    left, y = dict(zip(p.plan.sizes, tables(p))), widened(x)
    while left:
        position, columns = left.popitem()
        y = _resize_axes(y, position, columns, left.pop(position - 1, None))
    return y.astype(x.dtype)


def _resize_axes(x: Array, position: int, columns: Table, rows: Table | None) -> Array:
    axes = {"columns": columns, **({"rows": rows} if rows else {})}
    sizes = {position - n: t.outputs for n, t in enumerate(axes.values())}
    result: Array = library.call(
        "resize",
        jax.ShapeDtypeStruct(with_sizes(x.shape, sizes), x.dtype),
        x,
        *(a for t in axes.values() for a in (t.starts, t.sources, t.weights.astype(np.float32))),
        batch=around(x.shape, min(sizes))[0],
        channels=around(x.shape, position)[2],
        **{name: t[:6] for name, t in axes.items()},
    )
    return result


def _ranks(p: Problem) -> list[int]:
    """Of each operand, without its batch axes."""
    own = {Kind.READ_BOXES: [3, 3], Kind.ADD_TO_BOXES: [4, 3], Kind.BOX_WEIGHT_GRADIENT: [3, 4]}
    return [*own[p.kind], 3, 3, 3]


def _batch(p: Problem) -> Any:
    return jnp.broadcast_shapes(*(a.shape[:-rank] for a, rank in zip(p.operands, _ranks(p))))


def _boxes(p: Problem, *arrays: Array) -> Array:
    batch, channels, plan = _batch(p), arrays[0].shape[-1], p.plan
    (count, *rows), (_, *columns) = (indices.shape[-3:] for indices in arrays[-2:])
    shape = {
        Kind.READ_BOXES: (count, rows[0], columns[0], channels),
        Kind.ADD_TO_BOXES: (plan.height, plan.width, channels),
        Kind.BOX_WEIGHT_GRADIENT: (count, *(rows, columns)[plan.along]),
    }[p.kind]
    result: Array = library.call(
        "boxes",
        jax.ShapeDtypeStruct(batch + shape, np.float32),
        *(jnp.broadcast_to(a, batch + a.shape[-rank:]) for a, rank in zip(arrays, _ranks(p))),
        kind=p.kind.value,
        along=plan.along,
        image=(math.prod(batch), plan.height, plan.width, channels),
        boxes=(count, *rows, *columns),
    )
    return result


def _grid(p: Problem, *arrays: Array) -> Array:
    plan, (*images, grid) = p.plan, arrays
    *points, count = grid.shape[-len(plan.sizes) - 1 :]
    batch, channels = math.prod(grid.shape[: -count - 1]), _channels(p)
    sizes = dict(zip(plan.positions, plan.sizes if p.kind is Kind.GRID_SPREAD else points))
    shape = grid.shape if p.kind is Kind.GRID_GRADIENT else with_sizes(images[0].shape, sizes)
    if transposes := plan.planes and channels >= _MANY_PLANES:
        images = [swapped(x.reshape(batch, channels, -1), 2) for x in images]
    method, padding, align_corners = plan.sampler
    result: Array = library.call(
        "grid",
        jax.ShapeDtypeStruct(shape, np.float32),
        *images,
        grid,
        kind=p.kind.value,
        shape=(batch, math.prod(points), channels, count),
        sizes=(*plan.sizes[::-1], 1)[:3],
        sampler=(TAPS[method], PADDINGS.index(padding), align_corners, plan.planes != transposes),
    )
    if transposes and p.kind is not Kind.GRID_GRADIENT:
        return swapped(result.reshape(batch, -1, channels), 2).reshape(shape)
    return result


def _channels(p: Problem) -> int:
    return int(p.operands[0].shape[p.plan.channel_position])


_GRID = (
    Need(
        lambda p: len({a.shape[: -len(p.plan.sizes) - 1] for a in p.operands}) == 1,
        "an operand is shared",
    ),
    Need(lambda p: math.prod(p.plan.sizes) * _channels(p) <= INDEX_LIMIT, "an image is very large"),
)
_WHY = "each result is one pass over its taps, in registers"
METHODS = (
    Method(
        "grid kernel",
        "it finds a vector of points' taps at a time",
        _grid,
        (Kind.GRID_SAMPLE, Kind.GRID_SPREAD, Kind.GRID_GRADIENT),
        *library.PRESENT,
        library.FLOATS,
        *_GRID,
    ),
    Method(
        "resize kernel", _WHY, _resize, Kind.RESIZE, *library.PRESENT, HAS_TABLES, library.FLOATS
    ),
    Method(
        "sampling kernel",
        _WHY,
        _boxes,
        (Kind.READ_BOXES, Kind.ADD_TO_BOXES, Kind.BOX_WEIGHT_GRADIENT),
        *library.PRESENT,
        library.FLOATS,
        Need(
            lambda p: p.kind is Kind.ADD_TO_BOXES or p.operands[0].shape[:-3] == _batch(p),
            "it would copy an image that is shared",
        ),
    ),
)
