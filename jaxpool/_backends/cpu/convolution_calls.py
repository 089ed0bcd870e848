"""The three forms of a convolution by the C++ kernels.

Some algorithms take channels-first planes as they are. For the others whole arrays are transposed,
which the three forms share.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._backends.convolution import ConvProblem
from jaxpool._backends.cpu import library
from jaxpool._backends.xla.convolution import conv_general
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution
from jaxpool._plan.roles import ROLES, shapes_by_role
from jaxpool._plan.sizes import Shape, with_sizes
from jaxpool._plan.stages import reversed_axis


def convolve(p: ConvProblem, a: Array, b: Array, *, algorithm: str, planes: bool = False) -> Array:
    """With `planes` the algorithm takes channels-first data as it is."""
    planes &= p.layout.is_channels_first
    return _in_layout(p, a, b, partial(_call, p.kind, algorithm=algorithm, planes=planes), planes)


def within_segments(p: ConvProblem, a: Array, b: Array, ids: Array, *, algorithm: str) -> Array:
    (axis,) = p.given.axes
    ids = jnp.broadcast_to(ids, with_sizes(a.shape, {p.given.channel_position: 1}))
    rows = jnp.moveaxis(ids, axis.position, -1).reshape(-1, axis.size).astype(np.int32)
    return _in_layout(p, a, b, partial(_call, p.kind, algorithm=algorithm, ids=[rows]), False)


def backwards(p: ConvProblem, a: Array, b: Array) -> Array:
    """A convolution at stride 1 is the input gradient of one whose inputs are its outputs.

    That suits few outputs, since kernels fill their vectors with the channels on one side only.
    """

    def run(x: Array, b: Array, plan: Convolution) -> Array:
        mirrored = replace(plan, axes=tuple(map(reversed_axis, plan.axes)))
        if p.kind is Kind.CONV:
            return _call(Kind.INPUT_GRADIENT, x, flipped(b), mirrored, algorithm="scattering")
        return flipped(_call(p.kind, b, x, mirrored, algorithm="direct"))

    def flipped(kernel: Array) -> Array:
        return lax.rev(conv_general.swap_channels(kernel, p.plan.groups), range(len(p.plan.axes)))

    return _in_layout(p, a, b, run, planes=False)


def _in_layout(
    p: ConvProblem, a: Array, b: Array, form: Callable[..., Array], planes: bool
) -> Array:
    first = p.layout.is_channels_first
    *operand_roles, role = ROLES[p.kind]

    def transposed(a: Array, b: Array, plan: Convolution) -> Array:
        a, b = (
            x if r == "kernel" else swapped(x, 2).reshape(p.layout.shapes[r])
            for x, r in zip((a, b), operand_roles)
        )
        result = form(a, b, plan)
        return result if role == "kernel" else swapped(result, -1)

    method = transposed if first and not planes else form
    return p.layout.apply(method, widened(a), widened(b), channels_first=first).astype(a.dtype)


def _call(
    kind: Kind,
    a: Array,
    b: Array,
    plan: Convolution,
    *,
    algorithm: str,
    planes: bool = False,
    ids: Sequence[Array] = (),
) -> Array:
    if planes:
        axes = tuple(replace(axis, position=axis.position + 1) for axis in plan.axes)
        plan = replace(plan, axes=axes, channel_position=-len(axes) - 1)
    shapes = shapes_by_role(kind, a.shape, b.shape, plan)
    result: Array = library.call(
        "convolve",
        jax.ShapeDtypeStruct(shapes[ROLES[kind][2]], a.dtype),
        a,
        b,
        *ids,
        **attributes(kind, plan, a.shape[0], shapes["kernel"], algorithm) | {"planes": planes},
    )
    return result


def attributes(
    kind: Kind, plan: Convolution, batch: int, kernel: Shape, algorithm: str
) -> dict[str, Any]:
    return dict(
        kind=kind.value,
        algorithm=algorithm,
        axes=library.geometry(plan.axes),
        batch=batch,
        groups=plan.groups,
        inputs=kernel[-2],
        outputs=kernel[-1] // plan.groups,
        planes=False,
    )


def swapped(x: Array, cut: int) -> Array:
    """The first axis, then the axes from `cut` on as one, then those before it as one."""
    x = x.reshape(x.shape[0], math.prod(x.shape[1:cut]), -1)
    if 1 in x.shape[1:]:
        return x.swapaxes(1, 2)
    shape = jax.ShapeDtypeStruct((x.shape[0], x.shape[2], x.shape[1]), x.dtype)
    result: Array = library.call("transpose", shape, x, shape=x.shape)
    return result
