"""Markdown tables from the measurements of one run."""

import re
from collections.abc import Iterable
from typing import Any

from benchmarks.means import PEERS, Ratio, Row, grouped

_NOISE = 0.9
_TIMES = {
    "ours": "Ours",
    "xla": "Ours without kernels",
    "lax": "lax",
    "torch": "PyTorch",
    "onnx": "ONNX Runtime",
}
_COMPILE_TIMES = {"ours compile": "Compile, s", "lax compile": "lax's compile, s"}
_COLUMNS = _TIMES | _COMPILE_TIMES


def header(title: str, columns: Iterable[str] = _COLUMNS) -> list[str]:
    return _heading(title, [_COLUMNS[column] for column in columns])


def line(row: Row, columns: Iterable[str] = _COLUMNS) -> str:
    return _table_row(row["name"], [_cell(row, column) for column in columns])


def times(rows: list[Row]) -> list[str]:
    """A table for each group."""
    lines = []
    for group, members in grouped(rows, with_tags=False).items():
        columns = [column for column in _COLUMNS if any(column in row for row in members)]
        lines += ["", *header(group, columns), *(line(row, columns) for row in members)]
    return lines


def means(
    title: str, groups: dict[str, list[Row]], ratios: Iterable[Ratio], names_worst: bool = True
) -> list[str]:
    ratios = [ratio for ratio in ratios if any(map(ratio.rows_with, groups.values()))]
    cells = {
        group: [_mean_and_worst(rows, ratio, names_worst) for ratio in ratios]
        for group, rows in groups.items()
    }
    lines = [_table_row(group, row) for group, row in cells.items() if any(row)]
    return ["", *_heading(title, [ratio.title for ratio in ratios]), *lines] if lines else []


def losses(rows: list[Row]) -> list[str]:
    lines = []
    for ratio in PEERS:
        if compared := ratio.rows_with(rows):
            lost = [row for row in compared if ratio.of(row) < _NOISE]
            peer = _TIMES[ratio.numerator]
            lines += ["", f"Rows lost to {peer} by more than a tenth:{'' if lost else ' none.'}"]
            lines += [""] * bool(lost)
            lines += [f"- {row['name']} ({row['group']}): {ratio.of(row):.2f}x" for row in lost]
    return lines


def overheads(run: dict[str, Any]) -> list[str]:
    lines = []
    if run["eager"]:
        costs = ", ".join(f"`{name}` {cost:.0f}" for name, cost in run["eager"].items())
        lines += ["", f"Microseconds that an eager call costs over a jitted one: {costs}."]
    if run["growth"]:
        lines += ["", *_heading("At ten times the batch", ["Time", "Memory"])]
        lines += [f"| {n} | {t:.1f}x | {m:.1f}x |" for n, (t, m) in run["growth"].items()]
    return lines


def _cell(row: Row, column: str) -> str:
    if column not in row:
        return ""
    if column in _COMPILE_TIMES:
        return f"{row[column]:.1f}"
    return f"{row[column]:.3g}" if row[column] < 100 else f"{row[column]:,.0f}"


def _heading(title: str, labels: list[str]) -> list[str]:
    return [_table_row(title, labels), "|---|" + "--:|" * len(labels)]


def _table_row(title: str, cells: list[str]) -> str:
    return f"| {title} | {' | '.join(cells)} |"


def _factor(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}x"


def _mean_and_worst(rows: list[Row], ratio: Ratio, names_worst: bool) -> str:
    count = len(ratio.rows_with(rows))
    if count < 2:
        return _factor(ratio.mean(rows)) if count else ""
    worst = ratio.worst(rows)
    layout = "".join(re.findall(r" N[A-Z]+\b", worst["name"]))
    name = f": {worst['name'].partition(';')[0]}{layout}" * names_worst
    return f"{_factor(ratio.mean(rows))} ({_factor(ratio.of(worst))}{name})"
