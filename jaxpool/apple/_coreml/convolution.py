"""Convolution as Core ML's `conv` and `conv_transpose`."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxpool._backends.convolution import ConvProblem, Forms
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import Problem
from jaxpool._backends.xla.convolution import integer_digits
from jaxpool._backends.xla.padding import pad, with_plain_padding
from jaxpool._plan.axis import Axes, Axis
from jaxpool._plan.plans import Convolution
from jaxpool.apple._coreml.native import native


def convolve(p: Problem, a: Array, b: Array) -> Array:
    floats = ConvProblem.of(replace(p, plan=replace(p.plan, integer_types=())))
    run = partial(Forms(_forward, _transposed), floats)
    if p.plan.integer_types:
        return integer_digits.convolve(ConvProblem.of(p), run, a, b)
    return run(a, b)


def _forward(x: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    x, axes = with_plain_padding(x, plan.axes, 0, flags)
    result = native(
        "conv",
        (x.shape[0], kernel.shape[-1], *(axis.outputs for axis in axes)),
        {"x": jnp.moveaxis(x, -1, 1), "weight": jnp.moveaxis(kernel, (-1, -2), (0, 1))},
        **_geometry(axes, plan.groups, [(axis.before, axis.after) for axis in axes]),
    )
    return jnp.moveaxis(result, 1, -1)


def _geometry(axes: Axes, groups: int, padding: Iterable[tuple[int, int]]) -> dict[str, Any]:
    return dict(
        strides=[axis.stride for axis in axes],
        dilations=[axis.dilation for axis in axes],
        groups=groups,
        pad_type="custom",
        pad=[edge for edges in padding for edge in edges],
    )


def _transposed(g: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    """stablehlo-coreml reads groups wrongly from an input-dilated convolution."""
    crops = {axis: _crop(axis) for axis in plan.axes}
    sizes = [axis.reach - sum(crop) for axis, crop in crops.items()]
    result = native(
        "conv_transpose",
        (g.shape[0], plan.groups * kernel.shape[-2], *sizes),
        {"x": jnp.moveaxis(g, -1, 1), "weight": jnp.moveaxis(kernel, (-1, -2), (0, 1))},
        **_geometry(plan.axes, plan.groups, crops.values()),
    )
    edges = {a.position: (lo - a.before, hi - a.overrun, 0) for a, (lo, hi) in crops.items()}
    return pad(jnp.moveaxis(result, 1, -1), 0, edges, flags)


def _crop(axis: Axis) -> tuple[int, int]:
    """The padding that Core ML can crop off: it adds no rows, and must leave one."""
    before, after = max(axis.before, 0), max(axis.overrun, 0)
    return (before, after) if before + after < axis.reach else (0, 0)
