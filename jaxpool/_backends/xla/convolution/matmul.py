"""Convolution whose windows do not overlap, such as a pointwise one: a matrix product.

Batch and windowed axes are not merged, which would gather a sharded one.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._backends.convolution import FORMS, GROUPED, STRIDED, ConvProblem, Forms
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import DISJOINT, FLOATS, ONE_DEVICE, STATIC, Method, Need
from jaxpool._backends.xla.convolution.tuning import CUDNN_LAGS, DENSE_FLOATS
from jaxpool._backends.xla.disjoint import joined, separated
from jaxpool._backends.xla.fusion import stored
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution


def forward(x: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    windows = separated(x, plan.axes, 0, flags)
    rank = len(plan.axes)
    return _contract(windows, kernel, [*range(2, 2 * rank + 2, 2), -1], range(rank + 1), plan)


def input_gradient(g: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    rank = len(plan.axes)
    windows = _contract(g, stored(jnp.moveaxis(kernel, -1, 0), flags), [-1], [0], plan)
    interleaved = jnp.moveaxis(windows, range(rank + 1, 2 * rank + 1), range(2, 2 * rank + 2, 2))
    return joined(interleaved, plan.axes, flags)


def kernel_gradient(x: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    rank = len(plan.axes)
    windows = separated(x, plan.axes, 0, flags)
    swapped = _contract(g, windows, range(rank + 1), [0, *range(1, 2 * rank, 2)], plan)
    return jnp.moveaxis(swapped, 0, -1)


def per_group(p: ConvProblem, *arrays: Array) -> Array:
    def form(a: Array, b: Array, plan: Convolution, flags: Flags) -> Array:
        a, b = (x.reshape(*x.shape[:-1], plan.groups, -1) for x in (a, b))
        one = partial(
            _ALL.of(p), plan=replace(plan, groups=1), flags=replace(flags, barriers=False)
        )
        result: Array = jax.vmap(one, -2, -2)(a, b)
        return result.reshape(*result.shape[:-2], -1)

    return p.apply(form, *arrays)


def _on_planes(p: ConvProblem, *arrays: Array) -> Array:
    def form(a: Array, b: Array, plan: Convolution) -> Array:
        planes, shape = lax.collapse(a, 2), p.layout.shapes["kernel"]
        if p.kind is Kind.KERNEL_GRADIENT:
            each = jnp.einsum(
                "nip,nop->nio",
                planes,
                lax.collapse(b, 2),
                precision=plan.precision,
                preferred_element_type=widened(a).dtype,
            )
            return each.sum(0).astype(a.dtype).reshape(shape)
        weights = b.reshape(shape[-2:])
        weights = weights if p.kind is Kind.INPUT_GRADIENT else weights.T
        weights = jnp.broadcast_to(weights, (len(a), *weights.shape))
        y = jnp.matmul(weights, planes, precision=plan.precision)
        return y.reshape(len(a), -1, *a.shape[2:])

    return p.layout.apply(form, *arrays, channels_first=True)


def _is_pointwise_on_planes(p: ConvProblem) -> bool:
    """With more weights than pixels, their copies for each image would outweigh it."""
    pointwise = all(a.window == a.stride == 1 and not a.before and not a.after for a in p.plan.axes)
    large = math.prod(a.size for a in p.plan.axes) >= 4 * min(p.inputs, p.outputs)
    return pointwise and large and p.layout.is_channels_first and not p.target.after_convolution


def _contract(
    a: Array, b: Array, a_axes: Sequence[int], b_axes: Sequence[int], plan: Convolution
) -> Array:
    return jnp.tensordot(a, b, (tuple(a_axes), tuple(b_axes)), precision=plan.precision)


_ALL, _WHY = Forms(forward, input_gradient, kernel_gradient), "the windows do not overlap"
METHOD = Method("matrix product", _WHY, _ALL, FORMS, *DENSE_FLOATS, CUDNN_LAGS, DISJOINT)
_NEEDS = (STATIC, GROUPED, FLOATS, ONE_DEVICE, DISJOINT, STRIDED)
PER_GROUP = Method("a matrix product per group", _WHY, per_group, FORMS, *_NEEDS)
ON_PLANES = Method(
    "a matrix product per image",
    "cuDNN would transpose the images",
    _on_planes,
    FORMS,
    *DENSE_FLOATS,
    ONE_DEVICE,
    Need(_is_pointwise_on_planes, "it is for pointwise convolution of channels-first arguments"),
)
