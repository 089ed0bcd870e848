"""Fused passes by the C++ kernels, alone or as the epilogue of a convolution."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxpool._backends.cpu import library
from jaxpool._plan.passes import Extent, Role

OPERATIONS = (
    *("store", "accumulate", "accumulate product"),
    *("load", "add", "sub", "sub from", "mul", "div", "div into", "max", "min"),
    *("lt", "le", "gt", "ge", "eq", "ne", "mul add", "add product", "select", "clamp", "within"),
    *("neg", "abs", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "logistic", "erf", "erfc"),
    *("silu", "gelu", "gelu by tanh"),
)


@dataclass
class Program:
    """A slot has a role and a number: of an operand, of a result from -1 down, or a float's bits.

    An instruction is an operation and its slots. `aliases` are the results that overwrite operands.
    """

    slots: list[tuple[Role, int]] = field(default_factory=list)
    instructions: list[tuple[str, list[int]]] = field(default_factory=list)
    aliases: dict[int, int] = field(default_factory=dict)


def run(
    program: Program, extent: Extent, operands: Sequence[Array], conv: Mapping[str, Any]
) -> Sequence[Array]:
    """A convolution with the attributes `conv` takes the first operands, and the first result."""
    blocks, rows, columns = extent
    sizes = {Role.COLUMN_SUM: blocks * columns, Role.ROW_SUM: blocks * rows}
    results = {
        n: sizes.get(role, math.prod(extent))
        for role, n in program.slots
        if n < 0 and role != Role.CONSTANT
    }
    types = [jax.ShapeDtypeStruct((results[n],), np.float32) for n in sorted(results, reverse=True)]
    outputs: Sequence[Array] = library.call(
        "fused_convolve" if conv else "pass",
        types,
        *operands,
        aliases=program.aliases,
        extent=extent,
        slots=program.slots,
        program=[
            (OPERATIONS.index(name), *slots, 0, 0, 0)[:4] for name, slots in program.instructions
        ],
        **conv,
    )
    return outputs
