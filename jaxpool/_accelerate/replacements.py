"""Our operations with the meaning of lax's: its empty windows, integer types and kernel layouts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._arrays.reductions import identity
from jaxpool._jax.jit import compiled
from jaxpool._ops import resizing
from jaxpool._ops.convolution import convolve
from jaxpool._ops.pooling import where_windows_meet_data
from jaxpool._plan.plans import Convolution, Pool
from jaxpool._plan.resizing import Resize
from jaxpool._plan.sizes import with_sizes
from jaxpool._primitives import pooling as primitives
from jaxpool._primitives.convolution import kernel_gradient

# Jitted, so that constants stay inside: the bodies of loops may have none of their own.


@compiled("plan", "lowering")
def window_sum(x: Array, plan: Pool, lowering: str) -> Array:
    sums: Array = primitives.window_sum(widened(x), plan=plan, lowering=lowering)
    return sums.astype(x.dtype)


@compiled("plan", "lowering")
def window_spread(g: Array, plan: Pool, lowering: str) -> Array:
    sums: Array = primitives.window_spread(widened(g), plan=plan, lowering=lowering)
    return sums.astype(g.dtype)


@compiled("plan", "lowering")
def window_extreme(x: Array, start: Array | None = None, *, plan: Pool, lowering: str) -> Array:
    """`start` joins every window, and loses ties."""
    numbers = x.astype(np.uint8) if x.dtype == bool else x
    values = primitives.window_extreme(numbers, plan=plan, lowering=lowering)
    empty = identity(plan.reduction, numbers.dtype)
    result = where_windows_meet_data(values, empty, plan).astype(x.dtype)
    if start is None:
        return result
    beats = start > result if plan.reduction == "max" else start < result
    return jnp.where(beats | (start != start), start, result)


@compiled("plan", "lowering")
def select_and_gather(tangent: Array, x: Array, plan: Pool, lowering: str) -> Array:
    _, trail = primitives.find_winners(lax.stop_gradient(x), plan, lowering)
    return where_windows_meet_data(primitives.follow_winners(tangent, trail, lowering), 0, plan)


@compiled("plan", "lowering")
def select_and_scatter(g: Array, x: Array, plan: Pool, lowering: str) -> Array:
    _, trail = primitives.find_winners(lax.stop_gradient(x), plan, lowering)
    sums = where_windows_meet_data(widened(g) if len(trail) > 1 else g, 0, plan)
    for stage, winners in reversed(trail):
        sums = primitives.scatter_winners(sums, winners, plan=stage, lowering=lowering)
    return sums.astype(g.dtype)


@compiled("plan", "lowering", "order", "dtype")
def conv(
    x: Array, kernel: Array, plan: Convolution, lowering: str, order: tuple[int, ...], dtype: Any
) -> Array:
    """`order` takes the result from the layout of `x` to the one asked for."""
    return jnp.transpose(convolve(x, kernel, None, plan, lowering, False, dtype), order)


@compiled("plan", "lowering", "flip", "order", "dtype")
def conv_adjoint(
    g: Array,
    kernel: Array,
    plan: Convolution,
    lowering: str,
    flip: bool,
    order: tuple[int, ...],
    dtype: Any,
) -> Array:
    """`kernel` has all of its I axis and one group of its O axis."""
    *_, i, o = plan.kernel_positions
    kernel = move_groups(flipped(kernel, plan) if flip else kernel, plan.groups, i, o)
    return jnp.transpose(convolve(g, kernel, None, plan, lowering, True, dtype), order)


@compiled("plan", "lowering", "flip", "order", "dtype")
def conv_kernel_gradient(
    x: Array,
    g: Array,
    plan: Convolution,
    lowering: str,
    flip: bool,
    order: tuple[int, ...],
    dtype: Any,
) -> Array:
    """`order` takes `g` to the layout of `x`. With `flip` the result is `conv_adjoint`'s kernel."""
    with jax.numpy_dtype_promotion("standard"):
        working = jnp.promote_types(x.dtype, dtype)
    operands = (x.astype(working), g.astype(working).transpose(order))
    kernel: Array = kernel_gradient(*operands, plan=plan, lowering=lowering)
    if flip:
        *_, i, o = plan.kernel_positions
        kernel = move_groups(flipped(kernel, plan), plan.groups, o, i)
    return kernel.astype(dtype)


@compiled("plan", "lowering", "order")
def resize(x: Array, plan: Resize, lowering: str, order: tuple[int, ...]) -> Array:
    return resizing.resize(x, plan, lowering).transpose(order)


def split_off(x: Array, count: int, position: int) -> Array:
    """The `count` blocks of the axis at a negative `position`, along a new first axis."""
    at = position + x.ndim
    blocks = x.reshape(*x.shape[:at], count, x.shape[at] // count, *x.shape[at + 1 :])
    return jnp.moveaxis(blocks, at, 0)


def merge_into(x: Array, position: int) -> Array:
    """The inverse of `split_off`."""
    shape = with_sizes(x.shape[1:], {position: x.shape[0] * x.shape[position]})
    return jnp.moveaxis(x, 0, position - 1).reshape(shape)


def move_groups(kernel: Array, groups: int, source: int, target: int) -> Array:
    return kernel if groups == 1 else merge_into(split_off(kernel, groups, source), target)


def flipped(kernel: Array, plan: Convolution) -> Array:
    return lax.rev(kernel, [position + kernel.ndim for position in plan.kernel_positions[:-2]])
