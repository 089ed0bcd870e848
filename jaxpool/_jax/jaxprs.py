"""Reading traced programs."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

_SCANS = ("scan", "Scan3")


class Step(NamedTuple):
    """An equation, the names of the scopes around it, and the equations that it lies in."""

    equation: Any
    scope: tuple[str, ...]
    parents: tuple[Any, ...]
    producers: dict[Any, Any]

    @property
    def per_device(self) -> bool:
        return any(parent.primitive.name == "shard_map" for parent in self.parents)

    @property
    def times(self) -> Any:
        """The product of the lengths of the scans around it."""
        scans = (high_level_primitive(p) or p for p in self.parents if name_of(p) in _SCANS)
        return math.prod(scan.params["length"] for scan in scans)


def opened(jaxpr: Any) -> Any:
    return getattr(jaxpr, "jaxpr", jaxpr)


def is_jaxpr(value: Any) -> bool:
    return isinstance(value, (Jaxpr, ClosedJaxpr))


def is_literal(atom: Any) -> bool:
    return isinstance(atom, Literal)


def is_reference(value: Any) -> bool:
    """Whether it is a mutable array, which older versions of JAX lack."""
    return isinstance(value, getattr(jax, "Ref", ()))


def high_level_primitive(equation: Any) -> Any:
    """What JAX's upgrade flags make of loops, checkpoints and custom derivatives, or None."""
    return equation.params.get("_prim")


def name_of(equation: Any) -> str:
    high = high_level_primitive(equation)
    return str(equation.primitive.name if high is None else type(high).__name__)


def inner_jaxprs(equation: Any) -> Iterator[Any]:
    for value in (high_level_primitive(equation) or equation).params.values():
        if isinstance(value, jax.stages.Traced):
            value = value.jaxpr
        yield from filter(is_jaxpr, value if isinstance(value, tuple) else (value,))


def scopes(equation: Any) -> list[str]:
    entries = equation.source_info.name_stack.stack
    return [entry.name for entry in entries if type(entry).__name__ == "Scope"]


def producers_in(jaxpr: Any) -> dict[Any, Any]:
    """For each variable, the equation that computes it."""
    return {variable: eqn for eqn in opened(jaxpr).eqns for variable in eqn.outvars}


def steps(jaxpr: Any, scope: tuple[str, ...] = (), parents: tuple[Any, ...] = ()) -> Iterator[Step]:
    """Every equation, at any depth, in program order."""
    producers = producers_in(jaxpr)
    for equation in opened(jaxpr).eqns:
        names = (*scope, *scopes(equation))
        yield Step(equation, names, parents, producers)
        for inner in inner_jaxprs(equation):
            yield from steps(inner, names, (*parents, equation))
