"""Which terms a GPU's passes take. XLA fuses well what has no sum, even into cuDNN's calls."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxpool._backends.cuda import machine
from jaxpool._fusion.terms import Reach, Term, Terms
from jaxpool._jax.primitive import kind_of
from jaxpool._plan.plans import Convolution
from jaxpool._rewrite.graph import Node, Value

_HOPPER = 90
REACH = Reach(
    dtypes=tuple(map(np.dtype, (np.bool_, jnp.bfloat16, np.float16, np.float32))),
    sizes=range(2**20, 2**31),
    fewest_bytes=1,
    epilogues=False,
)


def left_to_xla(terms: Terms) -> set[Value]:
    """The values of each connected set of terms with no sum, or that XLA would store otherwise."""
    values, left = defaultdict[Term, list[Value]](list), set[Value]()
    for value, term in terms.of.items():
        values[term].append(value)
    seen = set[Term]()
    for first in list(values):
        if first in seen:
            continue
        connected = list(_connected(first, seen))
        made = [x for term in connected for x in values[term]]
        images = [x for term in connected if term.operation != "sum" for x in values[term]]
        images += (term.source for term in connected if term.operation == "array")
        around = {node for x in images for node in (x.producer, *x.consumers) if node}
        if all(term.operation != "sum" for term in connected) or any(map(_reorders, around)):
            left.update(made)
    return left


def _connected(first: Term, seen: set[Term]) -> Iterator[Term]:
    waiting = [first]
    while waiting:
        if (term := waiting.pop()) not in seen and term.operation not in ("constant", "spread"):
            seen.add(term)
            waiting += (*term.arguments, *term.users)
            yield term


def _reorders(node: Node) -> bool:
    """A pass takes arrays in the order of their axes, so XLA would have to transpose around it.

    cuDNN gets images channels last, but before Hopper only flat ones of 16 bits.
    """
    plan: Any = kind_of(node.equation) and node.params["plan"]
    if not isinstance(plan, Convolution):
        return node.name == "transpose" or any(a.position == -1 for a in getattr(plan, "axes", ()))
    flat_halves = len(plan.axes) < 3 and node.aval.dtype.itemsize == 2
    return plan.channel_position != -1 or not (flat_halves or machine.capability() >= _HOPPER)
