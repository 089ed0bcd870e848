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

from jaxpool._arrays.coverage import counting
from jaxpool._arrays.dtypes import widened
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import Method, planned
from jaxpool._backends.xla.padding import pad
from jaxpool._backends.xla.partitioner.steps import without_filler
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Slots

_IN_BOUNDS = lax.GatherScatterMode.PROMISE_IN_BOUNDS


def read(x: Array, indices: Array, plan: Slots, flags: Flags) -> Array:
    def read_row(row: Array, at: Array) -> Array:
        numbers = lax.GatherDimensionNumbers((), (0,), (0,))
        return lax.gather(row, at[:, None], numbers, (1,), mode=_IN_BOUNDS)

    x, indices = _same_rows(x, indices)
    with_spare = pad(x, 0, {-1: (1, 0, 0)}, flags)
    return _per_row(read_row, with_spare, indices, (), plan, flags).reshape(indices.shape)


def add(values: Array, indices: Array, plan: Slots, flags: Flags) -> Array:
    values, indices = _same_rows(values, indices)
    total = _write(lax.scatter_add, 0, widened(values), indices, plan, flags)
    return total.astype(values.dtype)


def last_writer(indices: Array, plan: Slots, flags: Flags) -> Array:
    """For each slot, the last place in `indices` that names it, or -1."""
    places = jnp.broadcast_to(counting(indices.shape, -1), indices.shape)
    return _write(lax.scatter_max, -1, places, indices, plan, flags)


def _same_rows(*arrays: Array) -> list[Array]:
    rows = jnp.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    return [jnp.broadcast_to(array, (*rows, array.shape[-1])) for array in arrays]


def _write(
    scatter: Callable[..., Array],
    empty: int,
    values: Array,
    indices: Array,
    plan: Slots,
    flags: Flags,
) -> Array:
    def write_row(row: Array, at: Array, updates: Array) -> Array:
        numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
        return scatter(row, at[:, None], updates, numbers, mode=_IN_BOUNDS)

    indices = without_filler(indices, flags.devices)
    slots = jnp.full((*values.shape[:-1], plan.size + 1), empty, values.dtype)
    written = _per_row(write_row, slots, indices, (values,), plan, flags).reshape(slots.shape)
    return lax.slice_in_dim(written, 1, plan.size + 1, axis=written.ndim - 1)


def _per_row(
    access: Callable[..., Array],
    slots: Array,
    indices: Array,
    others: tuple[Array, ...],
    plan: Slots,
    flags: Flags,
) -> Array:
    # The spare slot comes first, since XLA fills up an uneven shard of indices with zeros.
    size = jnp.asarray(plan.size, np.int32)
    indices = jnp.where((indices >= 0) & (indices < size), indices + 1, 0)
    if flags.low_rank:
        rows = indices.reshape(math.prod(indices.shape[:-1]), indices.shape[-1])
        flat = rows + counting(rows.shape, 0) * (size + 1)
        return access(*(array.ravel() for array in (slots, flat, *others)))
    for _ in range(slots.ndim - 1):
        access = jax.vmap(access)
    return access(slots, indices, *others)


_DATA = "the indices are data"
METHODS = (
    Method("gather", _DATA, planned(read), Kind.READ_SLOTS),
    Method("scatter", _DATA, planned(add), Kind.ADD_TO_SLOTS),
    Method("scatter", _DATA, planned(last_writer), Kind.LAST_WRITER),
)
