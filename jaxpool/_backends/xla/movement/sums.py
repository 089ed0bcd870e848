"""Sums over whole axes. One of computed terms takes two steps, so that those are never stored.

XLA hands a large sum on the CPU to a library, and writes out its terms first. A sum of a few
blocks stays in XLA's own loop, together with whatever computes them.
"""

import itertools
import math
from typing import Any, NamedTuple

from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._arrays.reductions import identity
from jaxpool._backends.method import ONE_DEVICE, Method, Need, Problem
from jaxpool._backends.xla.reducing import reduce
from jaxpool._jax.versions import is_before
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import with_sizes

_BLOCK_COUNTS = (8, 7, 6, 5, 4)
"""How many blocks a sum of products adds first, the best first. XLA's loop is slow on many more."""
FUSES_INTO_SUMS = not is_before(0, 7, 2)
"""Whether a short sum on the CPU shares a loop with its terms."""


class Cut(NamedTuple):
    """The neighbouring summed axes at `positions`, taken as one, make `blocks` equal blocks."""

    positions: list[int]
    blocks: int


def _cut(p: Problem) -> Any:
    """The first count that divides some run of summed axes, the outermost if several, or None."""
    shape, plan = p.operands[0].shape, p.plan
    groups = itertools.groupby(range(-len(shape), 0), plan.positions.__contains__)
    runs = [list(run) for summed, run in groups if summed]
    cuts = (Cut(run, count) for count in _BLOCK_COUNTS for run in runs)
    return next((c for c in cuts if math.prod(shape[n] for n in c.positions) % c.blocks == 0), None)


def add_blocks(x: Array, cut: Cut) -> Array:
    """What is left to add up, with the rank of `x`."""
    first, *others = cut.positions
    rows = math.prod(x.shape[p] for p in cut.positions) // cut.blocks
    shape = with_sizes(x.shape, {first: rows, **dict.fromkeys(others, 1)})
    blocks = x.reshape(*shape[:first], cut.blocks, *shape[first:])
    # The library would take a plain addition.
    sums: Array = lax.reduce(
        blocks, identity("sum", x.dtype), lambda a, b: a - -b, [first + x.ndim]
    )
    return sums


def _add_up(p: Problem, x: Array) -> Array:
    return reduce(widened(x), p.plan.positions, "sum", p.flags).astype(x.dtype)


PLAIN = Method("reduce", "a sum over whole axes", _add_up, Kind.COLLAPSE)
IN_BLOCKS = Method(
    "blocks, then reduce",
    "the products are never stored",
    lambda p, x: _add_up(p, add_blocks(x, _cut(p))),
    Kind.COLLAPSE,
    Need(lambda p: p.plan.of_products, "the terms are stored anyway"),
    ONE_DEVICE,
    Need(lambda _: FUSES_INTO_SUMS, "it needs JAX 0.7.2 or later"),
    Need(_cut, "the axes do not divide into a few blocks"),
)
