"""Copying the rows of adaptive bins, and adding such copies up."""

import functools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.bin_indices import Lookup, copies, filling
from jaxpool._arrays.dtypes import widened
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import SEVERAL_DEVICES, Method, Need, Problem
from jaxpool._backends.xla.fusion import stored
from jaxpool._backends.xla.padding import pad
from jaxpool._plan.axis import placed_axis
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import ceil_div, split_axes, with_sizes

_FEW_COPIES = 4
"""Up to this many copies of a row are fetched round by round, which keeps the rows in long runs."""
_TABLED_ROWS = 2048
"""Up to this many row numbers are a constant of the program."""


def copying(take: Callable[..., Array]) -> Callable[..., Array]:
    """The `run` of a method that copies rows by `take(x, position, lookup, flags)`."""

    def run(p: Problem, x: Array) -> Array:
        bins, most = p.plan.bins, p.plan.bins.mirrored.longest
        if not p.plan.transposed:
            return take(x, bins.position, filling(bins), p.flags)

        def fetch(rounds: range) -> Array:
            return widened(take(x, bins.position, copies(bins, rounds), p.flags))

        if most <= _FEW_COPIES:  # every row's first copy, plus every row's second, and so on
            terms = (fetch(range(n, n + 1)) for n in range(most))
            return functools.reduce(operator.add, terms).astype(x.dtype)
        side_by_side = fetch(range(most))
        plan = Pool((placed_axis(bins.position, most * bins.size, most, most, 1, 0, bins.size),))
        sums: Array = p.choose(Kind.WINDOW_SUM, plan, [side_by_side]).run(side_by_side)
        return sums.astype(x.dtype)

    return run


def by_gather(x: Array, position: int, lookup: Lookup, flags: Flags) -> Array:
    rows, real = _sources(lookup, lookup.size, flags)
    return _with_zero_rows(jnp.take(x, rows, axis=position, mode="clip"), position, real)


def by_blocks(x: Array, position: int, lookup: Lookup, flags: Flags) -> Array:
    """A gather within each device's block and its halos. XLA would replicate a plain one.

    The halos are small because the rows ascend, about evenly.
    """
    blocks, size = flags.devices.count, x.shape[position]
    held, taken = ceil_div(size, blocks), ceil_div(lookup.size, blocks)
    origins = held * np.arange(blocks, dtype=np.int32)[:, None]
    starts = np.arange(0, lookup.size, taken)
    ends = np.stack([starts, np.minimum(starts + taken, lookup.size) - 1], 1)
    reached = lookup.sources(ends.astype(np.uint32))[0].astype(np.int64) - origins[: len(starts)]
    first, end = int(reached.min()), int(reached.max()) + 1

    whole = pad(x, 0, {position: (0, blocks * held - size, 0)}, flags)
    own = whole.reshape(split_axes(x.shape, {position: (blocks, held)}))
    pieces = []
    for shift in range(first // held, ceil_div(end, held)):
        start, stop = max(first - shift * held, 0), min(end - shift * held, held)
        edges = {position: (-start, stop - held, 0), position - 1: (-shift, shift, 0)}
        pieces.append(pad(own, 0, edges, flags))
    at = position + x.ndim
    rows, real = _sources(lookup, blocks * taken, flags)
    take = jax.vmap(partial(jnp.take, axis=at, mode="clip"), (at, 0), at)
    result = take(jnp.concatenate(pieces, position), rows.reshape(blocks, taken) - origins - first)
    result = result.reshape(with_sizes(x.shape, {position: blocks * taken}))
    return lax.slice_in_dim(_with_zero_rows(result, position, real), 0, lookup.size, axis=at)


def _sources(lookup: Lookup, count: int, flags: Flags) -> tuple[Any, Any]:
    """A few are constants, and more are computed by the program."""
    places = (
        np.arange(count, dtype=np.uint32) if count <= _TABLED_ROWS else lax.iota(np.uint32, count)
    )
    rows, real = lookup.sources(places.clip(max=np.uint32(lookup.size - 1)))
    rows = rows.astype(np.int32)
    return (rows, real) if count <= _TABLED_ROWS else (stored(rows, flags), stored(real, flags))


def _with_zero_rows(taken: Array, position: int, real: Any) -> Array:
    if isinstance(real, np.ndarray) and real.all():
        return taken
    along = real.reshape(with_sizes((1,) * taken.ndim, {position: -1}))
    return jnp.where(along, taken, jnp.zeros((), taken.dtype))


_A_ROW_EACH = Need(
    lambda p: p.target.devices.count <= p.plan.bins.axis.size, "there are fewer rows than devices"
)
_ROWS, _OWN = Kind.COPY_ROWS, "each device reads its own rows"
METHODS = (
    Method("gather in blocks", _OWN, copying(by_blocks), _ROWS, SEVERAL_DEVICES, _A_ROW_EACH),
    Method("gather", "the rows are unevenly spaced", copying(by_gather), _ROWS),
)
