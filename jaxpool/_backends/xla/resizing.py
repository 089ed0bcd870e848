"""Resizing, one axis at a time. No input is multiplied by a zero, which would spread NaN."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._arrays.resize_tables import Table, table
from jaxpool._arrays.resize_weights import band
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import STATIC, Method, Need, Problem
from jaxpool._backends.xla.fusion import stored
from jaxpool._backends.xla.movement import scatter_gather
from jaxpool._backends.xla.reducing import reduce
from jaxpool._backends.xla.slicing import tap_slices
from jaxpool._plan.axis import placed_axis
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Slots
from jaxpool._plan.sizes import ceil_div, is_static, split_axes, with_sizes

_UNROLLED_TAPS = 32

Along = Callable[[Array, int, Table, Flags], Array]


def tables(p: Problem) -> list[Table]:
    return [table(scaling, p.plan.transposed) for scaling in p.plan.scalings]


def by_axis(along: Along) -> Callable[[Problem, Array], Array]:
    """The `run` of `along(x, position, table, flags)`. The axes that shrink most go first."""

    def run(p: Problem, x: Array) -> Array:
        copies = not p.plan.transposed and all(scaling.copies for scaling in p.plan.scalings)
        y = x if copies else widened(x)
        steps = sorted(zip(tables(p), p.plan.sizes), key=lambda s: s[0].outputs / s[0].size)
        for number, (taps, position) in enumerate(steps):
            y = along(stored(y, p.flags) if number and not copies else y, position, taps, p.flags)
        return y.astype(x.dtype)

    return run


def _offsets(t: Table) -> Any:
    """Of each entry's source, from the first input of its row's period."""
    return t.sources - t.rows // t.period * t.shift


def _slices(x: Array, position: int, t: Table, flags: Flags) -> Array:
    """The outputs of a period all weigh the same few slices."""
    offsets, periods = _offsets(t), ceil_div(t.outputs, t.period)
    first, count = int(offsets.min()), int(np.ptp(offsets)) + 1
    axis = placed_axis(position, t.size, count, t.shift, 1, -first, periods)
    weights = np.zeros((len(t.starts) - 1, count))
    weights[t.rows, offsets - first] = t.weights
    shape = split_axes(with_sizes(x.shape, {position: 1}), {position: (periods, t.period)})
    terms = []
    for tap, column in zip(tap_slices(x, (axis,), 0, flags), weights.T):
        tap = jnp.broadcast_to(jnp.expand_dims(tap, position), shape)
        terms.append((tap.reshape(with_sizes(x.shape, {position: -1})), column))
    cropped = ((lax.slice_in_dim(tap, 0, t.outputs, axis=position % x.ndim), w) for tap, w in terms)
    return _weighted_sum(cropped, position, t)


def _gathers(x: Array, position: int, t: Table, flags: Flags) -> Array:
    sources, weights = t.dense()
    shifts = _periods_skipped(t) * t.shift if t.skipped else 0
    if t.taps <= _UNROLLED_TAPS:
        taken = (_take(x, _all_rows(s, t) + shifts, position, flags) for s in sources.T)
        return _weighted_sum(zip(taken, weights.T), position, t)
    rows = _all_rows(sources, t) + jnp.expand_dims(shifts, -1)
    return _reduced(x, position, rows, _all_rows(weights.astype(x.dtype), t), flags)


def _reduced(x: Array, position: int, sources: Array, weights: Any, flags: Flags) -> Array:
    taken = _take(x, sources.ravel(), position, flags)
    taken = taken.reshape(split_axes(x.shape, {position: sources.shape}))
    weights = weights.reshape(*weights.shape, *(1,) * (-1 - position))
    terms = jnp.where(weights == 0, 0, taken * weights)
    return reduce(terms, [position], "sum", flags).squeeze(position)


def _weighted_sum(terms: Iterator[tuple[Array, Any]], position: int, t: Table) -> Array:
    """Each term has a weight for each row of the table."""
    total = None
    for values, weights in terms:
        along = with_sizes((1,) * values.ndim, {position: t.outputs})
        if not np.isin(weights, (0, 1)).all():
            values *= _all_rows(weights.astype(values.dtype), t).reshape(along)
        if t.taps > 1 and total is not None:
            values += total
        if not weights.all():
            rest = jnp.zeros((), values.dtype) if total is None else total
            values = jnp.where(_all_rows(weights != 0, t).reshape(along), values, rest)
        total = values
    assert total is not None
    return total


def _periods_skipped(t: Table) -> Array:
    """Before each output."""
    return jnp.clip(
        lax.div(lax.iota(np.int32, t.outputs) - t.head, np.int32(t.period)), 0, t.skipped
    )


def _all_rows(rows: Any, t: Table) -> Any:
    if not t.skipped:
        return rows
    numbers = lax.iota(np.int32, t.outputs) - _periods_skipped(t) * t.period
    if rows.ndim == 2:  # Apple's plugins gather only single elements
        numbers = numbers[:, None] * rows.shape[1] + lax.iota(np.int32, rows.shape[1])
    return jnp.take(rows.ravel(), numbers.ravel(), mode="clip").reshape(numbers.shape)


def _take(x: Array, rows: Any, position: int, flags: Flags) -> Array:
    if not flags.low_rank:
        return jnp.take(x, rows, axis=position, mode="clip")
    rows = jnp.asarray(rows).reshape(*(1,) * (x.ndim - 1), *rows.shape)
    taken = scatter_gather.read(
        jnp.moveaxis(x, position, -1), rows, Slots(x.shape[position]), flags
    )
    return jnp.moveaxis(taken, -1, position)


def _symbolic(p: Problem, x: Array) -> Array:
    """The program works the weights out."""

    def forward(y: Array) -> Array:
        for s in p.plan.scalings:
            real = y.real.dtype if jnp.issubdtype(y.dtype, jnp.inexact) else np.float32
            sources, weights = band(s, lax.iota(real, s.outputs), jnp)
            if s.copies:
                y = _take(y, sources[:, 0], s.position, p.flags)
            else:
                y = _reduced(y, s.position, sources, weights, p.flags)
        return y

    wide = widened(x)
    if not p.plan.transposed:
        return forward(wide).astype(x.dtype)
    source = jax.ShapeDtypeStruct(with_sizes(x.shape, p.plan.sizes), wide.dtype)
    result: Array = jax.linear_transpose(forward, source)(wide)[0]
    return result.astype(x.dtype)


def _has_short_periods(p: Problem) -> bool:
    return all(np.ptp(_offsets(t)) < min(_UNROLLED_TAPS, 2 * t.taps + 2) for t in tables(p))


HAS_TABLES = Need(
    lambda p: all(is_static(s.size, s.outputs) for s in p.plan.scalings), STATIC.otherwise
)
BY_SLICES = Method(
    "weighted slices",
    "the weights repeat after a few outputs",
    by_axis(_slices),
    Kind.RESIZE,
    HAS_TABLES,
    Need(_has_short_periods, "the weights do not repeat soon"),
)
BY_GATHERS = (
    Method(
        "weighted gathers", "each output has a few taps", by_axis(_gathers), Kind.RESIZE, HAS_TABLES
    ),
    Method("weighted gather", "a size is symbolic", _symbolic, Kind.RESIZE),
)
