"""Moving the arrays that pass only between the kernels' calls into an arena."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jax import Array

from jaxpool._backends.cpu import arena
from jaxpool._fusion import lifetimes
from jaxpool._jax import custom_calls
from jaxpool._jax.interpreter import rebind
from jaxpool._rewrite.graph import arrays_for

_FEWEST_ELEMENTS = 4096


def with_arena(fn: Callable[..., list[Any]], *given: Array) -> list[Any]:
    nodes, arrays, outputs = lifetimes.traced(fn, given)
    kept = lifetimes.placed(nodes, outputs, _FEWEST_ELEMENTS, {})
    kernels = filter(lifetimes.is_a_kernel, nodes)
    links = {n for n in kernels if not kept.keys().isdisjoint(n.inputs + n.outputs)}
    chain = arena.Chain(len(links), max((x.end for x in kept.values()), default=0))
    arrays |= kept
    read = partial(arrays_for, arrays=arrays)
    for node in nodes:
        with node.in_its_place():
            if node in links:
                results = [kept.get(x, x.aval) for x in node.outputs]
                attributes, aliases = custom_calls.parts(node.equation)
                made = chain.call(attributes, read(node.inputs), results, aliases)
                arrays.update(zip(node.outputs, made))
            elif kept.keys().isdisjoint(node.inputs):
                arrays.update(zip(node.outputs, rebind(node.equation, read(node.inputs))))
    return read(outputs)
