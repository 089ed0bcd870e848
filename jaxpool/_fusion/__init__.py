"""Fusing the elementwise work and the sums around convolutions into passes over memory.

`fused` marks regions while tracing. What becomes of one is decided when it is lowered.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

from jaxpool._backends.cpu import library
from jaxpool._fusion import calls
from jaxpool._fusion.schedule import Step, schedule
from jaxpool._jax import jaxprs, meshes
from jaxpool._jax.interpreter import Interpreter, enters, in_place_of, rebind
from jaxpool._jax.primitive import kind_of
from jaxpool._jax.regions import Region
from jaxpool._plan.sizes import is_static
from jaxpool._plan.target import Target
from jaxpool._rewrite.graph import Graph, Node

_CALLS = ("custom_jvp_call", "custom_vjp_call", "closed_call", "core_call", jaxprs.REGION)


def fused(fn: Callable[..., Any], *args: Any) -> Any:
    """`fn(*args)`, with each stretch between loops, branches and effects as a region."""
    return _Marker().call(fn, *args)


def plan(jaxpr: Any, target: Target) -> tuple[Graph, list[Step]] | None:
    """A region's graph and its steps, where the kernels can run them."""
    if target.platforms != ("cpu",) or target.exported or library.kernels().absence:
        return None
    graph = Graph(jaxpr, None, lambda node: _is_a_call(node.equation))
    avals = [x.aval for node in graph.nodes for x in (*node.inputs, *node.outputs)]
    if target.partitioned or not all(_is_plain(aval) for aval in avals):
        return None
    return graph, schedule(graph, target)


def _is_plain(aval: Any) -> bool:
    return is_static(*aval.shape) and not any(meshes.spec_of(aval))


def _lowered(jaxpr: Any, target: Target, split: Any) -> Callable[..., Any] | None:
    planned = plan(jaxpr, target)
    return planned and partial(calls.run, *planned)


_REGION = Region(_lowered)


def _is_a_call(equation: Any) -> bool:
    """Once it is lowered, that is. A checkpoint that is differentiated keeps its barrier."""
    idle = (
        equation.primitive.name in ("checkpoint", "remat2")
        and not equation.params["differentiated"]
    )
    return idle or jaxprs.is_plain_jit(equation) or equation.primitive.name in _CALLS


def _is_straight(equation: Any) -> bool:
    if jaxprs.may_have_effects(equation) or jaxprs.high_level_primitive(equation):
        return False
    if not _is_a_call(equation):
        return not enters(equation) and equation.primitive.name not in meshes.PLACING
    return all(map(_is_straight, jaxprs.opened(next(jaxprs.inner_jaxprs(equation))).eqns))


def _has_ours(equation: Any) -> bool:
    inner = (step for body in jaxprs.inner_jaxprs(equation) for step in jaxprs.equations(body))
    return any(kind_of(step) and step.params["lowering"] == "auto" for step in (equation, *inner))


class _Marker(Interpreter):
    def may_change(self, equation: Any) -> bool:
        return _has_ours(equation)

    def evaluate(self, jaxpr: Any, *args: Any) -> list[Any]:
        graph = Graph(jaxpr)
        arrays = dict(zip(graph.inputs, args, strict=True))
        for straight, group in itertools.groupby(graph.nodes, lambda n: _is_straight(n.equation)):
            nodes = list(group)
            if not straight or not any(_has_ours(node.equation) for node in nodes):
                self._bind_all(nodes, arrays, straight)
                continue
            inside, made = set(nodes), [x for node in nodes for x in node.outputs]
            read = (x for node in nodes for x in node.inputs if x in arrays)
            inputs = list(dict.fromkeys(read))
            outputs = [x for x in made if not inside.issuperset(x.consumers)]

            def run(*given: Any, nodes: Any = nodes, ends: Any = (inputs, outputs)) -> list[Any]:
                own = dict(zip(ends[0], given))
                self._bind_all(nodes, own, True)
                return [own[x] for x in ends[1]]

            given = [arrays[x] for x in inputs]
            body = jax.make_jaxpr(run)(*given)
            arrays.update(zip(outputs, _REGION.bind(*given, jaxpr=body)))
        return [arrays[x] if x.literal is None else x.literal for x in graph.outputs]

    def _bind_all(self, nodes: Sequence[Node], arrays: dict[Any, Any], as_they_are: bool) -> None:
        for node in nodes:
            operands = [arrays[x] if x.literal is None else x.literal for x in node.inputs]
            with in_place_of(*(each.equation for each in (*node.parents, node))):
                bind = rebind if as_they_are else self.bind
                arrays.update(zip(node.outputs, bind(node.equation, operands)))
