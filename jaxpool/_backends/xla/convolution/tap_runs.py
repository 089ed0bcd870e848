"""A long kernel on one axis in runs of taps, in a loop, so that the program holds only one run."""

from collections.abc import Callable
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._backends.convolution import Forms
from jaxpool._backends.flags import Flags
from jaxpool._backends.xla.convolution import shifted_products
from jaxpool._backends.xla.convolution.conv_general import input_gradient_by
from jaxpool._backends.xla.padding import framed
from jaxpool._plan.axis import placed_axis
from jaxpool._plan.plans import Convolution

_RUN = 32


def forward(x: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    on_taps = _on_taps(shifted_products.forward, x, plan, flags)
    runs, rest = divmod(plan.taps, _RUN)

    def term(first: Array | int, count: int = _RUN) -> Array:
        return on_taps(first, count, lax.dynamic_slice_in_dim(kernel, first, count))

    head = term(0, _RUN + rest)
    result: Array = lax.fori_loop(1, runs, lambda n, total: total + term(n * _RUN + rest), head)
    return result


def kernel_gradient(x: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    on_taps = _on_taps(shifted_products.kernel_gradient_in_runs, x, plan, flags)
    runs, rest = divmod(plan.taps, _RUN)
    firsts = jnp.arange(1, runs, dtype=np.int32) * _RUN + rest
    tail = lax.map(lambda first: on_taps(first, _RUN, g), firsts)
    return jnp.concatenate([on_taps(0, _RUN + rest, g), lax.collapse(tail, 0, 2)])


def _on_taps(
    form: Callable[..., Array], x: Array, plan: Convolution, flags: Flags
) -> Callable[..., Array]:
    """`form` for `count` taps from `first` on."""
    frame, (a,) = framed(x, plan.axes, 0, flags), plan.axes

    def run(first: Array | int, count: int, other: Array) -> Array:
        length = replace(a, window=count).reach
        some = placed_axis(a.position, length, count, a.stride, a.dilation, 0, a.outputs)
        read = lax.dynamic_slice_in_dim(frame, first * a.dilation, length, 1)
        return form(read, other, replace(plan, axes=(some,)), flags)

    return run


ALL = Forms(forward, input_gradient_by(forward), kernel_gradient)
