"""Which terms a GPU's passes take. They gain on sums, and XLA cannot fuse anything with them."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxpool._backends.cuda import machine
from jaxpool._fusion.terms import KEEPING_ORDER, Reach, Term, Terms
from jaxpool._jax.batch_splits import BatchSplit
from jaxpool._jax.primitive import kind_of
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import INDEX_LIMIT
from jaxpool._rewrite.graph import Graph, Node, Value

_HOPPER = 90
_ADDS = ("add", "jaxpool_add_broadcast")
_LANES = 4
"""With fewer channels to a load, a pass cannot keep the memory busy."""
REACH = Reach(
    dtypes=tuple(map(np.dtype, (np.bool_, jnp.bfloat16, np.float16, np.float32))),
    sizes=range(2**20, INDEX_LIMIT),
    fewest_bytes=1,
    epilogues=False,
)


def left_to_xla(graph: Graph, split: BatchSplit | None) -> set[Value]:
    """The values that are better not terms. Each connected set of terms is taken or left whole."""
    left = _tails(graph, Terms(graph, REACH, split, ())) | set(_residual_sums(graph))
    terms, seen = Terms(graph, REACH, split, left), set[Term]()
    for first in terms.of.values():
        connected = {term: terms.values[term] for term in _connected(first, seen)}
        if not _gains(connected, terms):
            left.update(*connected.values())
    return left


def _gains(connected: dict[Term, list[Value]], terms: Terms) -> bool:
    """A sum saves about half a pass, and an array that XLA would not have stored costs one."""
    saved = 0.0
    for term, values in connected.items():
        if term.operation == "sum":
            saved += term.size / 2
            continue
        if term.source and term.source.aval.shape[-1] % _LANES:
            return False
        arrays = [term.source] if term.source else values
        around = [node for x in arrays for node in (x.producer, *x.consumers) if node]
        if any(map(_reorders, around)):
            return False
        saved -= term.size * any(_fuses(node, terms) for node in around)
    return saved > 0


def _tails(graph: Graph, terms: Terms) -> set[Value]:
    """What follows only from XLA's own loops, as dropout's mask does, ends those loops for free."""
    tails, loose = set[Value](), set[Value]()
    for node in graph.nodes:
        if _is_elementwise(node):
            full = [x for x in node.inputs if x.aval.size == node.aval.size]
            if node.outputs[0] in terms.of or node.name in KEEPING_ORDER:
                fresh = [x for x in full if not x.made_by("broadcast_in_dim")]
                if not fresh or not loose.issuperset(fresh):
                    continue
                tails.update(node.outputs)
            loose.update(node.outputs)
    return tails


def _residual_sums(graph: Graph) -> Iterator[Value]:
    """cuDNN adds a bias and then another image to a dense convolution's result as it stores it."""

    def plus(x: Value, size: int) -> Value | None:
        if len(x.consumers) != 1 or not (add := x.consumers[0]) or add.name not in _ADDS:
            return None
        return add.outputs[0] if {y.aval.size for y in add.inputs} == {size, x.aval.size} else None

    for node in graph.nodes:
        if kind_of(node.equation) is Kind.CONV and node.params["plan"].groups == 1:
            biased = plus(node.outputs[0], node.aval.shape[-1]) or node.outputs[0]
            if total := plus(biased, node.aval.size):
                yield from (biased, total)


def _connected(first: Term, seen: set[Term]) -> Iterator[Term]:
    waiting = [first]
    while waiting:
        if (term := waiting.pop()) not in seen and term.operation not in ("constant", "spread"):
            seen.add(term)
            waiting += (*term.arguments, *term.users)
            yield term


def _is_elementwise(node: Node) -> bool:
    if len(node.outputs) != 1 or kind_of(node.equation) or node.name == "dot_general":
        return False
    return all(x.aval.ndim in (0, node.aval.ndim) for x in node.inputs) and any(
        x.aval.shape == node.aval.shape for x in node.inputs
    )


def _fuses(node: Node, terms: Terms) -> bool:
    """Whether XLA computes it, and would join it with its neighbours."""
    if node.outputs[0] in terms.of or node.name in KEEPING_ORDER:
        return False
    if kind_of(node.equation):
        return not isinstance(node.params["plan"], Convolution)
    return (_is_elementwise(node) and node.name not in _ADDS) or node.name == "dot_general"


def _reorders(node: Node) -> bool:
    """A pass takes arrays in the order of their axes, so XLA would have to transpose around it.

    cuDNN gets images channels last, but before Hopper only flat ones of 16 bits.
    """
    plan: Any = kind_of(node.equation) and node.params["plan"]
    if not isinstance(plan, Convolution):
        return node.name == "transpose" or any(a.position == -1 for a in getattr(plan, "axes", ()))
    flat_halves = len(plan.axes) < 3 and node.aval.dtype.itemsize == 2
    return plan.channel_position != -1 or not (flat_halves or machine.capability() >= _HOPPER)
