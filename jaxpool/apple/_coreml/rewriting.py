"""A traced program, respelled in what stablehlo-coreml converts and Core ML runs well."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._accelerate.rules import rewriter
from jaxpool._backends.xla.pooling import means
from jaxpool._jax import jaxprs
from jaxpool._jax.folding import with_constants_folded
from jaxpool._jax.primitive import NAMES, kind_of
from jaxpool._plan.finished_sum import FinishedSum
from jaxpool._plan.grids import Grid
from jaxpool._plan.kinds import Kind
from jaxpool._plan.target import Target
from jaxpool._rewrite.graph import Node
from jaxpool._rewrite.rewriter import Replacement, Rewriter, Rules
from jaxpool._select import choose, problem
from jaxpool.apple._coreml import (
    convolution,
    float32,
    layers,
    layouts,
    pooling,
    ranks,
    resizing,
    selects,
    stock,
)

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
        program = _traced(partial(rewriter("apple").run, program), program)
        program = _rewritten(program, _INLINING, _STEPS, _INLINING, selects.FUSIONS | layers.RULES)
        program = with_constants_folded(program)  # which shows what an average divides by
        program = _rewritten(program, _PRIMITIVES, _INLINING)
        # Each round takes apart one more concatenation that is pasted into.
        while (
            joined := _rewritten(program, stock.JOINING, {})
        ).pretty_print() != program.pretty_print():
            program = joined
        program = _rewritten(layouts.with_few_transposes(program), stock.REPAIRS)
        program = _rewritten(program, ranks.LOWERING, stock.WIDENING, ranks.MERGING)
        return _rewritten(program, selects.UNBROADCASTING)


def _traced(fn: Callable[..., Any], program: Any) -> Any:
    return jax.make_jaxpr(fn)(*program.in_avals)


def _rewritten(program: Any, *passes: Rules) -> Any:
    for rules in passes:
        program = _traced(partial(Rewriter(rules).run, program), program)
    return program


def _inline(node: Node) -> Replacement:
    (body,) = jaxprs.inner_jaxprs(node.equation)

    def run(*arrays: Array) -> Any:
        with float32.scope_of(body):
            result = layers.whole_call(node, body, *arrays) if arrays else None
            return Rewriter(_INLINING).run(body, *arrays) if result is None else result

    return Replacement(node.inputs, run)


def _in_steps(node: Node) -> Replacement | str:
    kind, plan = kind_of(node.equation), node.params["plan"]
    if kind is Kind.MEAN:
        return Replacement(node.inputs, jnp.divide)
    if isinstance(plan, Grid):
        return Replacement(node.inputs, partial(plan.composed, kind, plan, "apple"))
    if kind is None or not isinstance(plan, FinishedSum):
        return "it is one step already"
    plain = partial(node.bind, plan=plan.plain)
    return Replacement(node.inputs, partial(means.in_steps, kind, plan, plain, jnp.divide))


def _average(node: Node) -> Replacement | str:
    sums, divisor = node.inputs
    source = sums.made_by(*NAMES)
    if source is None or kind_of(source.equation) is not Kind.WINDOW_SUM:
        return "it divides no window sum"
    plan = source.params["plan"]
    if not pooling.is_native(plan, sums.aval.dtype) or sums.aval != node.aval:
        return "Core ML has no such pool"
    return Replacement([*source.inputs, divisor], partial(pooling.average, plan=plan))


def _primitive(node: Node) -> Replacement:
    kind, plan = kind_of(node.equation), node.params["plan"]
    assert kind is not None

    def run(*arrays: Array) -> list[Array]:
        arrays = tuple(map(stock.computable, arrays))
        if kind in _POOLING:
            results = _POOLING[kind](arrays[0], plan)
        elif kind is Kind.RESIZE and resizing.takes(plan, arrays[0]):
            results = resizing.resize(arrays[0], plan)
        elif kind in (Kind.CONV, Kind.INPUT_GRADIENT) and len(arrays) == 2:
            results = convolution.convolve(problem(kind, plan, arrays, "apple", _TARGET), *arrays)
        else:
            results = choose(kind, plan, arrays, "apple", _TARGET).run(*arrays)
        pairs = zip(jax.tree.leaves(results), node.outputs)
        return [lax.convert_element_type(x, variable.aval.dtype) for x, variable in pairs]

    return Replacement(node.inputs, run)


_INLINING: Rules = dict.fromkeys(_CALLS, _inline)
_STEPS: Rules = dict.fromkeys(NAMES, _in_steps)
_PRIMITIVES: Rules = {**dict.fromkeys(NAMES, _primitive), "div": _average}
