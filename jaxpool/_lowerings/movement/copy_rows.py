"""Copying the rows of adaptive bins, and adding such copies up."""

import functools
import itertools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.bin_indices import Lookup, copies
from jaxpool._arrays.fusion import stored
from jaxpool._arrays.padding import pad
from jaxpool._arrays.style import Style
from jaxpool._plan.axis import placed_axis
from jaxpool._plan.bins import Bins
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import ceil_div, split_axes, with_sizes


def add_by_rounds(bins: Bins, fetch: Callable[[Lookup], Array]) -> Array:
    """Every row's first copy, plus every row's second, and so on."""
    rounds = (copies(bins, range(n, n + 1)) for n in range(bins.mirrored.longest))
    return functools.reduce(operator.add, map(fetch, rounds))


def add_as_tiles(
    bins: Bins, fetch: Callable[[Lookup], Array], pool: Callable[[Array, Pool], Array]
) -> Array:
    """Each row's copies side by side, then pooled."""
    most = bins.mirrored.longest
    tiles = placed_axis(bins.position, most * bins.size, most, most, 1, 0, bins.size)
    return pool(fetch(copies(bins, range(most))), Pool((tiles,)))


def by_gather(x: Array, position: int, lookup: Lookup, style: Style, *, tabled: int) -> Array:
    rows, real = _sources(lookup, lookup.size, style, tabled)
    return _with_zero_rows(jnp.take(x, rows, axis=position, mode="clip"), position, real)


def by_blocks(x: Array, position: int, lookup: Lookup, style: Style, *, tabled: int) -> Array:
    """A gather within each device's block and its halos. XLA would replicate a plain one.

    The halos are small because the rows ascend, about evenly.
    """
    blocks, size = style.devices.count, x.shape[position]
    held, taken = ceil_div(size, blocks), ceil_div(lookup.size, blocks)
    origins = held * np.arange(blocks, dtype=np.int32)[:, None]
    starts = np.arange(0, lookup.size, taken)
    ends = np.stack([starts, np.minimum(starts + taken, lookup.size) - 1], 1)
    reached = lookup.sources(ends.astype(np.uint32))[0].astype(np.int64) - origins[: len(starts)]
    first, end = int(reached.min()), int(reached.max()) + 1

    whole = pad(x, 0, {position: (0, blocks * held - size, 0)}, style)
    own = whole.reshape(split_axes(x.shape, {position: (blocks, held)}))
    pieces = []
    for shift in range(first // held, ceil_div(end, held)):
        start, stop = max(first - shift * held, 0), min(end - shift * held, held)
        edges = {position: (-start, stop - held, 0), position - 1: (-shift, shift, 0)}
        pieces.append(pad(own, 0, edges, style))
    at = position + x.ndim
    rows, real = _sources(lookup, blocks * taken, style, tabled)
    take = jax.vmap(partial(jnp.take, axis=at, mode="clip"), (at, 0), at)
    result = take(jnp.concatenate(pieces, position), rows.reshape(blocks, taken) - origins - first)
    result = result.reshape(with_sizes(x.shape, {position: blocks * taken}))
    return lax.slice_in_dim(_with_zero_rows(result, position, real), 0, lookup.size, axis=at)


def by_slices(x: Array, position: int, lookup: Lookup, style: Style) -> Array:
    """One slice for each run of consecutive rows."""
    dimension = position % x.ndim
    rows, real = lookup.sources(np.arange(lookup.size, dtype=np.uint32))
    breaks = (real[1:] != real[:-1]) | (real[1:] & (rows[1:] != rows[:-1] + 1))
    pieces = []
    for start, stop in itertools.pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(rows)]):
        if real[start]:
            first = int(rows[start])
            pieces.append(lax.slice_in_dim(x, first, first + stop - start, axis=dimension))
        else:
            pieces.append(jnp.zeros(with_sizes(x.shape, {dimension: stop - start}), x.dtype))
    return lax.concatenate(pieces, dimension)


def _sources(lookup: Lookup, count: int, style: Style, tabled: int) -> tuple[Any, Any]:
    """Up to `tabled` of them are constants, and more are computed by the program."""
    places = np.arange(count, dtype=np.uint32) if count <= tabled else lax.iota(np.uint32, count)
    rows, real = lookup.sources(places.clip(max=np.uint32(lookup.size - 1)))
    rows = rows.astype(np.int32)
    return (rows, real) if count <= tabled else (stored(rows, style), stored(real, style))


def _with_zero_rows(taken: Array, position: int, real: Any) -> Array:
    if isinstance(real, np.ndarray) and real.all():
        return taken
    along = real.reshape(with_sizes((1,) * taken.ndim, {position: -1}))
    return jnp.where(along, taken, jnp.zeros((), taken.dtype))
