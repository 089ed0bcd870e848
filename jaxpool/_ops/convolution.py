"""Convolution of any supported types, with a bias, for every front end."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._arrays.dtypes import common_type, is_float8, widened
from jaxpool._fusion import fused
from jaxpool._jax.jit import compiled
from jaxpool._plan.edges import Edges
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import is_static, with_sizes
from jaxpool._primitives.broadcast import add_broadcast
from jaxpool._primitives.convolution import conv, input_gradient
from jaxpool._primitives.indexing import copy_edges


@compiled("plan", "lowering", "transposed", "dtype", "edges")
def convolve(
    x: Array,
    kernel: Array,
    bias: Array | None,
    plan: Convolution,
    lowering: str,
    transposed: bool = False,
    dtype: Any = None,
    edges: Edges | None = None,
    segments: Array | None = None,
) -> Array:
    """The convolution `plan` of `x` in its `edges` or, if `transposed`, its adjoint, plus a bias.

    The result has type `dtype`. By default that is the operands' common type, and int32 for
    narrower integers. `segments` has the axes of `x`, and one channel.
    """
    common = common_type(x, kernel)
    if not jnp.issubdtype(common, jnp.inexact):
        common = common if common.itemsize >= 4 else jnp.dtype(jnp.int32)
    working = common if dtype is None else common_type(common, dtype)
    if dtype is None:
        floating_bias = bias is not None and jnp.issubdtype(bias.dtype, jnp.inexact)
        dtype = common_type(working, bias) if floating_bias else working
    if is_float8(working):
        working = jnp.dtype(jnp.float32)
    if jnp.issubdtype(working, jnp.integer):
        # An operand that does not fit the working type wraps around into all of it.
        types = (a.dtype if np.can_cast(a.dtype, working) else working for a in (x, kernel))
        plan = replace(plan, integer_types=tuple(dtype.name for dtype in types))
    biased = common_type(working, dtype)
    if plan.precision is None:
        # The setting may have ended by the time the primitive is lowered.
        plan = replace(plan, precision=jax.default_matmul_precision.value)
    plan = replace(plan, causal=plan.causal or _is_one_sided(plan, edges))

    def compute(x: Array, kernel: Array, bias: Array | None, *ids: Array) -> Array:
        y: Array = x.astype(working)
        if edges and not transposed:
            y = copy_edges(y, plan=edges, lowering=lowering)
        operation = input_gradient if transposed else conv
        y = operation(y, kernel.astype(working), *ids, plan=plan, lowering=lowering)
        if edges and transposed:
            y = copy_edges(y, plan=replace(edges, transposed=True), lowering=lowering)
        if bias is not None:
            shape = with_sizes((1,) * y.ndim, {plan.channel_position: bias.shape[0]})
            y = add_broadcast(y.astype(biased), bias.astype(biased).reshape(shape), lowering)
        return y.astype(dtype)

    operands: Any = x, kernel, bias, *(() if segments is None else (segments,))
    return compute(*operands) if bias is None else fused(compute, *operands)


@compiled("plan", "channels", "lowering", "dtype", "edges")
def on_every_channel(
    x: Array,
    kernel: Array,
    bias: Array | None,
    plan: Convolution,
    channels: int | None,
    lowering: str,
    dtype: Any = None,
    edges: Edges | None = None,
    segments: Array | None = None,
) -> Array:
    """`convolve` with a kernel that has only the windowed axes, in the order of `plan.axes`.

    `channels` is the position of that axis, if any. The plan's other positions are not read.
    """
    count = x.shape[channels] if channels else 1
    plan = replace(plan, kernel_positions=tuple(range(-kernel.ndim - 2, 0)))
    kernel = kernel.reshape(*kernel.shape, 1, 1)
    if channels and is_static(count) and count:
        # The kernel's gradient is a sum over the channels, which should round only once.
        zeros = jnp.zeros((*kernel.shape[:-1], count), widened(kernel).dtype)
        each = add_broadcast(zeros, widened(kernel), lowering).astype(kernel.dtype)
        plan = replace(plan, channel_position=channels, groups=count)
        return convolve(x, each, bias, plan, lowering, plan.transposed, dtype, edges, segments)
    axes = tuple(replace(axis, position=axis.position - 1) for axis in plan.axes)
    if edges:
        edges = Edges(tuple(replace(frame, position=frame.position - 1) for frame in edges.frames))
    x, ids = jax.tree.map(lambda a: a.reshape(*a.shape, 1), (x, segments))
    plan = replace(plan, axes=axes, channel_position=-1)
    y = convolve(x, kernel, bias, plan, lowering, plan.transposed, dtype, edges, ids)
    return y.reshape(y.shape[:-1])


def _is_one_sided(plan: Convolution, edges: Edges | None) -> bool:
    sides = [(axis.before, axis.overrun) for axis in plan.axes if axis.is_static]
    frames = edges.frames if edges else ()
    sides += [(-f.start, f.start + f.count - f.size) for f in frames if f.is_static]
    return any((before > 0) != (after > 0) for before, after in sides)
