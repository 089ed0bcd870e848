"""Geometric means over groups of rows, each with its worst row."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

Row = dict[str, Any]


class Ratio(NamedTuple):
    """One column over another. `pick_worst` is `min` where more is better."""

    title: str
    numerator: str
    denominator: str
    pick_worst: Callable[..., Row] = min

    def of(self, row: Row) -> float:
        return row[self.numerator] / row[self.denominator]

    def rows_with(self, rows: list[Row]) -> list[Row]:
        return [row for row in rows if self.numerator in row and self.denominator in row]

    def mean(self, rows: list[Row]) -> float:
        return statistics.geometric_mean(map(self.of, self.rows_with(rows)))

    def worst(self, rows: list[Row]) -> Row:
        return self.pick_worst(self.rows_with(rows), key=self.of)


PEERS = (
    Ratio("Over stock lax", "lax", "ours"),
    Ratio("Over PyTorch", "torch", "ours"),
    Ratio("Over ONNX Runtime", "onnx", "ours"),
)
SPEEDUPS = (
    *PEERS,
    Ratio("No kernels, over lax", "lax", "xla"),
    Ratio("No kernels, over PyTorch", "torch", "xla"),
)
COSTS = (Ratio("Compile time over lax's", "ours compile", "lax compile", max),)


def grouped(rows: list[Row], with_tags: bool = True) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        for tag in (None, *row["tags"] * with_tags):
            groups[f"{row['group']}: {tag}" if tag else row["group"]].append(row)
    return groups
