"""A drawing of where 2-D windows lie, as SVG."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxpool._plan.axis import Axes, Axis

# Middle tones, and no background, so that the page may be light or dark.
_INK = "#7a828e"
_BLUE, _ORANGE, _GREEN, _PURPLE = "#3b82f6", "#d9730d", "#16a163", "#b45fe0"
_MOST_CELLS = 24
_LINE = 18


@dataclass(frozen=True)
class Picture:
    """A drawing that notebooks show inline. `svg` is its text, ready to be written to a file."""

    svg: str = field(repr=False)
    caption: str

    def _repr_svg_(self) -> str:
        return self.svg


class _Ruler(NamedTuple):
    """The drawn positions of an axis and where each cell starts. Long plain runs are left out."""

    axis: Axis
    starts: dict[int, int]

    def extent(self, first: int, last: int, cell: int) -> tuple[int, int]:
        return self.starts[first], self.starts[last] + cell - self.starts[first]


def draw(axes: Axes, transposed: bool = False, offset: tuple[int, int] | None = None) -> Picture:
    """The grid with its padding, and the first, next and last windows along both `axes`.

    With an `offset`, as row and column, a cross marks the centre of the first window.
    """
    shown = [_shown_positions(axis, bool(offset)) for axis in axes]
    cell = 26 if max(map(len, shown)) <= 16 else 20
    caption = _caption(axes, transposed)
    caption += [f"offset x {offset[1]}, y {offset[0]}, at the cross"] if offset else []
    left, top = 16 + 7 * max(len(str(p)) for p in shown[0]), _LINE * len(caption) + 32
    rows, columns = (
        _Ruler(axis, _cell_starts(positions, origin, cell))
        for axis, positions, origin in zip(axes, shown, (top, left))
    )
    right, bottom = (max(ruler.starts.values()) + cell for ruler in (columns, rows))
    windows = _chosen_windows(*axes)
    legend = list(_legend(windows, transposed, right + 18, top))
    parts = [
        *(_text(8, _LINE * (n + 1), line) for n, line in enumerate(caption)),
        *_grid(rows, columns, cell),
        *_labels(rows, columns, cell, left, top),
        *(
            part
            for order, (outputs, colour) in enumerate(windows.items())
            for part in _window(rows, columns, cell, outputs, colour, order)
        ),
        *legend,
        *([_cross(rows, columns, cell)] if offset else []),
    ]
    width = max(right + 200, 16 + 8 * max(map(len, caption)))
    height = max(bottom, top + _LINE * len(legend)) + 10
    summary = "; ".join(caption)
    return Picture(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" font-family="sans-serif" font-size="13" '
        f'fill="{_INK}"><title>{summary}</title>{"".join(parts)}</svg>',
        summary,
    )


def _caption(axes: Axes, transposed: bool) -> list[str]:
    def pair(name: str) -> str:
        return " x ".join(str(getattr(axis, name)) for axis in axes)

    source, result = ("outputs", "size") if transposed else ("size", "outputs")
    y, x = axes
    sides = {"top": y.before, "bottom": y.overrun, "left": x.before, "right": x.overrun}
    return [
        f"input {pair(source)} gives output {pair(result)} (height x width)",
        f"window {pair('window')}, stride {pair('stride')}, dilation {pair('dilation')}",
        ("cropped " if transposed else "padding ")
        + ", ".join(f"{side} {max(amount, 0)}" for side, amount in sides.items()),
    ]


def _start(axis: Axis, output: int) -> int:
    return int(output * axis.stride - axis.before)


def _centre(axis: Axis) -> int:
    return _start(axis, 0) + axis.span // 2


def _cross(rows: _Ruler, columns: _Ruler, cell: int) -> str:
    y, x = (ruler.starts[_centre(ruler.axis)] for ruler in (rows, columns))
    path = f"M{x} {y + cell // 2}h{cell}M{x + cell // 2} {y}v{cell}"
    return f'<path d="{path}" stroke="{_BLUE}" stroke-width="2"/>'


def _shown_positions(axis: Axis, with_centre: bool) -> list[int]:
    starts = {_start(axis, o) for o in (0, min(1, axis.outputs - 1), axis.outputs - 1)}
    marks = sorted(
        {
            0,
            axis.size - 1,
            _centre(axis) * with_centre,
            *starts,
            *(start + axis.span - 1 for start in starts),
        }
    )
    if marks[-1] - marks[0] < _MOST_CELLS:
        return list(range(marks[0], marks[-1] + 1))
    shown = set(marks)
    for low, high in itertools.pairwise(marks):
        shown.update(range(low, high) if high - low <= 7 else (low + 1, low + 2, high - 1))
    return sorted(shown)


def _cell_starts(positions: list[int], origin: int, cell: int) -> dict[int, int]:
    starts: dict[int, int] = {}
    for position in positions:
        if starts and position - 1 not in starts:
            origin += cell
        starts[position] = origin
        origin += cell
    return starts


def _is_tap(axis: Axis, output: int, position: int) -> bool:
    distance = position - _start(axis, output)
    return 0 <= distance < axis.span and distance % axis.dilation == 0


def _is_read(axis: Axis, position: int) -> bool:
    last = min((position + axis.before) // axis.stride, axis.outputs - 1)
    # Which windows have a tap here repeats every `dilation` windows.
    nearest = range(last, max(last - axis.dilation, -1), -1)
    return any(_is_tap(axis, output, position) for output in nearest)


def _chosen_windows(y: Axis, x: Axis) -> dict[tuple[int, int], str]:
    windows = {(0, 0): _BLUE}
    windows.setdefault((0, min(1, x.outputs - 1)), _ORANGE)
    windows.setdefault((min(1, y.outputs - 1), 0), _GREEN)
    windows.setdefault((y.outputs - 1, x.outputs - 1), _PURPLE)
    return windows


def _cell(x: int, y: int, size: int, kind: str) -> str:
    style = {
        "read": 'fill-opacity=".25"',
        "unread": 'fill="none"',
        "padding": 'fill="none" stroke-dasharray="2 3"',
    }[kind]
    box = _rectangle(x + 1, y + 1, size - 2, size - 2, f'stroke="{_INK}" {style}')
    slash = f'<path d="M{x + 1} {y + size - 1}l{size - 2} {2 - size}" stroke="{_INK}"/>'
    return box + slash * (kind == "unread")


def _grid(rows: _Ruler, columns: _Ruler, cell: int) -> Iterator[str]:
    read = [{p: _is_read(ruler.axis, p) for p in ruler.starts} for ruler in (rows, columns)]
    for row, y in rows.starts.items():
        for column, x in columns.starts.items():
            if 0 <= row < rows.axis.size and 0 <= column < columns.axis.size:
                yield _cell(x, y, cell, "read" if read[0][row] and read[1][column] else "unread")
            else:
                yield _cell(x, y, cell, "padding")


def _labels(rows: _Ruler, columns: _Ruler, cell: int, left: int, top: int) -> Iterator[str]:
    def small(x: int, y: int, text: object, anchor: str) -> str:
        return _text(x, y, text, f' font-size="11" text-anchor="{anchor}"')

    for row, y in rows.starts.items():
        if row + 1 not in rows.starts and row < max(rows.starts):
            yield small(left - 5, y + cell * 3 // 2 + 2, "...", "end")
        yield small(left - 5, y + cell // 2 + 4, row, "end")
    free = max(columns.starts.values()) + 10 * cell
    for column, x in reversed(columns.starts.items()):
        if column + 1 not in columns.starts and column < max(columns.starts):
            yield small(x + cell * 3 // 2, top + cell // 2 + 2, "...", "middle")
        half = 7 * len(str(column)) // 2 + 2
        if x + half <= free:
            yield small(x + cell // 2, top - 6, column, "middle")
            free = x - half


def _window(
    rows: _Ruler, columns: _Ruler, cell: int, outputs: tuple[int, int], colour: str, order: int
) -> Iterator[str]:
    """An outline and a dot per tap. Each window has its own inset and corner, so none is hidden."""
    rulers = list(zip((rows, columns), outputs))
    (y, height), (x, width) = (
        ruler.extent(_start(ruler.axis, o), _start(ruler.axis, o) + ruler.axis.span - 1, cell)
        for ruler, o in rulers
    )
    inset = (-1, 1, 2, 0)[order]
    style = f'rx="3" fill="{colour}" fill-opacity=".1" stroke="{colour}" stroke-width="2"'
    yield _rectangle(x + inset, y + inset, width - 2 * inset, height - 2 * inset, style)
    ys, xs = ([at for p, at in r.starts.items() if _is_tap(r.axis, o, p)] for r, o in rulers)
    down, across = (cell // 2 + (2 * half - 1) * cell / 6 for half in divmod(order, 2))
    for y in ys:
        for x in xs:
            yield _dot(x + across, y + down, cell / 8, colour)


def _legend(windows: dict[tuple[int, int], str], transposed: bool, x: int, y: int) -> Iterator[str]:
    grid, single = ("output", "input") if transposed else ("input", "output")
    cells = {
        "read": grid,
        "unread": "no window writes it" if transposed else "no window reads it",
        "padding": "cropped" if transposed else "padding",
    }
    for kind, meaning in cells.items():
        yield _cell(x, y, 15, kind) + _text(x + 22, y + 12, meaning)
        y += _LINE
    for (row, column), colour in windows.items():
        yield _dot(x + 7.5, y + 7.5, 4, colour) + _text(x + 22, y + 12, f"{single} {row}, {column}")
        y += _LINE


def _rectangle(x: int, y: int, width: int, height: int, style: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" {style}/>'


def _dot(x: float, y: float, radius: float, colour: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius:.1f}" fill="{colour}"/>'


def _text(x: int, y: int, text: object, style: str = "") -> str:
    return f'<text x="{x}" y="{y}"{style}>{text}</text>'
