"""Convolution as Core ML's `conv` and `conv_transpose`."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxpool._arrays.padding import pad
from jaxpool._arrays.style import Style
from jaxpool._lowerings.convolution import integer_choice, integer_digits, xla
from jaxpool._lowerings.convolution.problem import Convolving
from jaxpool._lowerings.situation import Situation
from jaxpool._plan.axis import Axis
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution
from jaxpool.apple._coreml.native import native


def convolve(a: Array, b: Array, plan: Convolution, situation: Situation) -> Array:
    form = xla.forward if situation.kind is Kind.CONV else _transposed
    problem = Convolving(replace(plan, integer_types=()), situation)
    run = partial(problem.apply, form, situation.style)
    if not plan.integer_types:
        return run(a, b)
    bits = integer_choice.bits_of(Convolving(plan, situation))
    return integer_digits.convolve(a, b, run, plan.integer_types, bits)


def _transposed(g: Array, kernel: Array, plan: Convolution, style: Style) -> Array:
    """stablehlo-coreml reads groups wrongly from an input-dilated convolution."""
    crops = {axis: _crop(axis) for axis in plan.axes}
    sizes = [axis.reach - sum(crop) for axis, crop in crops.items()]
    result = native(
        "conv_transpose",
        (g.shape[0], plan.groups * kernel.shape[-2], *sizes),
        {"x": jnp.moveaxis(g, -1, 1), "weight": jnp.moveaxis(kernel, (-1, -2), (0, 1))},
        strides=[axis.stride for axis in plan.axes],
        dilations=[axis.dilation for axis in plan.axes],
        groups=plan.groups,
        pad_type="custom",
        pad=[edge for crop in crops.values() for edge in crop],
    )
    edges = {a.position: (lo - a.before, hi - a.overrun, 0) for a, (lo, hi) in crops.items()}
    return pad(jnp.moveaxis(result, 1, -1), 0, edges, style)


def _crop(axis: Axis) -> tuple[int, int]:
    """The padding that Core ML can crop off: it adds no rows, and must leave one."""
    before, after = max(axis.before, 0), max(axis.overrun, 0)
    return (before, after) if before + after < axis.reach else (0, 0)
