"""Reading and writing a last axis at indices that are data. Indices out of range do nothing.

With `low_rank` the arrays are flattened and every index is made valid, since Apple's plugins take
only the plainest gather and scatter.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import as_index, counting
from jaxpool._arrays.dtypes import widened
from jaxpool._arrays.padding import pad
from jaxpool._arrays.style import Style
from jaxpool._plan.plans import Slots

_IN_BOUNDS = lax.GatherScatterMode.PROMISE_IN_BOUNDS


def read(x: Array, indices: Array, plan: Slots, style: Style) -> Array:
    def read_row(row: Array, at: Array) -> Array:
        numbers = lax.GatherDimensionNumbers((), (0,), (0,))
        return lax.gather(row, at[:, None], numbers, (1,), mode=_IN_BOUNDS)

    x, indices = _same_rows(x, indices)
    with_spare = pad(x, 0, {-1: (0, 1, 0)}, style)
    return _per_row(read_row, with_spare, indices, (), plan, style).reshape(indices.shape)


def add(values: Array, indices: Array, plan: Slots, style: Style) -> Array:
    values, indices = _same_rows(values, indices)
    total = _write(lax.scatter_add, 0, widened(values), indices, plan, style)
    return total.astype(values.dtype)


def last_writer(indices: Array, plan: Slots, style: Style) -> Array:
    """For each slot, the last place in `indices` that names it, or -1."""
    places = jnp.broadcast_to(counting(indices.shape, -1), indices.shape)
    return _write(lax.scatter_max, -1, places, indices, plan, style)


def _same_rows(*arrays: Array) -> list[Array]:
    rows = jnp.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    return [jnp.broadcast_to(array, (*rows, array.shape[-1])) for array in arrays]


def _write(
    scatter: Callable[..., Array],
    empty: int,
    values: Array,
    indices: Array,
    plan: Slots,
    style: Style,
) -> Array:
    def write_row(row: Array, at: Array, updates: Array) -> Array:
        numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
        return scatter(row, at[:, None], updates, numbers, mode=_IN_BOUNDS)

    if style.devices.may_be_several:
        # XLA would also write what fills up an uneven shard. The index -1 writes nothing.
        indices = jnp.where(counting(indices.shape, -1) < as_index(indices.shape[-1]), indices, -1)
    slots = jnp.full((*values.shape[:-1], plan.size + 1), empty, values.dtype)
    written = _per_row(write_row, slots, indices, (values,), plan, style).reshape(slots.shape)
    return lax.slice_in_dim(written, 0, plan.size, axis=written.ndim - 1)


def _per_row(
    access: Callable[..., Array],
    slots: Array,
    indices: Array,
    others: tuple[Array, ...],
    plan: Slots,
    style: Style,
) -> Array:
    spare = jnp.asarray(plan.size, np.int32)
    indices = jnp.where((indices >= 0) & (indices < spare), indices, spare)
    if style.low_rank:
        rows = indices.reshape(math.prod(indices.shape[:-1]), indices.shape[-1])
        flat = rows + counting(rows.shape, 0) * (spare + 1)
        return access(*(array.ravel() for array in (slots, flat, *others)))
    for _ in range(slots.ndim - 1):
        access = jax.vmap(access)
    return access(slots, indices, *others)
