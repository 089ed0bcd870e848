"""Joining the kernels' calls that follow each other into sequences."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxpool._backends.cpu import sequences
from jaxpool._fusion import lifetimes
from jaxpool._fusion.lifetimes import is_a_kernel, is_a_view
from jaxpool._jax import custom_calls
from jaxpool._jax.interpreter import rebind
from jaxpool._rewrite.graph import Node, Value, arrays_for


def in_sequences(fn: Callable[..., list[Any]], *given: Array) -> list[Any]:
    nodes, arrays, outputs = lifetimes.traced(fn, given)
    groups = list(_grouped(nodes))
    last_read = {x: n for n, group in enumerate(groups) for node in group for x in node.inputs}
    last_read |= dict.fromkeys(outputs, len(groups))
    read = partial(arrays_for, arrays=arrays)
    for n, group in enumerate(groups):
        if sum(map(is_a_kernel, group)) > 1:
            wanted = [x for node in group for x in node.outputs if last_read.get(x, n) > n]
            arrays |= _run(group, wanted, read)
            continue
        for node in group:
            with node.in_its_place():
                arrays.update(zip(node.outputs, rebind(node.equation, read(node.inputs))))
    return read(outputs)


def _grouped(nodes: list[Node]) -> Iterator[list[Node]]:
    """A sequence, with the views of its arrays, lasts until XLA needs one of them."""
    group, made = list[Node](), set[Value]()
    for node in nodes:
        follows = not made.isdisjoint(node.inputs)
        if is_a_kernel(node) or (follows and is_a_view(node)):
            group.append(node)
            made.update(node.outputs)
            continue
        if follows:
            yield group
            group, made = [], set()
        yield [node]
    yield group


def _attributes(node: Node) -> dict[str, Any]:
    return custom_calls.parts(node.equation)[0]


def _run(group: list[Node], wanted: list[Value], read: Callable[..., Any]) -> dict[Value, Any]:
    """The arrays of the `wanted` values."""
    kernels, array_of = list(filter(is_a_kernel, group)), lifetimes.arrays_of(group)
    readers = Counter(array_of.get(x) for x in (*wanted, *(x for n in kernels for x in n.inputs)))
    feeding = {
        a: b
        for a, b in itertools.pairwise(kernels)
        if [array_of.get(b.inputs[0])] == a.outputs
        and readers[a.outputs[0]] == 1
        and sequences.is_a_pair(*map(_attributes, (a, b)))
    }
    kept = lifetimes.placed(group, wanted, 0, feeding)
    operands = list(dict.fromkeys(x for n in kernels for x in n.inputs if x not in array_of))
    results = [x for node in kernels for x in node.outputs if x not in kept]
    numbers = {x: n for n, x in enumerate(operands + results)}

    def places(values: list[Value]) -> list[Any]:
        return [kept.get(x) or numbers[array_of.get(x, x)] for x in values]

    calls = [
        sequences.Call(_attributes(n), places(n.inputs), places(n.outputs), n in feeding)
        for n in kernels
    ]
    given = [jnp.asarray(array, x.aval.dtype) for x, array in zip(operands, read(operands))]
    made = dict(zip(results, sequences.run(calls, given, [x.aval for x in results])))
    return {x: made[array_of[x]].reshape(x.aval.shape) for x in wanted}
