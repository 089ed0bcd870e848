"""Choosing a method for only the taps and windows that meet data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import jax
from jax import Array

from jaxpool._arrays.reductions import identity
from jaxpool._backends.method import Choice, Operand, Problem, first_willing
from jaxpool._backends.xla.padding import pad
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution
from jaxpool._plan.roles import ROLES
from jaxpool._plan.sizes import with_sizes
from jaxpool._plan.stages import with_widest_stride
from jaxpool._plan.trimming import trimmed

_Margins: TypeAlias = dict[int, tuple[int, int]]
"""What is left out before and after, by position."""

_ROLES = {
    **ROLES,
    Kind.WINDOW_SUM: ("input", "output"),
    Kind.WINDOW_SPREAD: ("output", "input"),
    Kind.WINDOW_EXTREME: ("input", "output"),
    Kind.WINDOW_WINNER: ("input", "output"),
    Kind.GATHER_WINNERS: ("input", "output", "output"),
    Kind.SCATTER_WINNERS: ("output", "output", "input"),
}
_NUMBERING_TAPS = (Kind.WINDOW_WINNER, Kind.GATHER_WINNERS, Kind.SCATTER_WINNERS)


def of_windows(choose: Callable[[Problem], Choice], p: Problem) -> Choice:
    """The choice for a smaller pool or convolution, with operands cropped and results padded."""
    if p.lowering == "lax":
        return choose(p)
    plan = p.plan
    trims = [trimmed(axis, keep_taps=p.kind in _NUMBERING_TAPS) for axis in plan.axes]
    kernel_positions = plan.kernel_positions if isinstance(plan, Convolution) else ()
    margins: dict[str, _Margins] = {
        "input": {},
        "output": {t.axis.position: t.windows for t in trims if any(t.windows)},
        "kernel": {at: t.taps for at, t in zip(kernel_positions, trims) if any(t.taps)},
    }
    *crops, growth = (margins[role] for role in _ROLES[p.kind])
    smaller = replace(plan, axes=tuple(trim.axis for trim in trims))
    choice = choose(replace(p, plan=smaller, operands=tuple(map(_cropped_type, p.operands, crops))))

    def run(*arrays: Array) -> Any:
        results = choice.run(*(_resized(a, 0, crop, -1, p) for a, crop in zip(arrays, crops)))
        values, tap = results if p.kind is Kind.WINDOW_WINNER else (results, None)
        compares = p.kind in (Kind.WINDOW_EXTREME, Kind.WINDOW_WINNER)
        empty = identity(plan.reduction, values.dtype) if compares else 0
        values = _resized(values, empty, growth, 1, p)
        return values if tap is None else (values, _resized(tap, 0, growth, 1, p))

    return choice._replace(run=run)


def of_patches(p: Problem) -> Choice:
    """The same for `unfold` and `fold`, whose other taps and windows are zeros."""
    trims, count = [trimmed(axis) for axis in p.plan.axes], len(p.plan.axes)
    axes = (with_widest_stride(t.axis) if p.kind is Kind.FOLD else t.axis for t in trims)
    choice = first_willing(replace(p, plan=replace(p.plan, axes=tuple(axes))))
    margins = {trim.axis.position - count: trim.windows for trim in trims}
    margins |= {position: trim.taps for position, trim in enumerate(trims, -count)}
    if p.kind is Kind.UNFOLD:
        return choice._replace(run=lambda x: _resized(choice.run(x), 0, margins, 1, p))
    return choice._replace(run=lambda x: choice.run(_resized(x, 0, margins, -1, p)).astype(x.dtype))


def _resized(x: Array, fill: Any, by: _Margins, sign: int, p: Problem) -> Array:
    edges = {at: (sign * before, sign * after, 0) for at, (before, after) in by.items()}
    return pad(x, fill, edges, p.flags)


def _cropped_type(operand: Operand, margins: _Margins) -> Operand:
    if not margins:
        return operand
    sizes = {position: operand.shape[position] - sum(m) for position, m in margins.items()}
    cropped: Operand = jax.ShapeDtypeStruct(with_sizes(operand.shape, sizes), operand.dtype)
    return cropped
