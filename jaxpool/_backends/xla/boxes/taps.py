"""The bins of boxes and their gradients, one pair of a row tap and a column tap at a time.

Each pair reads one pixel for every bin, so nothing is larger than the image or the bins.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._arrays.coverage import as_index, counting
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import Method, Need, Problem
from jaxpool._backends.xla.boxes import pixels
from jaxpool._backends.xla.reducing import reduce
from jaxpool._jax.meshes import varying_alike
from jaxpool._plan.boxes import Boxes
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import Shape, surely_at_least

_UNROLLED_TAPS = 16
"""Those of `sampling_ratio=2`."""
_FEW_CHANNELS = 4

Pair: TypeAlias = tuple[Array, Array]
"""Something of the rows, and the same of the columns."""
Step: TypeAlias = Callable[[Array, tuple[Any, Any]], Array]
Loop: TypeAlias = Callable[[Step, Array, Pair], Array]
"""`loop(step, total, indices)` updates `total` by `step(total, taps)` for each pair of taps."""


def unrolled(step: Step, total: Array, indices: Pair) -> Array:
    for taps in itertools.product(range(indices[0].shape[-1]), range(indices[1].shape[-1])):
        total = step(total, taps)
    return total


def looped(step: Step, total: Array, indices: Pair) -> Array:
    return _loop(step, total, indices, *(index.shape[-1] for index in indices))


def looped_while_used(step: Step, total: Array, indices: Pair) -> Array:
    used = (jnp.where(index >= 0, counting(index.shape, -1) + 1, 0).max() for index in indices)
    return _loop(step, total, indices, *used)


def _loop(step: Step, total: Array, indices: Pair, rows: Any, columns: Any) -> Array:
    def body(number: Array, total: Array) -> Array:
        return step(total, jnp.divmod(as_index(number), columns))

    result: Array = lax.fori_loop(0, rows * columns, body, varying_alike([total, *indices])[0])
    return result


def read(image: Array, *tables: Array, plan: Boxes, flags: Flags, loop: Loop) -> Array:
    weights, indices = (tables[0], tables[1]), (tables[2], tables[3])

    def step(total: Array, taps: tuple[Any, Any]) -> Array:
        values = _pixels(image, indices, taps, plan, flags)
        return total + _weighted(values, math.prod(_at(weights, taps)))

    bins = (*indices[0].shape[-3:-1], indices[1].shape[-2], image.shape[-1])
    return loop(step, jnp.zeros(_batch(image, *tables) + bins, image.dtype), indices)


def add(bins: Array, *tables: Array, plan: Boxes, flags: Flags, loop: Loop) -> Array:
    weights, indices = (tables[0], tables[1]), (tables[2], tables[3])
    batch, channels = _batch(bins[..., 0], *tables), bins.shape[-1]

    def step(image: Array, taps: tuple[Any, Any]) -> Array:
        values = _weighted(bins, math.prod(_at(weights, taps)))
        flat = values.reshape(*values.shape[:-4], math.prod(values.shape[-4:-1]), channels)
        return pixels.add(image, _places(indices, taps, plan), flat, flags)

    image = loop(step, jnp.zeros((*batch, plan.height * plan.width, channels), bins.dtype), indices)
    return image.reshape(*batch, plan.height, plan.width, channels)


def weight_gradient(
    image: Array, bins: Array, *tables: Array, plan: Boxes, flags: Flags, loop: Loop
) -> Array:
    """Of the weights `plan.along` one axis. The first of `tables` has those along the other."""
    other, indices = tables[0], (tables[1], tables[2])
    own = indices[plan.along]

    def step(total: Array, taps: tuple[Any, Any]) -> Array:
        products = _weighted(_pixels(image, indices, taps, plan, flags), bins)
        weight = _on_bins(other, taps[1 - plan.along], 1 - plan.along)
        terms = _weighted(reduce(products, [-1], "sum", flags), weight)
        sums = reduce(terms, [-2 - plan.along], "sum", flags).reshape(*total.shape[:-1], 1)
        return total + jnp.where(
            (counting(own.shape, -1) == taps[plan.along]) & (own >= 0), sums, 0
        )

    shape = _batch(image, bins[..., 0], *tables) + own.shape[-3:]
    return loop(step, jnp.zeros(shape, image.dtype), indices)


def _weighted(values: Array, weight: Any) -> Array:
    """Zero times NaN would carry a NaN to bins that never read it."""
    return jnp.where(weight == 0, 0, values * weight)


def _pixels(image: Array, indices: Pair, taps: tuple[Any, Any], plan: Boxes, flags: Flags) -> Array:
    channels = image.shape[-1]
    flat = image.reshape(*image.shape[:-3], plan.height * plan.width, channels)
    values = pixels.read(flat, _places(indices, taps, plan), flags)
    return values.reshape(
        *values.shape[:-2], *indices[0].shape[-3:-1], indices[1].shape[-2], channels
    )


def _places(indices: Pair, taps: tuple[Any, Any], plan: Boxes) -> Array:
    """The row-major index of each bin's pixel, along one axis for all boxes and bins."""
    row, column = (jnp.maximum(index, 0) for index in _at(indices, taps))
    places = row * as_index(plan.width) + column
    return places.reshape(*places.shape[:-4], math.prod(places.shape[-4:]))


