"""A long kernel on one axis in runs of taps, in a loop, so that the program holds only one run."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.padding import framed
from jaxpool._arrays.style import Style
from jaxpool._lowerings.convolution.xla import input_gradient_by
from jaxpool._plan.axis import placed_axis
from jaxpool._plan.plans import Convolution

_Form = Callable[..., Array]


def forward(x: Array, kernel: Array, plan: Convolution, style: Style, by: _Form, run: int) -> Array:
    on_taps, (runs, rest) = _on_taps(x, plan, style, by), divmod(plan.taps, run)

    def term(first: Array | int, count: int) -> Array:
        return on_taps(first, count, lax.dynamic_slice_in_dim(kernel, first, count))

    head = term(0, run + rest)
    result: Array = lax.fori_loop(1, runs, lambda n, total: total + term(n * run + rest, run), head)
    return result


def input_gradient(
    g: Array, kernel: Array, plan: Convolution, style: Style, by: _Form, run: int
) -> Array:
    return input_gradient_by(partial(forward, by=by, run=run), g, kernel, plan, style)


def kernel_gradient(
    x: Array, g: Array, plan: Convolution, style: Style, by: _Form, run: int
) -> Array:
    on_taps, (runs, rest) = _on_taps(x, plan, style, by), divmod(plan.taps, run)
    firsts = jnp.arange(1, runs, dtype=np.int32) * run + rest
    tail = lax.map(lambda first: on_taps(first, run, g), firsts)
    return jnp.concatenate([on_taps(0, run + rest, g), lax.collapse(tail, 0, 2)])


def _on_taps(x: Array, plan: Convolution, style: Style, by: _Form) -> _Form:
    """`by` for `count` taps from `first` on."""
    frame, (axis,) = framed(x, plan.axes, 0, style), plan.axes

    def run(first: Array | int, count: int, other: Array) -> Array:
        length = replace(axis, window=count).reach
        some = placed_axis(
            axis.position, length, count, axis.stride, axis.dilation, 0, axis.outputs
        )
        read = lax.dynamic_slice_in_dim(frame, first * axis.dilation, length, 1)
        return by(read, other, replace(plan, axes=(some,)), style)

    return run
