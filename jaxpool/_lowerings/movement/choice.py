"""The table of methods for the primitives that only move, copy or add up data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxpool._arrays.bin_indices import Lookup, filling
from jaxpool._arrays.dtypes import widened
from jaxpool._arrays.reducing import mean, reduce
from jaxpool._arrays.style import Style
from jaxpool._jax import compiler
from jaxpool._lowerings.method import (
    ONE_DEVICE,
    SEVERAL_DEVICES,
    STATIC,
    Choice,
    Method,
    Need,
    first_willing,
)
from jaxpool._lowerings.movement import copy_edges, copy_rows, float16, partial_sums, scatter_gather
from jaxpool._lowerings.pooling import choice as pooling
from jaxpool._lowerings.situation import Situation
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Collapse, Pool

_FEW_COPIES = 4
"""Up to this many copies of a row are fetched round by round, which keeps the rows in long runs."""
_FEW_EDGE_COPIES = 2
"""The same for copies in the padding, whose rounds multiply when XLA fuses several axes."""
_TABLED_ROWS = 2048
"""Up to this many row numbers are a constant of the program."""
_BLOCK_COUNTS = (8, 7, 6, 5, 4)
"""How many blocks a sum of products adds first, the best first. XLA's loop is slow on many more."""


class Movement(NamedTuple):
    plan: Any
    situation: Situation


def choose(plan: object, situation: Situation) -> Choice:
    return first_willing(METHODS, Movement(plan, situation))


