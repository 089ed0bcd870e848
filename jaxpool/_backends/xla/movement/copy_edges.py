"""Filling a frame with copies of the data, and adding such copies up, along one axis."""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import counting
from jaxpool._arrays.dtypes import widened
from jaxpool._arrays.edge_indices import sources
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import SEVERAL_DEVICES, STATIC, Method, Need, Problem
from jaxpool._backends.xla.padding import pad
from jaxpool._backends.xla.reducing import reduce
from jaxpool._plan.edges import Frame, Run, runs
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import ceil_div, split_axes, with_sizes

_FEW_COPIES = 2
"""Up to this many copies are fetched in rounds, which multiply when XLA fuses several axes."""
_LONGEST_TABLE = 2048

Along = Callable[[Array, Frame, Flags], Array]


def concatenate(x: Array, frame: Frame, flags: Flags) -> Array:
    pieces = [_copied(x, frame.position, run) for run in runs(frame)]
    return lax.concatenate(pieces, frame.position % x.ndim)


def select(x: Array, frame: Frame, flags: Flags) -> Array:
    """`concatenate` by pads, for which XLA exchanges halos instead of gathering the axis."""

    def placed(run: Run) -> Array:
        edges = {frame.position: (run.at, frame.count - run.at - run.length, 0)}
        return pad(_copied(x, frame.position, run), 0, edges, flags)

    first, *others = runs(frame)
    result = placed(first)
    for run in others:
        result = jnp.where(counting(result.shape, frame.position) < run.at, result, placed(run))
    return result


def add_padded(g: Array, frame: Frame, flags: Flags) -> Array:
    def placed(run: Run) -> Array:
        sums = _returned(g, frame.position, run, flags)
        after = frame.size - run.lowest - sums.shape[frame.position]
        return pad(sums, 0, {frame.position: (run.lowest, after, 0)}, flags)

    return functools.reduce(operator.add, map(placed, runs(frame)))


def in_periods(fill: Along) -> Along:
    """`fill`, with a program that does not grow for a frame of many periods."""

    def run(x: Array, frame: Frame, flags: Flags) -> Array:
        if not (cut := _periods(frame)):
            return fill(x, frame, flags)
        one, count = cut
        first = jnp.expand_dims(fill(x, one, flags), frame.position - 1)
        repeated = jnp.broadcast_to(first, with_sizes(first.shape, {frame.position - 1: count}))
        flat = repeated.reshape(with_sizes(x.shape, {frame.position: count * one.count}))
        return lax.slice_in_dim(flat, 0, frame.count, axis=frame.position % x.ndim)

    return run


def over_periods(add: Along) -> Along:
    """The transpose of `in_periods`."""

    def run(g: Array, frame: Frame, flags: Flags) -> Array:
        if not (cut := _periods(frame)):
            return add(g, frame, flags)
        one, count = cut
        whole = pad(g, 0, {frame.position: (0, count * one.count - frame.count, 0)}, flags)
        apart = whole.reshape(split_axes(g.shape, {frame.position: (count, one.count)}))
        sums = reduce(apart, [frame.position - 1], "sum", flags).squeeze(frame.position - 1)
        return add(sums, one, flags)

    return run


def take(x: Array, frame: Frame, flags: Flags) -> Array:
    return jnp.take(x, _table(frame), axis=frame.position, mode="clip")


def add_taken(g: Array, frame: Frame, flags: Flags) -> Array:
    """The data's own places, plus every element's first copy, plus its second, and so on."""
    own = {frame.position: (frame.start, frame.size - frame.start - frame.count, 0)}
    total = pad(g, 0, own, flags)
    for places in copies_in_turn(frame):
        copied = (places >= 0).reshape(with_sizes((1,) * g.ndim, {frame.position: -1}))
        total += jnp.where(copied, jnp.take(g, places, axis=frame.position, mode="clip"), 0)
    return total


