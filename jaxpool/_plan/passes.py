"""A pass over memory, and how arrays that vary along only some of its axes lie in it."""

import enum
import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypeAlias

Runs: TypeAlias = tuple[tuple[int, bool], ...]
"""The sizes of runs of neighbouring axes, and whether an array varies along each."""

_PER_ROW, _PER_BLOCK = 16, 512
"""What it costs to start on one, in elements of an array."""


class Role(enum.IntEnum):
    """What a slot of a program holds."""

    FULL = 0
    STORED = enum.auto()
    PER_COLUMN = enum.auto()
    PER_ROW = enum.auto()
    SCALAR = enum.auto()
    COLUMN_SUM = enum.auto()
    ROW_SUM = enum.auto()
    TEMPORARY = enum.auto()
    CONSTANT = enum.auto()


def runs_of(shape: Sequence[int], varying: Collection[int]) -> Runs:
    axes = ((size, n in varying) for n, size in enumerate(shape) if size != 1)
    groups = itertools.groupby(axes, lambda axis: axis[1])
    return tuple((math.prod(size for size, _ in group), varies) for varies, group in groups)


class Placement(NamedTuple):
    """A small array has shape `own`, which broadcasts to the `expanded` one that a pass takes."""

    per_row: bool
    own: tuple[int, ...]
    expanded: tuple[int, ...]


class Extent(NamedTuple):
    """A pass sees its elements, in their order, as an array of this shape."""

    blocks: int
    rows: int
    columns: int

    def of_a_shard(self, shards: int) -> "Extent":
        return self._replace(blocks=self.blocks // shards)

    def place(self, runs: Runs) -> Placement | None:
        """None for an array that varies along both the rows and the columns."""
        outer, columns = _cut(runs, self.columns) or ((), ())
        if (parts := _cut(outer, self.rows)) is None or (self.columns > 1 and not columns):
            return None
        blocks, rows = parts
        by_row, by_column = (any(varies for _, varies in part) for part in (rows, columns))
        if by_row and by_column:
            return None
        per_row = by_row or (not by_column and _PER_ROW * self.rows < self.columns)
        kept = blocks + (rows if per_row else columns)
        own = tuple(size if varies else 1 for size, varies in kept)
        return Placement(per_row, own, tuple(size for size, _ in kept))


def _cut(runs: Runs, inner: int) -> tuple[Runs, Runs] | None:
    """The runs before the last `inner` elements, and those of them."""
    for n in reversed(range(len(runs))):
        size, varies = runs[n]
        if size % inner == 0:
            before, after = ((k, varies) for k in (size // inner, inner))
            return runs[:n] + (before,) * (before[0] > 1), (after,) * (inner > 1) + runs[n + 1 :]
        if inner % size:
            return None
        inner //= size
    return (runs, ()) if inner == 1 else None


def best_extent(size: int, small: Iterable[Runs], shards: int, columns: int = 0) -> Extent | None:
    """For these small operands and sums, unless they would cost more than the pass itself."""
    small, shard = list(small), size // shards
    edges = {math.prod(n for n, _ in runs[k:]) for runs in small for k in range(len(runs))}
    edges = {math.gcd(edge, shard) for edge in edges} | {shard}

    def cost(extent: Extent) -> float:
        total = extent.blocks * _PER_BLOCK if small else extent.blocks
        for runs in small:
            if (placed := extent.place(runs)) is None:
                return math.inf
            total += math.prod(placed.expanded) * (_PER_ROW if placed.per_row else 4)
        return total

    extents = [
        Extent(size // block, block // row, row)
        for row in ([columns] if columns else sorted(edges))
        for block in sorted(edges)
        if block % row == 0
    ]
    best = min(extents, key=cost, default=None)
    return best if best and cost(best) <= size * (len(small) + 1) else None
