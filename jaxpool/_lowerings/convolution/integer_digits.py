"""Exact integer convolution by a method for floats.

Operands are cut into digits so small that float32 holds every sum of their products exactly.
"""

import functools
import operator
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._plan.sizes import ceil_div


def digit_bits(types: tuple[str, ...], terms: int, exact_bits: int) -> tuple[int, int]:
    """For each operand, the width that takes the fewest convolutions of `terms` products."""
    budget = max(exact_bits - (terms - 1).bit_length(), 2)
    widths = [(bits, budget - bits) for bits in range(1, budget)]
    return min(widths, key=lambda pair: digit_pairs(types, pair))


def digit_pairs(types: tuple[str, ...], bits: tuple[int, int]) -> int:
    first, second = map(ceil_div, map(_magnitude_bits, types), bits)
    return int(first * second)


def convolve(
    a: Array, b: Array, method: Callable[..., Array], types: tuple[str, ...], bits: tuple[int, int]
) -> Array:
    """`method(a, b)` on integers that had these `types` before they were widened."""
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
