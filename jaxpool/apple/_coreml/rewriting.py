"""A traced program, respelled in what stablehlo-coreml converts and Core ML runs well."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._jax import jaxprs
from jaxpool._jax.folding import with_constants_folded
from jaxpool._jax.primitive import NAMES, kind_of
from jaxpool._jax.rewriting import Replacement, Rewriter, Rule
from jaxpool._lowerings.choice import choose
from jaxpool._lowerings.pooling import finishing
from jaxpool._lowerings.situation import Situation
from jaxpool._lowerings.target import Target
from jaxpool._ops.pooling import as_inexact
from jaxpool._plan.finished_sum import FinishedSum
from jaxpool._plan.kinds import Kind
from jaxpool.apple._coreml import convolution, float32, pooling, ranks, selects, stock
from jaxpool.apple._coreml.patterns import l2_scope, producer

_TARGET = Target.of(["METAL"], exported=True)
_CALLS = ("jit", "pjit", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")
_POOLING: dict[Kind, Callable[..., Any]] = {
    Kind.WINDOW_SUM: pooling.pool,
    Kind.WINDOW_EXTREME: pooling.pool,
    Kind.WINDOW_WINNER: pooling.find_winners,
    Kind.WINDOW_SPREAD: pooling.spread,
    Kind.UNFOLD: pooling.unfold,
}


def for_coreml(program: Any) -> Any:
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        program = _rewritten(program, _INLINING, _STEPS, _INLINING, selects.FUSIONS)
        program = with_constants_folded(program)  # which shows what an average divides by
        program = _rewritten(program, _PRIMITIVES, _INLINING, stock.REPAIRS)
        program = _rewritten(program, ranks.LOWERING, stock.WIDENING, ranks.MERGING)
        return _rewritten(program, selects.UNBROADCASTING)


def _rewritten(program: Any, *passes: dict[str, Rule]) -> Any:
    for rules in passes:
        program = jax.make_jaxpr(partial(Rewriter(rules).run, program))(*program.in_avals)
    return program


def _inline(equation: Any, producers: dict[Any, Any]) -> Replacement:
    (body,) = jaxprs.inner_jaxprs(equation)

    def run(*arrays: Array) -> Any:
        with float32.scope_of(body):
            if not (scope := l2_scope(body)):
                return Rewriter(_INLINING).run(body, *arrays)
            with jax.named_scope(scope):
                return pooling.l2_norm(as_inexact(arrays[0]), scope.static["plan"])

    return Replacement(equation.invars, run)


def _in_steps(equation: Any, producers: dict[Any, Any]) -> Replacement | str:
    kind, plan = kind_of(equation), equation.params["plan"]
    if kind is Kind.MEAN:
        return Replacement(equation.invars, jnp.divide)
    if kind is None or not isinstance(plan, FinishedSum):
        return "it is one step already"
    plain = partial(equation.primitive.bind, plan=plan.plain, lowering=equation.params["lowering"])
    return Replacement(equation.invars, partial(finishing.in_steps, kind, plan, plain, jnp.divide))


def _average(equation: Any, producers: dict[Any, Any]) -> Replacement | str:
    sums, divisor = equation.invars
    source = producer(sums, producers, *NAMES)
    if source is None or kind_of(source) is not Kind.WINDOW_SUM:
        return "it divides no window sum"
    plan = source.params["plan"]
    if not pooling.is_native(plan, sums.aval.dtype) or sums.aval != equation.outvars[0].aval:
        return "Core ML has no such pool"
    return Replacement([*source.invars, divisor], partial(pooling.average, plan=plan))


def _primitive(equation: Any, producers: dict[Any, Any]) -> Replacement:
    kind, plan = kind_of(equation), equation.params["plan"]
    assert kind is not None

    def run(*arrays: Array) -> list[Array]:
        arrays = tuple(map(stock.computable, arrays))
        if kind in _POOLING:
            results = _POOLING[kind](arrays[0], plan)
        elif kind in (Kind.CONV, Kind.INPUT_GRADIENT):
            a, b = arrays
            results = convolution.convolve(a, b, plan, Situation(kind, arrays, "apple", _TARGET))
        else:
            results = choose(kind, plan, arrays, "apple", _TARGET).run(*arrays)
        pairs = zip(jax.tree.leaves(results), equation.outvars)
        return [lax.convert_element_type(x, variable.aval.dtype) for x, variable in pairs]

    return Replacement(equation.invars, run)


_INLINING: dict[str, Rule] = dict.fromkeys(_CALLS, _inline)
_STEPS: dict[str, Rule] = dict.fromkeys(NAMES, _in_steps)
_PRIMITIVES: dict[str, Rule] = {**dict.fromkeys(NAMES, _primitive), "div": _average}
