"""Convolution and its two gradients, which transpose into each other.

Each takes segment ids as an optional third operand, which has the axes of the data.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxpool._jax import meshes
from jaxpool._jax.primitive import PlannedPrimitive, Result, stacked
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution
from jaxpool._plan.roles import ROLES, shapes_by_role
from jaxpool._primitives.definition import define
from jaxpool._primitives.linear import define_transposes


def _infer(form: Kind, a: Any, b: Any, *rest: Any) -> list[Result]:
    plan = rest[-1]
    data = [aval for aval, role in zip((a, b), ROLES[form]) if role != "kernel"]
    meshes.refuse_explicit_split(data, [axis.position for axis in plan.axes])
    shape = shapes_by_role(form, a.shape, b.shape, plan)[ROLES[form][2]]
    a_spec, b_spec = meshes.spec_of(a), meshes.spec_of(b)
    channels, (i, o) = plan.channel_position, plan.kernel_positions[-2:]
    if form is Kind.KERNEL_GRADIENT:
        spec, position, wishes = [None] * len(shape), o, [b_spec[channels]]
    else:
        from_kernel = b_spec[o if form is Kind.CONV or plan.groups > 1 else i]
        spec, position, wishes = list(a_spec), channels, [from_kernel, a_spec[channels]]
    spec[: plan.mapped] = [m or n for m, n in zip(a_spec[: plan.mapped], b_spec)]
    possible = (w for w in wishes if w and shape[position] % meshes.shard_count([a, b], w) == 0)
    spec[position] = next(possible, None)
    return [Result(shape, a.dtype, meshes.first_use_only(spec))]


def _batch(
    form: Kind, arrays: Sequence[Array], dims: Sequence[int | None], plan: Convolution
) -> tuple[list[Array], Convolution, int]:
    if ROLES[form][1] == "kernel" and dims[0] is not None and dims[1] is None:
        data, *ids = (jnp.moveaxis(a, 0, plan.mapped) for a in stacked(arrays[::2], dims[::2]))
        return [data, arrays[1], *ids], plan, plan.mapped
    if dims[0] is dims[1] is None:  # the result's shape follows from the first two
        size = arrays[2].shape[dims[2] or 0]
        arrays, dims = (
            [jnp.broadcast_to(arrays[0], (size, *arrays[0].shape)), *arrays[1:]],
            [0, *dims[1:]],
        )
    return stacked(arrays, dims), replace(plan, mapped=plan.mapped + 1), 0


def _define(form: Kind) -> PlannedPrimitive:
    operation = define(form, partial(_infer, form))
    operation.define_batching(partial(_batch, form))
    operation.save_as_stock("conv_general_dilated")
    return operation


def _transpose(form: PlannedPrimitive, order: int) -> Callable[..., Array]:
    """The cotangent comes first if `order` is 1, and last if it is -1. It may fill its type."""

    def rule(cotangent: Array, other: Array, *ids: Array, plan: Convolution, lowering: str) -> Any:
        plan = replace(plan, integer_types=(other.dtype.name,) * len(plan.integer_types))
        return form(*(cotangent, other)[::order], *ids, plan=plan, lowering=lowering)

    return rule


conv, input_gradient, kernel_gradient = map(_define, ROLES)
define_transposes(conv, _transpose(input_gradient, 1), _transpose(kernel_gradient, -1), None)
define_transposes(input_gradient, _transpose(conv, 1), _transpose(kernel_gradient, 1), None)
define_transposes(kernel_gradient, _transpose(input_gradient, -1), _transpose(conv, -1), None)
