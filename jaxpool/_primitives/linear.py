"""Derivative rules for operations that are linear in each operand taken alone."""

import functools
from collections.abc import Callable
from typing import Any

from jax import Array, lax

from jaxpool._jax import autodiff, meshes
from jaxpool._jax.primitive import PlannedPrimitive
from jaxpool._primitives.broadcast import fit_cotangent


def define_transposes(
    operation: PlannedPrimitive,
    *rules: Callable[..., Array] | None,
    by_last: Callable[..., Array] | None = None,
) -> None:
    """One rule per operand, or None for integer operands, the last of which may be left out.

    A rule takes the cotangent, then the other operands, then the parameters. If the last operand
    is a float that has none, `by_last(tangent, *operands, **parameters)` is the derivative by it.
    """

    def transpose(cotangent: Any, *arrays: Any, **params: Any) -> list[Any]:
        cotangents: list[Any] = [None] * len(arrays)
        index = next(i for i, array in enumerate(arrays) if autodiff.is_undefined_primal(array))
        rule = rules[index]
        if rule is not None and not isinstance(cotangent, autodiff.Zero):
            result = rule(cotangent, *arrays[:index], *arrays[index + 1 :], **params)
            cotangents[index] = fit_cotangent(result, arrays[index].aval, params["lowering"])
        return cotangents

    def jvp(arrays: Any, tangents: Any, **params: Any) -> tuple[Array, Any]:
        terms = [
            operation(*arrays[:n], tangent, *arrays[n + 1 :], **params)
            for n, (rule, tangent) in enumerate(zip(rules, tangents))
            if rule and not isinstance(tangent, autodiff.Zero)
        ]
        if by_last and not isinstance(tangents[-1], autodiff.Zero):
            terms.append(by_last(tangents[-1], *arrays, **params))
        result = operation(*arrays, **params)
        if not terms:
            return result, autodiff.Zero(meshes.type_of(result).to_tangent_aval())
        return result, functools.reduce(lax.add, terms)

    operation.define_jvp(jvp)
    autodiff.primitive_transposes[operation.primitive] = transpose
