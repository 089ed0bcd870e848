"""Small windows: a sorting network over one slice per tap, which fuses into one vectorised loop.

Every tap reaches the middle through minima and maxima, which carry a NaN along.
"""

import functools
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._backends.method import Method, Need, Problem
from jaxpool._backends.xla.fusion import stored
from jaxpool._backends.xla.median import operands
from jaxpool._backends.xla.median.sorting import distance
from jaxpool._backends.xla.slicing import tap_slices
from jaxpool._plan.staging import SPELLED_TAPS


def middles(p: Problem, x: Array, real: Array | None) -> tuple[Array, Array]:
    taps = _slices(p, x)
    below, centre, above = max(len(taps) // 2 - 1, 0), (len(taps) - 1) // 2, len(taps) // 2
    if real is None:
        ranked = _ranked(taps, (centre, above))
        return ranked[centre], ranked[above]
    # Taps that are left out become +inf and -inf in turn, which keeps the middle in its place.
    filler = jnp.array(np.inf, x.dtype)
    for number, present in enumerate(_slices(p, real)):
        taps[number] = jnp.where(present, taps[number], filler)
        filler = jnp.where(present, filler, -filler)
    odd = filler > 0 if len(taps) % 2 else filler < 0
    ranked = _ranked(taps, (below, above))
    lower, upper = (jnp.where(odd, ranked[centre], ranked[rank]) for rank in (below, above))
    return lower, upper


def find(p: Problem, x: Array, wanted: Array, real: Array | None) -> Array:
    # XLA would copy the whole network into each reader of the tap numbers.
    wanted, numbers = stored(wanted, p.flags), p.plan.kept
    taps = zip(_slices(p, x), [None] * len(numbers) if real is None else _slices(p, real))
    least, *others = (distance(values, wanted, kept) for values, kept in taps)
    first = jnp.full(wanted.shape, numbers[0], np.int32)
    for number, gap in zip(numbers[1:], others):
        nearer = gap < least
        least, first = jnp.where(nearer, gap, least), jnp.where(nearer, number, first)
    return first


def _slices(p: Problem, x: Array) -> list[Array]:
    return tap_slices(x, p.plan.axes, 0, p.flags, p.plan.footprint)


def _ranked(values: list[Array], ranks: tuple[int, ...]) -> dict[int, Array]:
    """The values that sorting would put at `ranks`."""
    wires = dict(enumerate(values))
    for low, high, needed in _selection(len(values), ranks):
        pair = wires.pop(low), wires.pop(high)
        wires |= {wire: (lax.min if wire == low else lax.max)(*pair) for wire in needed}
    return wires


@functools.cache
def _selection(count: int, ranks: tuple[int, ...]) -> list[tuple[int, int, list[int]]]:
    """The comparisons that `ranks` depend on, each with those of its two wires that are read."""
    live, kept = set(ranks), []
    for low, high in reversed(list(_sorting(count))):
        if needed := sorted(live & {low, high}):
            kept.append((low, high, needed))
            live |= {low, high}
    return kept[::-1]


def _sorting(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort. Wires up to a power of two would hold +inf and never move."""

    def sort(span: range) -> Iterator[tuple[int, int]]:
        if len(span) > 1:
            yield from sort(span[: len(span) // 2])
            yield from sort(span[len(span) // 2 :])
            yield from merge(span)

    def merge(span: range) -> Iterator[tuple[int, int]]:
        if len(span) == 2:
            yield span[0], span[1]
        else:
            yield from merge(span[::2])
            yield from merge(span[1::2])
            yield from zip(span[1:-1:2], span[2::2])

    return (pair for pair in sort(range(1 << (count - 1).bit_length())) if pair[1] < count)


METHOD = Method(
    "sorting network",
    "minima and maxima of a few slices fuse into one vectorised loop",
    operands.with_mask(middles, find),
    operands.KINDS,
    Need(lambda p: len(p.plan.kept) <= SPELLED_TAPS, "the window is large"),
)
