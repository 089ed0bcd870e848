"""The method for long kernels: Fourier transforms where they cost less and nobody could tell.

A transform spreads NaN, infinity and the rounding errors of large values over its whole block. The
same transform of the operands' magnitudes shows whether each result stands out from those errors.

Costs are nanoseconds, measured on two cores of one CPU. Only their ratios matter.
"""

import math
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._backends.convolution import FAST_TRANSFORMS, FORMS, ConvProblem
from jaxpool._backends.method import FLOATS, ONE_DEVICE, STATIC, Choice, Method, Need
from jaxpool._backends.xla.convolution import spectra
from jaxpool._plan.axis import Axes
from jaxpool._plan.blocks import Blocks, cheapest_blocks
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import is_static

_FEWEST_TAPS = 82
_PER_CALL, _PER_TRANSFORMED, _PER_MULTIPLIED = 40_000, 3.2, 0.8
_PER_PIXEL_TAP, _LEAST_PER_PRODUCT = 2, 1 / 45
"""In XLA's own convolution, where the first is shared among a group's pairs of channels."""
_MEMORY = 4
"""The most that the spectra may hold, as a multiple of the convolution's three arrays."""
_SPANS = (3, 4, 6, 8, 12, 16)
"""How many kernels long a block may be. That keeps its errors near the values that cause them."""
_SHORTEST = {1: 1024, 2: 128, 3: 32}
"""By the number of axes with a window: shorter blocks spend their time on being moved."""
_LEAST_SHARE = 1 / 32
"""Errors are up to 2e-6 of the largest sum of magnitudes in a block. A window with less than this
share of that could be off by 1e-4 of its own."""
_LEAST_GAIN = 1 / 16
"""A kernel gradient that cancels to less than this share of what unrelated operands would give
could be off by 1e-5 of its norm."""
_WHOLE_SCALE = 2.0**12
"""Direct sums add such fractions as 1/16 as exactly as whole numbers."""


def _direct(p: ConvProblem) -> Choice:
    return p.choose(p.kind, replace(p.given, precision=(lax.Precision.HIGHEST,) * 2), p.operands)


def _run(p: ConvProblem, a: Array, b: Array) -> Array:
    direct = _direct(p).run

    def skip(a: Array, b: Array) -> tuple[Array, Array]:
        unused = jax.eval_shape(direct, a, b)
        return jnp.zeros(unused.shape, unused.dtype), jnp.array(False)

    # Direct sums are exact on whole numbers, and blind to what meets a zero weight.
    if p.kind is Kind.KERNEL_GRADIENT:
        exact = _are_whole(a) & _are_whole(b)
    else:
        exact = _are_whole(b) | (b == 0).any()
    result, accurate = lax.cond(exact, skip, partial(_transformed, p), a, b)
    checked: Array = lax.cond(accurate, lambda *_: result, direct, a, b)
    return checked


def _are_whole(x: Array) -> Array:
    scaled = widened(x) * _WHOLE_SCALE
    return (scaled == jnp.round(scaled)).all()


def _transformed(p: ConvProblem, a: Array, b: Array) -> tuple[Array, Array]:
    """The result, and whether it is accurate."""
    form = partial(spectra.ALL, p, cut=partial(_blocks, p.batch))
    result, shares = form(a, b), form(abs(a), abs(b), shares=True)
    accurate = (shares >= _LEAST_SHARE).all() & jnp.isfinite(result).all()
    if p.kind is Kind.KERNEL_GRADIENT:
        power, a_power, b_power = (jnp.square(widened(x)).mean() for x in (result, a, b))
        accurate &= power >= _LEAST_GAIN**2 * (_products(p) / result.size) * a_power * b_power
    return result, accurate


def _products(p: ConvProblem) -> int:
    outputs = p.batch * math.prod(axis.outputs for axis in p.plan.axes)
    return int(outputs * math.prod(p.layout.shapes["kernel"]))


def _blocks(batch: int, axes: Axes) -> list[Blocks]:
    shortest = _SHORTEST[sum(axis.window > 1 for axis in axes)]
    return [cheapest_blocks(a, (max(n * a.span, shortest) for n in _SPANS), batch) for a in axes]


def _sizes(p: ConvProblem) -> tuple[int, int]:
    """How many numbers are transformed, and how many are multiplied."""
    blocks = _blocks(p.batch, p.plan.axes)
    places = p.plan.groups * math.prod(b.length for b in blocks)
    count = p.batch * math.prod(b.count for b in blocks)
    pairs, channels = p.inputs * p.outputs, p.inputs + p.outputs
    return places * (count * channels + pairs), places * count * pairs


def _pays(p: ConvProblem) -> bool:
    known = _direct(p).method.cost
    rate = known() if known else max(_PER_PIXEL_TAP / (p.inputs * p.outputs), _LEAST_PER_PRODUCT)
    transformed, multiplied = _sizes(p)
    once = _PER_CALL + _PER_TRANSFORMED * transformed + _PER_MULTIPLIED * multiplied
    return bool(2 * once < _products(p) * rate)  # once for the result, and once for its check


def _fits(p: ConvProblem) -> bool:
    return _sizes(p)[0] <= max(_MEMORY * sum(map(math.prod, p.layout.shapes.values())), 2**22)


METHOD = Method(
    "blocked FFT",
    "the kernel is long",
    _run,
    FORMS,
    Need(lambda p: p.plan.taps >= _FEWEST_TAPS, "the kernel is small"),
    *FAST_TRANSFORMS,
    Need(lambda p: not p.is_dilated, "it would read between the taps"),
    FLOATS,
    ONE_DEVICE,
    Need(lambda p: p.is_static and is_static(p.batch), STATIC.otherwise),
    Need(lambda p: sum(a.window > 1 for a in p.plan.axes) <= 3, "XLA transforms up to three axes"),
    Need(_pays, "direct sums cost less"),
    Need(_fits, "the spectra would take too much memory"),
)