def copies_in_turn(frame: Frame) -> Any:
    """Row `n` has, for each element, the place of its `n`th copy in the padding, or else -1."""
    table, places = _table(frame), np.arange(frame.count, dtype=np.int32)
    places, turns = places[table != places + frame.start], []
    while places.size:
        elements, firsts = np.unique(table[places], return_index=True)
        turns.append(np.full(frame.size, -1, np.int32))
        turns[-1][elements] = places[firsts]
        places = np.delete(places, firsts)
    return turns


def _table(frame: Frame) -> Any:
    """The element at each place."""
    steps = ((run, np.arange(run.length, dtype=np.int32)) for run in runs(frame))
    return np.concatenate([run.lowest + (n * abs(run.step))[:: run.step or 1] for run, n in steps])


def gather(x: Array, frame: Frame, flags: Flags) -> Array:
    rows = sources(frame, lax.iota(np.int32, frame.count))
    return jnp.take(x, rows, axis=frame.position, mode="clip")


def scatter(g: Array, frame: Frame, flags: Flags) -> Array:
    x = jax.ShapeDtypeStruct(with_sizes(g.shape, {frame.position: frame.size}), g.dtype)
    rows = sources(frame, lax.iota(np.int32, frame.count))
    return jnp.zeros_like(x).at[(..., rows, *[slice(None)] * (-1 - frame.position))].add(g)


def _periods(frame: Frame) -> tuple[Frame, int] | None:
    """The frame's first period and how many there are, if that is more than three."""
    length = frame.period
    if frame.mode == "edge" or frame.count <= 3 * length:
        return None
    return replace(frame, count=length), ceil_div(frame.count, length)


def _copied(x: Array, position: int, run: Run) -> Array:
    axis = position % x.ndim
    piece = lax.slice_in_dim(x, run.lowest, run.lowest + (run.length if run.step else 1), axis=axis)
    if run.step == 0:
        return jnp.broadcast_to(piece, with_sizes(x.shape, {position: run.length}))
    return lax.rev(piece, [axis]) if run.step < 0 and run.length > 1 else piece


def _returned(g: Array, position: int, run: Run, flags: Flags) -> Array:
    """The transpose of `_copied`, for the elements from `run.lowest` on."""
    axis = position % g.ndim
    piece = lax.slice_in_dim(g, run.at, run.at + run.length, axis=axis)
    if run.length == 1 or run.step > 0:
        return piece
    return lax.rev(piece, [axis]) if run.step else reduce(piece, [position], "sum", flags)


def _method(name: str, reason: str, fill: Along, add: Along, *needs: Need) -> Method:
    def run(p: Problem, x: Array) -> Array:
        along, result = (add, widened(x)) if p.plan.transposed else (fill, x)
        for frame in p.plan.frames:
            result = along(result, frame, p.flags)
        return result.astype(x.dtype)

    return Method(name, reason, run, Kind.COPY_EDGES, *needs)


def _has_few_turns(p: Problem) -> bool:
    turns = (copies_in_turn(frame) for frame in p.plan.frames)
    return not p.plan.transposed or max(map(len, turns)) <= _FEW_COPIES


_ADD, _WHY = over_periods(add_padded), "a concatenation would gather shards"
_STATIC = Need(lambda p: all(frame.is_static for frame in p.plan.frames), STATIC.otherwise)
_TABLED = (
    Need(
        lambda p: all(max(f.size, f.count) <= _LONGEST_TABLE for f in p.plan.frames),
        "an axis is long",
    ),
    Need(_has_few_turns, "an element has many copies"),
)
BY_SELECTS = _method("pads and selects", _WHY, in_periods(select), _ADD, SEVERAL_DEVICES, _STATIC)
BY_TABLE = _method("gather", "XLA concatenates slowly", take, add_taken, _STATIC, *_TABLED)
METHODS = (
    _method(
        "slices", "the padding is a few runs of the data", in_periods(concatenate), _ADD, _STATIC
    ),
    _method("gather", "a size is symbolic", gather, scatter),
)
