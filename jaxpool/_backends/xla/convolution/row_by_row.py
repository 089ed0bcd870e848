"""A large kernel one row at a time, in a loop, so that the program holds only one row's terms."""

from collections.abc import Callable
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._backends.convolution import FORMS, ConvProblem, Forms
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import ONE_DEVICE, Method, Need
from jaxpool._backends.xla.convolution import shifted_products, tap_runs
from jaxpool._backends.xla.convolution.conv_general import input_gradient_by
from jaxpool._backends.xla.convolution.shifted_products import forward as products
from jaxpool._backends.xla.convolution.shifted_products import kernel_gradient_in_runs as sums
from jaxpool._backends.xla.convolution.tuning import MOST_TERMS, NEAR_STRIDES
from jaxpool._backends.xla.padding import framed
from jaxpool._plan.axis import identity_axis, is_mostly_padding, output_shape, placed_axis
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution


def forward(x: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    read, row_plan = _rows(x, plan, flags)

    def add_row(row: Array, total: Array) -> Array:
        return total + products(
            read(row), lax.dynamic_slice_in_dim(kernel, row, 1), row_plan, flags
        )

    zeros = jnp.zeros((*output_shape(x.shape, plan.axes)[:-1], kernel.shape[-1]), x.dtype)
    result: Array = lax.fori_loop(0, plan.axes[0].window, add_row, zeros)
    return result


def kernel_gradient(x: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    read, row_plan = _rows(x, plan, flags)
    rows = jnp.arange(plan.axes[0].window, dtype=np.int32)
    result: Array = lax.map(lambda row: sums(read(row), g, row_plan, flags)[0], rows)
    return result


def _rows(x: Array, plan: Convolution, flags: Flags) -> tuple[Callable[..., Array], Convolution]:
    """A function that gives what one row of the kernel reads, and the plan for such a row."""
    if is_mostly_padding(plan.axes):
        return _gathered_rows(x, plan)
    frame = framed(x, plan.axes, 0, flags)
    first, *others = plan.axes
    length = first.reach - first.span + 1
    axes = [placed_axis(first.position, length, 1, first.stride, 1, 0, first.outputs)]
    axes += [replace(a, size=frame.shape[a.position], before=0, after=0) for a in others]

    def read(row: Array) -> Array:
        return lax.dynamic_slice_in_dim(frame, row * first.dilation, length, 1)

    return read, replace(plan, axes=tuple(axes))


def _gathered_rows(x: Array, plan: Convolution) -> tuple[Callable[..., Array], Convolution]:
    """`_rows` without a padded copy."""
    first, *others = plan.axes
    starts = jnp.arange(first.outputs, dtype=np.int32) * first.stride - first.before

    def read(row: Array) -> Array:
        places = starts + row * first.dilation
        places = jnp.where(places < 0, first.size, places)
        return jnp.take(x, places, axis=1, mode="fill", fill_value=0)

    return read, replace(plan, axes=(identity_axis(first.position, first.outputs), *others))


def _run(p: ConvProblem, *arrays: Array) -> Array:
    forms = (
        tap_runs.ALL
        if len(p.plan.axes) == 1
        else Forms(forward, input_gradient_by(forward), kernel_gradient)
    )
    return forms(p, *arrays)


def _suits_rows(p: ConvProblem) -> bool:
    return p.is_depthwise or (
        p.kind is Kind.KERNEL_GRADIENT and shifted_products.has_few_products(p)
    )


def _has_short_rows(p: ConvProblem) -> bool:
    """A long series is cut into rows."""
    if len(p.plan.axes) == 1:
        xla_lags = p.plan.groups > 1 or p.kind is not Kind.KERNEL_GRADIENT
        return xla_lags and p.plan.taps > MOST_TERMS and not is_mostly_padding(p.plan.axes)
    return bool(p.plan.taps <= MOST_TERMS * p.plan.axes[0].window)


METHOD = Method(
    "shifted products, row by row",
    "a large depthwise kernel",
    _run,
    FORMS,
    *shifted_products.GROUPED_FLOATS,
    Need(_suits_rows, "it is not depthwise"),
    ONE_DEVICE,
    Need(_has_short_rows, "the kernel has no short rows"),
    NEAR_STRIDES,
    cost=lambda: 1 / 9,
)
