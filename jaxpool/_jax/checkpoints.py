"""`jax.checkpoint`'s policies know primitives by identity, so they are shown the stock ones."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.ad_checkpoint import Offloadable, Recompute, checkpoint_name
from jax.interpreters import partial_eval

from jaxpool._jax.jaxprs import is_literal


def ask_policies_about(primitive: Any, stand_in: Callable[[Any], Any]) -> None:
    """An equation of `primitive` is saved or offloaded as its `stand_in` would be."""

    def split(
        policy: Callable[..., Any], unknown: Sequence[bool], present: Sequence[bool], equation: Any
    ) -> Any:
        """The forward and backward equations, the result's two flags, and the new residuals."""
        if not any(unknown):
            stock = stand_in(equation)
            verdict = policy(stock.primitive, *(x.aval for x in stock.invars), **stock.params)
            if isinstance(verdict, Offloadable):
                return _offloaded(equation, verdict, unknown, present)
            if verdict is not Recompute and verdict:
                return equation, None, [False], [False], []
        missing = [x for x, there in zip(equation.invars, present) if not (there or is_literal(x))]
        return None if any(unknown) else equation, equation, [any(unknown)], [True], missing

    partial_eval.partial_eval_jaxpr_custom_rules[primitive] = split


def _offloaded(equation: Any, verdict: Offloadable, unknown: Any, present: Any) -> Any:
    """JAX does the moving, for a `jit` that gives the equation's result a name."""

    def named(*arrays: Any) -> Any:
        return checkpoint_name(equation.primitive.bind(*arrays, **equation.params), "offloaded")

    def policy(primitive: Any, *_: Any, **__: Any) -> Any:
        return verdict if primitive.name == "name" else Recompute

    (call,) = jax.make_jaxpr(jax.jit(named))(*(x.aval for x in equation.invars)).eqns
    call = call.replace(invars=equation.invars, outvars=equation.outvars)
    rule = partial_eval.partial_eval_jaxpr_custom_rules[call.primitive]
    return rule(policy, unknown, present, call)
