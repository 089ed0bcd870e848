"""Saying which argument keeps causing new traces."""

import inspect
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxpool._accelerate.splits import is_number
from jaxpool._calls import Static, arguments
from jaxpool._calls.owners import Owner, constant_state
from jaxpool._jax.callers import user_stack_level
from jaxpool._jax.pytrees import is_array

_NUMBERS_BEFORE_A_WARNING, _OTHERS_BEFORE_A_WARNING = 3, 6
"""How many values of one thing get a trace each. A few shapes or settings are usual."""


class Retracing:
    """Counts the values that the traced calls have had."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._seen: dict[str, set[object]] = defaultdict(set)
        self._reported: set[str] = set()

    def record(self, fn: Any, args: Any, kwargs: Any) -> None:
        named = [("fn", fn), *((self._name(key), tree) for key, tree in arguments(args, kwargs))]
        found = []
        for cause, mark, limit in (cause for pair in named for cause in _causes(*pair)):
            if cause not in self._reported:
                self._seen[cause].add(mark)
                found += [(cause, limit)] * (len(self._seen[cause]) >= limit)
        for cause, _ in found:
            self._reported.add(cause)
            del self._seen[cause]
        for cause, count in found[:1]:
            warnings.warn(
                f"{getattr(self._fn, '__name__', 'fn')} has been traced and compiled {count} times "
                f"because {cause} keeps changing: pass an array of a fixed shape for what changes, "
                "and create functions and other objects only once.",
                stacklevel=user_stack_level(),
            )

    def _name(self, key: int | str) -> str:
        if isinstance(key, str):
            return key
        try:
            parameter = list(inspect.signature(self._fn).parameters.values())[key]
        except (IndexError, ValueError):
            return f"args[{key}]"
        return parameter.name if parameter.kind < parameter.VAR_POSITIONAL else f"args[{key}]"


def _causes(argument: str, tree: Any) -> Iterator[tuple[str, object, int]]:
    """What a trace depends on, its value now, and how many values are worth a warning."""
    if isinstance(tree, Static):
        return
    leaves, structure = jax.tree_util.tree_flatten_with_path(tree)
    yield f"the structure of {argument}", structure, _OTHERS_BEFORE_A_WARNING
    for path, leaf in leaves:
        name = argument + jax.tree_util.keystr(path)
        if is_array(leaf):
            yield f"the shape or type of {name}", (leaf.shape, leaf.dtype), _OTHERS_BEFORE_A_WARNING
        elif isinstance(leaf, Owner):
            for key, mark in leaf.state().items():
                yield f"self.{key}", mark, _OTHERS_BEFORE_A_WARNING
        else:
            limit = _NUMBERS_BEFORE_A_WARNING if is_number(leaf) else _OTHERS_BEFORE_A_WARNING
            yield f"the value of {name}", constant_state(leaf), limit
