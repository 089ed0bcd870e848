"""Fused passes, each as a CUDA kernel that is written for it."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpool._backends.cuda import launcher, machine
from jaxpool._plan.passes import Extent, Placement, Role
from jaxpool._plan.sizes import ceil_div

_WARP, _THREADS, _VECTOR_BYTES = 32, 256, 16
_REGISTERS, _MOST_RESIDENT = 2**16, 4
"""Of a multiprocessor. The rest are for one thread."""
_SPARE_REGISTERS, _MOST_REGISTERS = 28, 128
_FEW_HELD, _MOST_HELD = 24, 72
"""Numbers of small operands and sums. To load many repays only over many steps."""
_BYTES_UNDER_WAY, _MOST_ROWS, _MOST_UNROLLED_TERMS = 64, 8, 256


class Stretch(NamedTuple):
    """Of every `pitch` numbers, the `length` from `start` on."""

    start: int = 0
    length: int = _VECTOR_BYTES
    pitch: int = _VECTOR_BYTES


class Operand(NamedTuple):
    """A small one is `placed`, and of a full one a pass may take a `stretch`."""

    role: Role
    dtype: Any
    placed: Placement | None = None
    stretch: Stretch = Stretch()


class Result(NamedTuple):
    role: Role
    dtype: Any
    term: int


class Program(NamedTuple):
    """Terms are numbered from the operands on. Each is a constant, or an operation on others."""

    operands: list[Operand]
    terms: list[float | tuple[str, list[int]]]
    results: list[Result]

    def giving(self, role: Role) -> list[Result]:
        return [result for result in self.results if result.role is role]


class Tiling(NamedTuple):
    """In the words of pass.cu."""

    lanes: int
    across: int
    down: int
    unroll: int
    parts: int
    resident: int


def run(program: Program, extent: Extent, operands: Sequence[Array]) -> list[Array]:
    """The results, flat."""
    (blocks, rows, columns), tiling = extent, _tiling(program, extent)
    types = [
        jax.ShapeDtypeStruct((math.prod(extent),), r.dtype) for r in program.giving(Role.STORED)
    ]
    teams = ceil_div(columns // tiling.lanes, min(tiling.across, _WARP))
    shapes = {
        Role.COLUMN_SUM: (tiling.parts, len(program.giving(Role.COLUMN_SUM)), blocks * columns),
        Role.ROW_SUM: (teams, len(program.giving(Role.ROW_SUM)), blocks * rows),
    }
    # A kind of sums is one array, which XLA then finishes in one launch.
    sums = {role: jax.ShapeDtypeStruct(s, np.float32) for role, s in shapes.items() if s[1]}
    given = launcher.call(kernel(program, extent), [*types, *sums.values()], *operands)
    made = {role: iter(x.sum(0)) for role, x in zip(sums, given[len(types) :])}
    made[Role.STORED] = iter(given)
    return [next(made[result.role]) for result in program.results]


def _tiling(program: Program, extent: Extent) -> Tiling:
    """Column sums take one wave of threads, to leave few parts. Otherwise threads take one step."""
    count = Counter([x.role for x in program.operands] + [y.role for y in program.results])
    full = [x.dtype.itemsize for x in program.operands if x.role is Role.FULL]
    held, adds_up = count[Role.PER_COLUMN] + count[Role.COLUMN_SUM], count[Role.COLUMN_SUM] > 0
    lanes = _VECTOR_BYTES // max(min(full, default=2), 2)
    lanes = math.gcd(lanes, extent.columns, *(n for x in program.operands for n in x.stretch))
    while lanes > 1 and lanes * held > (_MOST_HELD if adds_up or lanes <= 4 else _FEW_HELD):
        lanes //= 2
    vectors, loaded = extent.columns // lanes, lanes * max(sum(full), 1)
    across, down = _block(vectors, extent.rows, count)
    unroll = _BYTES_UNDER_WAY * (1 + adds_up) // loaded
    unroll = min(unroll, _MOST_UNROLLED_TERMS // max(len(program.terms), 1))
    unroll = max(min(unroll, _MOST_ROWS, ceil_div(extent.rows, down)), 1)
    registers = _SPARE_REGISTERS + lanes * held + unroll * loaded // 4 + len(program.terms) // 2
    resident = min(_REGISTERS // (_THREADS * min(registers, _MOST_REGISTERS)), _MOST_RESIDENT)
    parts = ceil_div(extent.rows, down * unroll)
    if adds_up:
        wave, tiles = machine.multiprocessors() * resident, ceil_div(vectors, across)
        parts = ceil_div(parts, ceil_div(parts, max(wave // (extent.blocks * tiles), 1)))
    return Tiling(lanes, across, down, unroll, parts, resident)


def _block(vectors: int, rows: int, count: Counter[Role]) -> tuple[int, int]:
    """Its threads across and down. Row sums need whole warps, and column sums many rows."""
    if count[Role.ROW_SUM]:
        across = min((32, 16, 8), key=lambda n: -vectors % n) if vectors > 4 else 4
        while across * rows < _THREADS and across < vectors:
            across *= 2
        return across, _THREADS // across
    widest = max(_WARP, _THREADS // rows) if count[Role.COLUMN_SUM] else _THREADS
    across = ceil_div(vectors, ceil_div(vectors, widest))
    return across, min(_THREADS // across, rows)


def kernel(program: Program, extent: Extent) -> launcher.Kernel:
    tiling, stored = _tiling(program, extent), program.giving(Role.STORED)
    sums = {"column": program.giving(Role.COLUMN_SUM), "row": program.giving(Role.ROW_SUM)}
    numbers = dict(zip(("Blocks", "Rows", "Columns"), extent))
    numbers |= dict(Lanes=tiling.lanes, Across=tiling.across, Unroll=tiling.unroll)
    numbers |= dict(Parts=tiling.parts, ColumnSums=len(sums["column"]), RowSums=len(sums["row"]))
    # Sums come after the array is written and before it is read again. Going backward, they find
    # its end in the cache, and leave its start there.
    numbers |= dict(Backward=int(any(sums.values())))
    parameters = [
        *(f"const void* __restrict__ t{n}_array" for n in range(len(program.operands))),
        *(f"void* __restrict__ y{n}_array" for n in range(len(stored))),
        *(f"float* __restrict__ {name}_sums" for name, some in sums.items() if some),
    ]
    lists = {role.name: list[Any]() for role in (Role.FULL, Role.PER_COLUMN, Role.PER_ROW)}
    for n, x in enumerate(program.operands):
        run = [_run(x.placed, tiling.lanes)] if x.placed and x.role is Role.PER_COLUMN else []
        place = _place(x.placed) if x.placed else _place_in(*x.stretch)
        lists[x.role.name].append((f"t{n}", _type(x.dtype), *run, place))
    lists["STORED"] = [(f"y{n}", _type(r.dtype), f"t{r.term}") for n, r in enumerate(stored)]
    for name, some in sums.items():
        lists[f"{name.upper()}_SUMS"] = [(n, f"t{r.term}") for n, r in enumerate(some)]
    terms = enumerate(program.terms, len(program.operands))
    declarations = (
        *(f"constexpr int k{name} = {number};" for name, number in numbers.items()),
        f"#define PARAMETERS {', '.join(parameters)}",
        *(f"#define {name}(X) {' '.join(_call('X', x) for x in lists[name])}" for name in lists),
        "#define TERMS " + " ".join(f"const float t{n} = {_expression(t)};" for n, t in terms),
    )
    blocks = extent.blocks * tiling.parts * ceil_div(extent.columns // tiling.lanes, tiling.across)
    return launcher.Kernel(
        "pass", declarations, blocks, tiling.across * tiling.down, tiling.resident
    )


def _type(dtype: Any) -> str:
    return str(dtype.name).title()


def _call(name: str, arguments: Iterable[Any]) -> str:
    return f"{name}({', '.join(map(str, arguments))})"


def _expression(term: float | tuple[str, list[int]]) -> str:
    if isinstance(term, float):
        return f"__uint_as_float({np.float32(term).view(np.uint32):#x})"
    return _call(f"op::{term[0].replace(' ', '_')}", (f"t{n}" for n in term[1]))


def _run(placed: Placement, lanes: int) -> int:
    """How many of a thread's columns have their numbers side by side."""
    return math.gcd(placed.own[-1], lanes) if placed.own else 1


def _place(placed: Placement) -> str:
    """Where a small array holds the number for position `n` of its expanded shape."""
    steps = [
        f"n / {math.prod(placed.expanded[k + 1 :])} % {size} * {math.prod(placed.own[k + 1 :])}"
        for k, size in enumerate(placed.own)
        if size > 1
    ]
    return " + ".join(steps) or "0"


def _place_in(start: int, length: int, pitch: int) -> str:
    return "n" if length == pitch else f"n / {length} * {pitch} + {start} + n % {length}"
