"""Exact integer convolution by a method for floats.

Operands are cut into digits so small that float32 holds every sum of their products exactly.
"""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._backends.convolution import FORMS, ConvProblem
from jaxpool._backends.method import Choice, Method, Need
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import ceil_div

_DIRECT_BITS, _ROUNDING_BITS = 24, 20
"""Direct sums are exact in all of float32's bits. A GPU's own transforms round on the way."""
_BYTE_CHANNELS = 128
"""From this many, XLA multiplies int8 faster than float32."""


def _digit_bits(p: ConvProblem) -> tuple[int, int]:
    """For each operand, the width that takes the fewest convolutions."""
    terms = p.plan.taps * (p.inputs if p.kind is Kind.CONV else p.outputs)
    if p.kind is Kind.KERNEL_GRADIENT:
        terms = math.prod(p.layout.shapes["output"][:-1])
    exact = _DIRECT_BITS if p.target.family == "cpu" else _ROUNDING_BITS
    budget = max(exact - (terms - 1).bit_length(), 2)
    widths = [(bits, budget - bits) for bits in range(1, budget)]
    return min(widths, key=partial(_digit_pairs, p.plan.integer_types))


def _digit_pairs(types: tuple[str, ...], bits: tuple[int, int]) -> int:
    first, second = map(ceil_div, map(_magnitude_bits, types), bits)
    return int(first * second)


def convolve(p: ConvProblem, method: Callable[..., Array], a: Array, b: Array) -> Array:
    """`method` convolves floats."""
    types, bits = p.plan.integer_types, _digit_bits(p)
    a_digits, b_digits = map(_digits, (a, b), types, bits)
    products = (
        _nearest_integer(method(a_digit, b_digit)).astype(a.dtype)
        * np.array(1 << shift, np.uint64).astype(a.dtype)
        for i, a_digit in enumerate(a_digits)
        for j, b_digit in enumerate(b_digits)
        if (shift := i * bits[0] + j * bits[1]) < 8 * a.dtype.itemsize
    )
    return functools.reduce(operator.add, products)


def _magnitude_bits(name: str) -> int:
    return 1 if name == "bool" else np.iinfo(name).bits - name.startswith("int")


def _digits(x: Array, name: str, bits: int) -> list[Array]:
    digits = []
    for _ in range((_magnitude_bits(name) - 1) // bits):
        higher = lax.div(x, np.array(1 << bits, x.dtype))
        digits.append(x - higher * (1 << bits))
        x = higher
    return [digit.astype(np.float32) for digit in (*digits, x)]


def _nearest_integer(x: Array) -> Array:
    """A GPU's own algorithms may round on the way. From 2**23 on, a half would not be dropped."""
    return jnp.where(jnp.abs(x) < 2**23, x + 0.5 * jnp.sign(x), x).astype(np.int32)


def _on_floats(p: ConvProblem) -> Choice:
    exact = replace(p.given, precision=(lax.Precision.HIGHEST,) * 2, integer_types=())
    return p.choose(p.kind, exact, [jax.ShapeDtypeStruct(x.shape, np.float32) for x in p.operands])


def _needs_floats(p: ConvProblem) -> bool:
    """On a CPU, XLA has a fast routine for dense int8, and plain loops for other integers."""
    types = p.given.integer_types
    if p.target.family != "cpu" or p.mode == "apple":
        return True
    if p.mode == "lax" or any(jnp.dtype(name).itemsize > 2 for name in types):
        return False
    if types != ("int8", "int8") or p.plan.groups != 1:
        return True
    return p.inputs < _BYTE_CHANNELS and _digit_pairs(types, _digit_bits(p)) == 1


METHOD = Method(
    "{} on digits",
    "this back end convolves only floats, or those far faster",
    convolve,
    FORMS,
    Need(lambda p: p.plan.integer_types),
    Need(_needs_floats, "XLA is as fast on these integers"),
    builds_on=_on_floats,
)