def _at(tables: Pair, taps: tuple[Any, Any]) -> list[Array]:
    return [_on_bins(table, tap, along) for along, (table, tap) in enumerate(zip(tables, taps))]


def _on_bins(table: Array, tap: Any, along: int) -> Array:
    """One tap's entries, shaped to broadcast against the bins."""
    index: Any = lax.index_in_dim if isinstance(tap, int) else lax.dynamic_index_in_dim
    return jnp.expand_dims(index(table, tap, table.ndim - 1), -2 - along)


def _batch(*arrays: Array) -> Shape:
    return tuple(jnp.broadcast_shapes(*(array.shape[:-3] for array in arrays)))


_FORMS: dict[Kind, Callable[..., Array]] = {
    Kind.READ_BOXES: read,
    Kind.ADD_TO_BOXES: add,
    Kind.BOX_WEIGHT_GRADIENT: weight_gradient,
}


def _method(name: str, reason: str, loop: Loop, *needs: Need) -> Method:
    def run(p: Problem, *arrays: Array) -> Array:
        return _FORMS[p.kind](*arrays, plan=p.plan, flags=p.flags, loop=loop)

    return Method(name, reason, run, tuple(_FORMS), *needs)


def _has_few_taps(p: Problem) -> bool:
    pairs = math.prod(indices.shape[-1] for indices in p.operands[-2:])
    return surely_at_least(_UNROLLED_TAPS, pairs)


def _has_small_terms(p: Problem) -> bool:
    """On a GPU, a loop's steps would then cost more than storing them."""
    return p.mode == "gpu" and surely_at_least(_FEW_CHANNELS, p.operands[0].shape[-1])


_FEW_TAPS = Need(_has_few_taps, "a bin has many samples")
_FUSES = Need(
    lambda p: p.kind is Kind.READ_BOXES or p.mode == "apple" or _has_small_terms(p),
    "XLA would store the terms of every tap at once",
)
_RAGGED = Need(lambda p: p.plan.ragged, "every bin has the same number of samples")
METHODS = (
    _method("indexing per tap", "the boxes are data", unrolled, _FEW_TAPS, _FUSES),
    _method(
        "indexing in a loop over the largest bin",
        "the number of samples is data",
        looped_while_used,
        _RAGGED,
    ),
    _method("indexing in a loop", "the boxes are data", looped),
)
GRIDS = Method(
    "indexing",
    "the points are data",
    lambda p, *arrays: p.plan.composed(p.kind, p.plan, p.lowering, *arrays),
    (Kind.GRID_SAMPLE, Kind.GRID_SPREAD, Kind.GRID_SLOPE, Kind.GRID_GRADIENT),
)
