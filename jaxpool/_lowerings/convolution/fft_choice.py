"""The row of the convolution table for Fourier transforms, with the costs that decide it.

Costs are nanoseconds, measured on two cores of one CPU. Only their ratios matter.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._kernels import cpu
from jaxpool._lowerings.convolution import cpu_choice, fft, grouped_choice
from jaxpool._lowerings.convolution.problem import FAST_TRANSFORMS, Convolving
from jaxpool._lowerings.method import FLOATS, ONE_DEVICE, STATIC, Method, Need, first_willing
from jaxpool._plan.axis import Axes
from jaxpool._plan.blocks import Blocks, cheapest_blocks
from jaxpool._plan.kinds import Kind
from jaxpool._plan.roles import ROLES
from jaxpool._plan.sizes import is_static

_FEWEST_TAPS = 82
_PER_CALL, _PER_TRANSFORMED, _PER_MULTIPLIED = 40_000, 3.2, 0.8
_PER_PRODUCT_IN_KERNELS, _PER_PRODUCT_IN_ROWS, _PER_PRODUCT_IN_XLA = 1 / 45, 1 / 9, 2
"""XLA's last is divided by a group's pairs of channels, down to that of the kernels."""
_PER_PRODUCT_IN_NARROW_KERNELS = 1 / 32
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


def method(direct_sums: Sequence[Method[Convolving]]) -> Method[Convolving]:
    """The row that goes before `direct_sums`, which also compute what fails its checks."""

    def run(p: Convolving, a: Array, b: Array) -> Array:
        def skip(a: Array, b: Array) -> tuple[Array, Array]:
            unused = jax.eval_shape(direct(p), a, b)
            return jnp.zeros(unused.shape, unused.dtype), jnp.array(False)

        # Direct sums are exact on whole numbers, and blind to what meets a zero weight.
        is_kernel = p.kind is not Kind.KERNEL_GRADIENT
        exact = (
            fft.are_whole(b) | (b == 0).any() if is_kernel else fft.are_whole(a) & fft.are_whole(b)
        )
        result, accurate = lax.cond(exact, skip, partial(_transformed, p), a, b)
        checked: Array = lax.cond(accurate, lambda *_: result, direct(p), a, b)
        return checked

    def direct(p: Convolving) -> Callable[..., Array]:
        return first_willing(direct_sums, p).run

    def pays(p: Convolving) -> bool:
        on_kernels = first_willing(direct_sums, p).method in cpu_choice.METHODS
        rate = _per_product_in_kernels() if on_kernels else _per_product_without_kernels(p)
        return _cost(p) < _products(p) * rate

    needs = (
        Need[Convolving](lambda p: p.plan.taps >= _FEWEST_TAPS, "the kernel is small"),
        *FAST_TRANSFORMS,
        Need[Convolving](lambda p: not p.is_dilated, "it would read between the taps"),
        FLOATS,
        ONE_DEVICE,
        Need[Convolving](lambda p: p.is_static and is_static(p.batch), STATIC.otherwise),
        Need[Convolving](
            lambda p: sum(a.window > 1 for a in p.plan.axes) <= 3, "XLA transforms up to three axes"
        ),
        Need[Convolving](pays, "direct sums cost less"),
        Need[Convolving](_fits, "the spectra would take too much memory"),
    )
    return Method("blocked FFT", "the kernel is long", run, tuple(ROLES), ("cpu",), needs)


def _transformed(p: Convolving, a: Array, b: Array) -> tuple[Array, Array]:
    """The result, and whether it is accurate."""
    form = partial(p.form_in(fft), cut=partial(_blocks, p.batch))
    result = p.apply(form, p.situation.style, a, b)
    shares = p.apply(partial(form, shares=True), p.situation.style, abs(a), abs(b))
    accurate = (shares >= _LEAST_SHARE).all() & jnp.isfinite(result).all()
    if p.kind is Kind.KERNEL_GRADIENT:
        accurate &= fft.keeps_its_norm(result, a, b, _products(p) / result.size, _LEAST_GAIN)
    return result, accurate


def _products(p: Convolving) -> int:
    outputs = p.batch * math.prod(axis.outputs for axis in p.plan.axes)
    return int(outputs * math.prod(p.layout.shapes["kernel"]))


def _per_product_in_kernels() -> float:
    return _PER_PRODUCT_IN_KERNELS if cpu.kernels().lanes > 8 else _PER_PRODUCT_IN_NARROW_KERNELS


def _per_product_without_kernels(p: Convolving) -> float:
    if p.is_depthwise and grouped_choice.has_short_rows(p):
        return _PER_PRODUCT_IN_ROWS
    return max(_PER_PRODUCT_IN_XLA / (p.inputs * p.outputs), _PER_PRODUCT_IN_KERNELS)


def _blocks(batch: int, axes: Axes) -> list[Blocks]:
    shortest = _SHORTEST[sum(axis.window > 1 for axis in axes)]
    return [cheapest_blocks(a, (max(n * a.span, shortest) for n in _SPANS), batch) for a in axes]


def _sizes(p: Convolving) -> tuple[int, int]:
    """How many numbers are transformed, and how many are multiplied."""
    blocks = _blocks(p.batch, p.plan.axes)
    places = p.plan.groups * math.prod(b.length for b in blocks)
    count = p.batch * math.prod(b.count for b in blocks)
    pairs, channels = p.inputs * p.outputs, p.inputs + p.outputs
    return places * (count * channels + pairs), places * count * pairs


def _cost(p: Convolving) -> float:
    transformed, multiplied = _sizes(p)
    # Once for the result, and once for its check.
    return 2 * (_PER_CALL + _PER_TRANSFORMED * transformed + _PER_MULTIPLIED * multiplied)


def _fits(p: Convolving) -> bool:
    return _sizes(p)[0] <= max(_MEMORY * sum(map(math.prod, p.layout.shapes.values())), 2**22)
