"""A primitive that keeps some equations together until they are lowered.

It lasts only while it is copied from program to program. Any transformation gets its equations.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import mlir, partial_eval

from jaxpool._jax import jaxprs, meshes
from jaxpool._jax.primitive import split_of, target_of

_Primitive: Any = core.Primitive


class Region(_Primitive):  # type: ignore[misc]
    """`lowered(jaxpr, target, split)` gives the function that takes its place, or None."""

    multiple_results = True

    def __init__(self, lowered: Callable[..., Callable[..., Any] | None]) -> None:
        super().__init__(jaxprs.REGION)
        self._lowered = lowered
        self.def_abstract_eval(lambda *_, jaxpr: jaxpr.out_avals)
        mlir.register_lowering(self, self._lower)
        meshes.allow_in_shard_map(self)
        partial_eval.dce_rules[self] = _without_unused

    def bind(self, *arrays: Any, **params: Any) -> Any:
        owner: Any = core if hasattr(core, "find_top_trace") else jax.core
        if type(owner.find_top_trace(())).__name__ == "DynamicJaxprTrace":
            return super().bind(*arrays, **params)
        return core.jaxpr_as_fun(params["jaxpr"])(*arrays)

    def _lower(self, context: Any, *values: Any, jaxpr: Any) -> Any:
        avals = [x.aval for step in jaxprs.equations(jaxpr) for x in (*step.invars, *step.outvars)]
        run = self._lowered(jaxpr, target_of(context), split_of(context, avals))
        if run is None:
            return mlir.lower_fun(core.jaxpr_as_fun(jaxpr))(context, *values)
        # A kernel's result does not say that it varies.
        blocks = context.replace(avals_in=tuple(map(meshes.unvarying, context.avals_in)))
        return mlir.lower_fun(run)(blocks, *values)


def _without_unused(*arguments: Any) -> tuple[list[bool], Any]:
    """XLA cannot drop the work for an unused result once that is part of a larger call or chain."""
    *liveness, equation = arguments  # how many come first depends on JAX's version
    rule: Callable[..., Any] = partial_eval.dce_jaxpr_closed_call_rule
    as_a_call = equation.replace(params={"call_jaxpr": equation.params["jaxpr"]})
    needed, left = rule(*liveness, as_a_call)
    return needed, left and left.replace(params={"jaxpr": left.params["call_jaxpr"]})
