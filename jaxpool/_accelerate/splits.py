"""Which leaves of a call are constants, in a form that is quick to check against the next call."""

import operator
import statistics
from collections.abc import Container, Iterator
from typing import Any

import jax
from jax.tree_util import GetAttrKey

from jaxpool._calls.owners import constant_state, watch
from jaxpool._jax.pytrees import is_array


def is_number(leaf: Any) -> bool:
    return isinstance(leaf, (int, float, complex))


def counts_steps(tree: Any) -> Iterator[bool]:
    """For each leaf, whether it is the `step` of a `TrainState`, which starts as a Python 0."""

    def is_train_state(node: Any) -> bool:
        return any(base.__name__ == "TrainState" for base in type(node).__mro__)

    for node in jax.tree.leaves(tree, is_train_state):
        for path, _ in jax.tree_util.tree_flatten_with_path(node)[0]:
            yield path == (GetAttrKey("step"),)


class _Key(tuple[Any, ...]):
    """A tuple that is not hashed anew for each call."""

    def __init__(self, _: Any) -> None:
        self._hash = super().__hash__()

    def __hash__(self) -> int:
        return self._hash


class Split:
    """`key` is equal for calls that can share a trace. Numbers at `traced` places are traced."""

    def __init__(self, leaves: list[Any], family: object, traced: Container[int]) -> None:
        states = {
            n: constant_state(leaf)
            for n, leaf in enumerate(leaves)
            if not (is_array(leaf) or (n in traced and is_number(leaf)))
        }
        self.constant_places = list(states)
        self.key = _Key((family, *states.items()))
        types: dict[int, Any] = {n: type(leaf) for n, leaf in enumerate(leaves) if n not in states}
        # Counting the arrays of one type is quicker than comparing each one's.
        self._usual_type = statistics.mode(types.values()) if types else None
        self._other_types = [(n, kind) for n, kind in types.items() if kind is not self._usual_type]
        self._usual_count = operator.countOf(map(type, leaves), self._usual_type)
        self._constants = [(n, leaves[n], watch(leaves[n], states[n])) for n in states]

    def suits(self, leaves: list[Any]) -> bool:
        """It runs on every call, so it has plain loops, and none over the usual arrays."""
        for place, kind in self._other_types:
            if type(leaves[place]) is not kind:
                return False
        for place, constant, unchanged in self._constants:
            if leaves[place] is not constant or (unchanged and not unchanged()):
                return False
        return operator.countOf(map(type, leaves), self._usual_type) == self._usual_count
