"""Running a program with rules applied to its nodes, at any depth."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax

from jaxpool._jax import jaxprs, meshes
from jaxpool._jax.interpreter import Interpreter
from jaxpool._rewrite.graph import Graph, Inlines, Node, Value, arrays_for, walk


class Replacement(NamedTuple):
    """`run` gives a node's outputs from `inputs`, which may lie several nodes before it.

    Nodes that nothing reads any more are dropped. A replacement that `replays` a traced program
    runs on the mesh that it was traced on. The compiler places the steps of any other.
    """

    inputs: Sequence[Value]
    run: Callable[..., Any]
    replays: bool = False


Verdict: TypeAlias = Replacement | str | None
"""A string says why a node stays as it is. None is for one that nobody would ask about."""
Rules: TypeAlias = dict[str, Callable[[Node], Verdict]]
"""By the name of the last node that each matches."""


class Rewriter(Interpreter):
    def __init__(self, rules: Rules, inlines: Inlines | None = None) -> None:
        super().__init__()
        self._rules, self._inlines = rules, inlines

    def evaluate(self, jaxpr: Any, *args: Any) -> list[Any]:
        graph = Graph(jaxpr, None, self._inlines)
        arrays = dict(zip(graph.inputs, args, strict=True))
        read = partial(arrays_for, arrays=arrays)
        for node, replacement in self._needed(graph):
            with node.in_its_place():
                if replacement is None:
                    results = self.bind(node.equation, read(node.inputs))
                else:
                    results = _run(node, replacement, read(replacement.inputs))
            arrays.update(zip(node.outputs, results))
        return read(graph.outputs)

    def may_change(self, equation: Any) -> bool:
        bodies = jaxprs.inner_jaxprs(equation)
        nodes = (node for body in bodies for node in walk(body, None, self._inlines))
        has_rule = jaxprs.name_of(equation) in self._rules or jaxprs.holds_a_region(equation)
        return has_rule or any(self._verdict(node) is not None for node in nodes)

    def _needed(self, graph: Graph) -> list[tuple[Node, Replacement | None]]:
        live, needed = set(graph.outputs), []
        for node in reversed(graph.nodes):
            if jaxprs.may_have_effects(node.equation) or not live.isdisjoint(node.outputs):
                verdict = self._verdict(node)
                replacement = verdict if isinstance(verdict, Replacement) else None
                live.update((replacement or node).inputs)
                needed.append((node, replacement))
        return needed[::-1]

    def _verdict(self, node: Node) -> Verdict:
        return self._rules[node.name](node) if node.name in self._rules else None


def _run(node: Node, replacement: Replacement, arrays: list[Any]) -> Any:
    def run(*arrays: Any) -> list[Any]:
        return jax.tree.leaves(replacement.run(*arrays))

    types = [value.aval for value in node.outputs]
    return (run if replacement.replays else meshes.with_automatic_sharding(run, types))(*arrays)
