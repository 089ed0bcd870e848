"""Reading JAX's traced programs."""

from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun

REGION = "jaxpool_region"


def opened(jaxpr: Any) -> Any:
    return getattr(jaxpr, "jaxpr", jaxpr)


def evaluate(closed: Any, *arrays: Any) -> list[Any]:
    return list(jaxpr_as_fun(closed)(*arrays))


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


def is_plain_jit(equation: Any) -> bool:
    """Whether it is a `jit` that means the same as its body."""
    if equation.primitive.name not in ("jit", "pjit"):
        return False
    params = equation.params
    shardings = {type(s).__name__ for s in (*params["in_shardings"], *params["out_shardings"])}
    asks = any((*params["in_layouts"], *params["out_layouts"], params["compiler_options_kvs"]))
    return shardings <= {"UnspecifiedValue"} and not asks


def is_exp_neg_sq(equation: Any) -> bool:
    """Whether it is JAX's own exp(-x * x), of `erfc`'s derivative. Its body works on bits."""
    if equation.primitive.name != "custom_jvp_call":
        return False
    source = getattr(opened(equation.params["call_jaxpr"]).debug_info, "func_src_info", None)
    return str(source).startswith(f"exp_neg_sq at {jax.__path__[0]}")


def inner_jaxprs(equation: Any) -> Iterator[Any]:
    for value in (high_level_primitive(equation) or equation).params.values():
        if isinstance(value, jax.stages.Traced):
            value = value.jaxpr
        yield from filter(is_jaxpr, value if isinstance(value, tuple) else (value,))


def scopes(equation: Any) -> list[str]:
    entries = equation.source_info.name_stack.stack
    return [entry.name for entry in entries if type(entry).__name__ == "Scope"]


def equations(jaxpr: Any) -> Iterator[Any]:
    """At any depth, in program order."""
    for equation in opened(jaxpr).eqns:
        yield equation
        for inner in inner_jaxprs(equation):
            yield from equations(inner)


def holds_a_region(equation: Any) -> bool:
    steps = (step for body in inner_jaxprs(equation) for step in equations(body))
    return any(step.primitive.name == REGION for step in steps)


def scan_length(equation: Any) -> Any:
    """1 for anything but a `scan`."""
    is_a_scan = name_of(equation) in ("scan", "Scan3")
    return (high_level_primitive(equation) or equation).params["length"] if is_a_scan else 1


def may_have_effects(equation: Any) -> bool:
    # With `jax_scan3`, a loop on JAX 0.10 writes to its operands without declaring it.
    writable = (not isinstance(atom.aval, jax.core.ShapedArray) for atom in equation.invars)
    return bool(equation.effects) or any(writable)
