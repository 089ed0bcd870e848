"""An explanation, as text and as HTML."""

import html
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from jaxpool._explain.operations import Operation
from jaxpool._explain.passes import FusedPass
from jaxpool._explain.stock import Skipped
from jaxpool._explain.table import WIDTH, text_table
from jaxpool._explain.unread import unread_text
from jaxpool._plan.sizes import Size, is_static

_IF_THEY_FIT = ("output", "input", "strides", "unread", "FLOPs", "scope", "padding", "bytes")
"""The columns that a terminal can do without, the most useful first."""


class Explanation:
    """What `explain` found. It prints as a table, and is a sequence of its `operations`.

    Attributes:
        platform: The platform that the lowerings were chosen for.
        operations: One record per operation, in program order. The table folds equal ones.
        skipped: What `accelerate` leaves as it is: records with `name`, `scope` and `reason`.
        fused: The fused passes: records with `scope`, `elements`, `operations` and `is_epilogue`.
    """

    def __init__(
        self,
        title: str,
        platform: str,
        operations: Sequence[Operation],
        skipped: Sequence[Skipped],
        fused: Sequence[FusedPass],
        lower: Callable[[], str],
    ) -> None:
        self.platform = platform
        self.operations = tuple(operations)
        self.skipped = tuple(skipped)
        self.fused = tuple(fused)
        self._title = f"{title} on {platform}"
        self._lower = lower

    def stablehlo(self) -> str:
        """The whole function's StableHLO for the platform, which need not be installed."""
        return self._lower()

    def __len__(self) -> int:
        return len(self.operations)

    def __iter__(self) -> Iterator[Operation]:
        return iter(self.operations)

    def __getitem__(self, index: int) -> Operation:
        return self.operations[index]

    def __repr__(self) -> str:
        notes = (*self._notes(), *self._reasons())
        wrapped = (textwrap.fill(note, WIDTH, subsequent_indent="    ") for note in notes)
        return "\n".join([self._title, *text_table(self._rows(_cells), _IF_THEY_FIT), *wrapped])

    def _repr_html_(self) -> str:
        def element(tag: str, text: str) -> str:
            return f'<{tag} style="text-align:left">{html.escape(text)}</{tag}>'

        rows = (
            "<tr>" + "".join(element("td" if number else "th", cell) for cell in row) + "</tr>"
            for number, row in enumerate(self._rows(_cells_with_reasons))
        )
        notes = "".join(element("p", note) for note in self._notes())
        return f"<div><table>{element('caption', self._title)}{''.join(rows)}</table>{notes}</div>"

    def _rows(self, cells_of: Callable[[Operation], dict[str, str]]) -> list[list[str]]:
        """The headings, then the operations. A column with nothing to say is left out."""
        alike = defaultdict(list)
        for operation in self:
            alike[replace(operation, scope="")].append(operation)
        mixed = len({operation.stock for operation in self}) > 1
        repeats = len(alike) < len(self) or any(operation.times != 1 for operation in self)
        cells = [
            {
                "times": str(len(group) * first.times) if repeats else "",
                "scope": _scopes([operation.scope for operation in group]),
                "from": ("stock" if first.stock else "jaxpool") if mixed else "",
                **cells_of(first),
            }
            for first, group in alike.items()
        ]
        if not cells:
            return []
        headings = [heading for heading in cells[0] if any(row[heading] for row in cells)]
        return [headings, *([row[heading] for heading in headings] for row in cells)]

    def _notes(self) -> Iterator[str]:
        if not self.operations:
            yield "No jaxpool operations, and none that jaxpool.accelerate would replace."
        elif (count := sum(op.times for op in self)) != 1:
            size, flops = sum(op.bytes for op in self), sum(op.flops for op in self)
            yield f"{count} operations: {_amount(size, 'B')}, {_amount(flops, 'FLOP')}."
        if stock := [operation for operation in self if operation.stock]:
            yield _prospect(stock)
        if self.fused:
            count, inside = len(self.fused), sum(each.is_epilogue for each in self.fused)
            steps = sum(len(each.operations) for each in self.fused)
            yield f"Fused passes: {count} ({inside} in convolutions), of {steps} operations."
        skipped = defaultdict(list)
        for item in self.skipped:
            skipped[item.name, item.reason].append(item.scope)
        for (name, reason), scopes in skipped.items():
            count = f" ({len(scopes)} times)" * (len(scopes) > 1)
            yield f"Left as it is: {name}{count}{f' in {_scopes(scopes)}' * any(scopes)}: {reason}."

    def _reasons(self) -> Iterator[str]:
        for method, reason in dict.fromkeys((op.lowering, op.reason) for op in self):
            yield f"Why {method}: {reason}."
        if len(self) == 1:
            for method, objection in self[0].declined:
                yield f"Why not {method}: {objection}."


def _prospect(stock: Sequence[Operation]) -> str:
    found = f"jaxpool.accelerate would replace {len(stock)} stock operation{'s' * (len(stock) > 1)}"
    if not (tuned := [operation for operation in stock if operation.tuned]):
        return f"{found}, but would keep XLA's own methods: expect no gain."
    flops, total = (_amount(sum(op.flops for op in ops), "FLOP") for ops in (tuned, stock))
    return f"{found}, {len(tuned)} of them ({flops} of {total}) by a method other than XLA's own."


def _scopes(scopes: Sequence[str]) -> str:
    first, *others = dict.fromkeys(scopes)
    return f"{first}, ..." if others else first


def _cells(operation: Operation) -> dict[str, str]:
    window = _by(operation.window)
    if operation.effective_window != operation.window:
        window += f" spans {_by(operation.effective_window)}"
    unread = [unread_text(axis) for axis in operation._axes]
    return {
        "operation": operation.name,
        "input": _by(operation.input_shapes[0]),
        "output": _by(operation.output_shape),
        "window": window,
        "strides": _by(operation.strides),
        "padding": " ".join(f"({before},{after})" for before, after in operation.padding),
        "unread": "" if set(unread) == {"none"} else " | ".join(unread),
        "bytes": _amount(operation.bytes // (operation.times or 1)),
        "FLOPs": _amount(operation.flops // (operation.times or 1)),
        "lowering": operation.lowering,
    }


def _cells_with_reasons(operation: Operation) -> dict[str, str]:
    declined = "; ".join(map(": ".join, operation.declined))
    return {**_cells(operation), "reason": operation.reason, "declined": declined}


def _by(sizes: Iterable[Any]) -> str:
    return "x".join(str(size) if is_static(size) else f"({size})" for size in sizes)


def _amount(count: Size, unit: str = "") -> str:
    if not is_static(count):
        return f"{count} {unit}".rstrip()
    for prefix in ("", "k", "M", "G", "T", "P"):
        if count < 999.5 or prefix == "P":
            break
        count /= 1000
    return f"{count:.3g} {prefix}{unit}".rstrip()
