"""The row of the convolution table for integers, with its thresholds."""

import math
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._lowerings.convolution import integer_digits
from jaxpool._lowerings.convolution.problem import Convolving
from jaxpool._lowerings.method import Choice, Method, Need, first_willing
from jaxpool._plan.kinds import Kind
from jaxpool._plan.roles import ROLES

_DIRECT_BITS, _ROUNDING_BITS = 24, 20
"""Direct sums are exact in all of float32's bits. A GPU's own transforms round on the way."""
_BYTE_CHANNELS = 128
"""From this many, XLA multiplies int8 faster than float32."""


def method(direct_sums: Sequence[Method[Convolving]]) -> Method[Convolving]:
    """The row that goes before `direct_sums`, one of which convolves the digits."""

    def on_floats(p: Convolving) -> Choice:
        floats = tuple(jax.ShapeDtypeStruct(x.shape, np.float32) for x in p.situation.operands)
        exact = replace(p.given, precision=(lax.Precision.HIGHEST,) * 2, integer_types=())
        return first_willing(direct_sums, Convolving(exact, replace(p.situation, operands=floats)))

    def run(p: Convolving, a: Array, b: Array) -> Array:
        return integer_digits.convolve(a, b, on_floats(p).run, p.given.integer_types, bits_of(p))

    needs = (
        Need[Convolving](lambda p: bool(p.given.integer_types), ""),
        Need[Convolving](_needs_floats, "XLA is as fast on these integers"),
    )
    reason = "this back end convolves only floats, or those far faster"
    return Method("{} on digits", reason, run, tuple(ROLES), needs=needs, builds_on=on_floats)


def bits_of(p: Convolving) -> tuple[int, int]:
    terms = p.plan.taps * (p.inputs if p.kind is Kind.CONV else p.outputs)
    if p.kind is Kind.KERNEL_GRADIENT:
        terms = math.prod(p.layout.shapes["output"][:-1])
    exact = _DIRECT_BITS if p.situation.target.family == "cpu" else _ROUNDING_BITS
    return integer_digits.digit_bits(p.given.integer_types, terms, exact)


def _needs_floats(p: Convolving) -> bool:
    """On a CPU, XLA has a fast routine for dense int8, and plain loops for other integers."""
    types = p.given.integer_types
    if p.situation.target.family != "cpu" or p.situation.mode == "apple":
        return True
    if p.situation.mode == "lax" or any(jnp.dtype(name).itemsize > 2 for name in types):
        return False
    if types != ("int8", "int8") or p.plan.groups != 1:
        return True
    return p.inputs < _BYTE_CHANNELS and integer_digits.digit_pairs(types, bits_of(p)) == 1
