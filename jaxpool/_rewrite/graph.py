"""A traced program, in which each value knows what computes it and what reads it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from jaxpool._jax import jaxprs
from jaxpool._jax.interpreter import in_place_of

_KEEPING_ZERO = ("convert_element_type", "broadcast_in_dim", "pvary", "pbroadcast", "reshard")


@dataclass(eq=False)
class Value:
    """A `literal` has no `producer`, nor has an input. None among `consumers` is the caller."""

    aval: Any
    literal: Any = None
    producer: "Node | None" = None
    consumers: list["Node | None"] = field(default_factory=list)

    def made_by(self, *names: str) -> "Node | None":
        return self.producer if self.producer and self.producer.name in names else None

    @property
    def is_zero(self) -> bool:
        if source := self.made_by(*_KEEPING_ZERO):
            return source.inputs[0].is_zero
        return self.literal is not None and not np.any(self.literal)


@dataclass(eq=False)
class Node:
    """An equation. It lies in a body of its `parent`."""

    equation: Any
    inputs: list[Value]
    outputs: list[Value]
    parent: "Node | None"

    @property
    def name(self) -> str:
        return jaxprs.name_of(self.equation)

    @property
    def params(self) -> Any:
        return self.equation.params

    @property
    def aval(self) -> Any:
        return self.outputs[0].aval

    @property
    def parents(self) -> tuple["Node", ...]:
        return (*self.parent.parents, self.parent) if self.parent else ()

    @property
    def scope(self) -> list[str]:
        return [name for node in (*self.parents, self) for name in jaxprs.scopes(node.equation)]

    @property
    def times(self) -> Any:
        """The product of the lengths of the scans around it."""
        return math.prod(jaxprs.scan_length(parent.equation) for parent in self.parents)

    def in_its_place(self) -> AbstractContextManager[None]:
        return in_place_of(*(each.equation for each in (*self.parents, self)))

    def bind(self, *arrays: Any, **changes: Any) -> Any:
        return self.equation.primitive.bind(*arrays, **self.params | changes)


def arrays_for(values: Iterable[Value], arrays: Mapping[Value, Any]) -> list[Any]:
    return [arrays[x] if x.literal is None else x.literal for x in values]


Inlines: TypeAlias = Callable[[Node], bool]
"""Whether the body of a call takes its place. The node has no outputs yet."""


class Graph:
    """One level of a program. Its `inputs` start with the constants. Regions are dissolved."""

    def __init__(
        self, jaxpr: Any, parent: Node | None = None, inlines: Inlines | None = None
    ) -> None:
        jaxpr, self._inlines = jaxprs.opened(jaxpr), inlines
        self.inputs = [Value(x.aval) for x in (*jaxpr.constvars, *jaxpr.invars)]
        self.nodes = list[Node]()
        self.outputs = self._add(jaxpr, self.inputs, parent)
        for consumer in (*self.nodes, None):
            for value in consumer.inputs if consumer else self.outputs:
                value.consumers.append(consumer)

    def _add(self, jaxpr: Any, inputs: list[Value], parent: Node | None) -> list[Value]:
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), inputs, strict=True))

        def read(atoms: Any) -> list[Value]:
            return [Value(x.aval, x.val) if jaxprs.is_literal(x) else values[x] for x in atoms]

        for equation in jaxpr.eqns:
            node = Node(equation, read(equation.invars), [], parent)
            if node.name == jaxprs.REGION or (self._inlines and self._inlines(node)):
                closed = next(jaxprs.inner_jaxprs(equation))
                body = jaxprs.opened(closed)
                known = zip(body.constvars, getattr(closed, "consts", ()))
                node.outputs = self._add(
                    body, [Value(x.aval, c) for x, c in known] + node.inputs, node
                )
            else:
                node.outputs = [Value(x.aval, producer=node) for x in equation.outvars]
                self.nodes.append(node)
            values.update(zip(equation.outvars, node.outputs))
        return read(jaxpr.outvars)


def walk(jaxpr: Any, parent: Node | None = None, inlines: Inlines | None = None) -> Iterator[Node]:
    """Every node, at any depth, in program order."""
    for node in Graph(jaxpr, parent, inlines).nodes:
        yield node
        for body in jaxprs.inner_jaxprs(node.equation):
            yield from walk(body, node, inlines)
