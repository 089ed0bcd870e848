"""Checking that the sides of a row agree, then timing them."""

import gc
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import torch

from benchmarks import jax_side, onnx_side, torch_side
from benchmarks.case import Case, Scale
from benchmarks.timing import Side, alone, race, timed


def measure(
    case: Case,
    scale: Scale,
    names: Sequence[str],
    torch_best: torch_side.Best | None,
) -> dict[str, Any]:
    """Milliseconds per side in `names`, which starts with ours. Quick mode only checks values."""
    given = jax_side.operands(case, scale)
    row: dict[str, Any] = {"group": case.group, "name": case.name, "tags": case.tags}
    sides = {}
    for name in names:
        if name == "onnx":
            sides |= {name: onnx_side.side(case, scale)} if onnx_side.has_side(case, scale) else {}
        elif name != "torch":
            build = partial(jax_side.compiled, case, scale, name, given)
            # Or a side would pay for searching PyTorch's and earlier rows' objects for garbage.
            gc.collect()
            gc.freeze()
            program, compiling = timed(build)
            gc.unfreeze()
            if not scale.gpu:  # there the first side autotunes for the others
                row[f"{name} compile"] = compiling
            sides[name] = jax_side.side(program, given)
        elif torch_best:
            sides[name] = torch_side.side(case, scale, torch_best.layout)
        elif case.torch:
            sides |= {
                f"torch, {n}": torch_side.side(case, scale, n) for n in torch_side.layouts(case)
            }
    first_calls, dissent = _compare(case, sides, scale)
    # Where stock lax confirms our values, a full run goes on and reports PyTorch's dissent.
    if list(dissent) == ["torch"] and "lax" in sides:
        row["name"] += " (PyTorch's values differ from ours and lax's)"
    elif dissent:
        others = ", ".join(f"{name} by {error:.1e}" for name, error in dissent.items())
        raise SystemExit(f"{case.title}: ours differs from {others}")
    if scale.quick:
        return row

    seconds = race(sides, first_calls, scale.gpu)
    if torch_best:
        seconds["torch"] = min(seconds["torch"], torch_best.seconds)
        row["torch layout"] = torch_best.layout
    return row | {name: 1e3 * time for name, time in seconds.items()}


def time_and_memory(case: Case, scale: Scale) -> tuple[float, int]:
    """Our side's seconds, and the bytes of its arguments, results and temporaries."""
    given = jax_side.operands(case, scale)
    program = jax_side.compiled(case, scale, "ours", given)
    memory = program.memory_analysis()
    used = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    return alone(jax_side.side(program, given), scale.gpu), used


def _compare(
    case: Case, sides: dict[str, Side], scale: Scale
) -> tuple[dict[str, float], dict[str, float]]:
    """Each side's first call in seconds, and the relative error of those that differ from ours."""
    tolerance = 3e-2 if case.dtype == "bfloat16" else 3e-3 if scale.gpu else 1e-4
    tolerance *= 10 if case.network else 1
    seconds, errors, ours = {}, {}, None
    for name, side in sides.items():
        results, seconds[name] = timed(side)
        results = [_tensor(result) for result in (results[:1] if case.network else results)]
        ours = ours or results
        pairs = zip(ours, results, strict=True)
        errors[name] = np.max([float((a - b).norm() / b.norm()) for a, b in pairs])
    return seconds, {name: error for name, error in errors.items() if not error <= tolerance}


def _tensor(result: jax.Array | torch.Tensor) -> torch.Tensor:
    return (result if isinstance(result, torch.Tensor) else torch.from_dlpack(result)).float()