def _planned(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda p, *arrays: function(*arrays, p.plan, p.situation.style)


def _collapse(x: Array, plan: Collapse, style: Style) -> Array:
    return reduce(widened(x), plan.positions, "sum", style).astype(x.dtype)


def _mean(p: Movement, sums: Array, counts: Array) -> Array:
    return sums / counts if p.situation.target.is_stock else mean(sums, counts, p.situation.style)


def _cut(p: Movement) -> partial_sums.Cut | None:
    return partial_sums.find_cut(p.situation.operands[0].shape, p.plan, _BLOCK_COUNTS)


def _collapse_blocks(p: Movement, x: Array) -> Array:
    cut = _cut(p)
    assert cut is not None
    return _collapse(partial_sums.add_blocks(x, cut), p.plan, p.situation.style)


def _rows(take: Callable[..., Array]) -> Callable[..., Array]:
    def run(p: Movement, x: Array) -> Array:
        bins, style = p.plan.bins, p.situation.style
        if not p.plan.transposed:
            return take(x, bins.position, filling(bins), style)

        def fetch(lookup: Lookup) -> Array:
            return widened(take(x, bins.position, lookup, style))

        def pool(copies: Array, plan: Pool) -> Any:
            summing = replace(p.situation, kind=Kind.WINDOW_SUM, operands=(copies,))
            return pooling.choose(plan, summing).run(copies)

        if bins.mirrored.longest <= _FEW_COPIES:
            return copy_rows.add_by_rounds(bins, fetch).astype(x.dtype)
        return copy_rows.add_as_tiles(bins, fetch, pool).astype(x.dtype)

    return run


def _edges(fill: copy_edges.Along, add: copy_edges.Along) -> Callable[..., Array]:
    def run(p: Movement, x: Array) -> Array:
        along, result = (add, widened(x)) if p.plan.transposed else (fill, x)
        for frame in p.plan.frames:
            result = along(result, frame, p.plan.mode, p.situation.style)
        return result.astype(x.dtype)

    return run


def _has_few_turns(p: Movement) -> bool:
    turns = (copy_edges.copies_in_turn(frame, p.plan.mode) for frame in p.plan.frames)
    return not p.plan.transposed or max(map(len, turns)) <= _FEW_EDGE_COPIES


def _in_runs(fill: copy_edges.Along, add: copy_edges.Along) -> Callable[..., Array]:
    return _edges(copy_edges.in_periods(fill), copy_edges.over_periods(add))


_ROWS, _EDGES, _ROUNDING = (Kind.COPY_ROWS,), (Kind.COPY_EDGES,), (Kind.ROUND_TO_HALF,)
_STATIC_FRAMES: Need[Movement] = Need(
    lambda p: all(frame.is_static for frame in p.plan.frames), STATIC.otherwise
)
_SHORT_FRAMES: Need[Movement] = Need(
    lambda p: all(max(f.size, f.count) <= _TABLED_ROWS for f in p.plan.frames), "an axis is long"
)
_FEW_TURNS: Need[Movement] = Need(_has_few_turns, "an element has many copies")
_DATA = "the indices are data"
_A_ROW_EACH: Need[Movement] = Need(
    lambda p: p.situation.target.devices.count <= p.plan.bins.axis.size,
    "there are fewer rows than devices",
)
# By the real platform, whatever the lowering.
_TAKES_BARRIERS: Need[Movement] = Need(
    lambda p: p.situation.target.family != "apple", "Apple's plugins mishandle barriers"
)

METHODS: tuple[Method[Movement], ...] = (
    Method("slices", "", _rows(copy_rows.by_slices), _ROWS, ("apple",)),
    Method(
        "gather in blocks",
        "each device reads its own rows",
        _rows(partial(copy_rows.by_blocks, tabled=_TABLED_ROWS)),
        _ROWS,
        needs=(SEVERAL_DEVICES, _A_ROW_EACH),
    ),
    Method(
        "gather",
        "the rows are unevenly spaced",
        _rows(partial(copy_rows.by_gather, tabled=_TABLED_ROWS)),
        _ROWS,
    ),
    Method(
        "pads and selects",
        "a concatenation would gather shards",
        _in_runs(copy_edges.select, copy_edges.add_padded),
        _EDGES,
        needs=(SEVERAL_DEVICES, _STATIC_FRAMES),
    ),
    Method(
        "gather",
        "XLA concatenates slowly",
        _edges(copy_edges.take, copy_edges.add_taken),
        _EDGES,
        ("cpu",),
        (_STATIC_FRAMES, _SHORT_FRAMES, _FEW_TURNS),
    ),
    Method(
        "slices",
        "the padding is a few runs of the data",
        _in_runs(copy_edges.concatenate, copy_edges.add_padded),
        _EDGES,
        needs=(_STATIC_FRAMES,),
    ),
    Method("gather", "a size is symbolic", _edges(copy_edges.gather, copy_edges.scatter), _EDGES),
    Method("gather", _DATA, _planned(scatter_gather.read), (Kind.READ_SLOTS,)),
    Method("scatter", _DATA, _planned(scatter_gather.add), (Kind.ADD_TO_SLOTS,)),
    Method("scatter", _DATA, _planned(scatter_gather.last_writer), (Kind.LAST_WRITER,)),
    Method(
        "blocks, then reduce",
        "the products are never stored",
        _collapse_blocks,
        (Kind.COLLAPSE,),
        ("cpu",),
        (
            Need(lambda p: p.plan.of_products, "the terms are stored anyway"),
            ONE_DEVICE,
            Need(lambda _: compiler.FUSES_INTO_SUMS, "it needs JAX 0.7.2 or later"),
            Need(lambda p: _cut(p) is not None, "the axes do not divide into a few blocks"),
        ),
    ),
    Method("reduce", "a sum over whole axes", _planned(_collapse), (Kind.COLLAPSE,)),
    Method("add", "elementwise", lambda _, a, b: jnp.add(a, b), (Kind.ADD_BROADCAST,)),
    Method("divide", "elementwise", _mean, (Kind.MEAN,)),
    Method(
        "casts around a barrier",
        "XLA would delete them",
        lambda _, x: float16.across_barrier(x),
        _ROUNDING,
        needs=(_TAKES_BARRIERS,),
    ),
    Method("casts", "they need no barrier", lambda _, x: float16.across_magnitude(x), _ROUNDING),
)
