"""Calling a user's function, with all its state, as a pure function of one pytree.

That pytree, a call, is `(fn, args, kwargs)`. Its leaves are arrays and constants.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias

import jax

from jaxpool._calls import keras, linen, nnx
from jaxpool._calls.objects import Snapshot, fingerprint, tracers_in
from jaxpool._calls.owners import Owner, as_argument, own_object
from jaxpool._jax.pytrees import is_array

Execute: TypeAlias = Callable[[Callable[[Any], Any], Any], Any]
"""Takes a pure function and a call, and gives what the function would."""

_FRAMEWORKS = (nnx, keras, linen)
"""Each has `is_node`, and the two sides of a trace: `Outside` and `Inside`."""
_ADVICE = "Return the new state instead."


@jax.tree_util.register_static
class Static:
    """An argument that is a constant as a whole. It has no leaves, and is part of a structure."""

    def __init__(self, value: Any) -> None:
        self.value, self._mark = value, fingerprint(value)

    def __hash__(self) -> int:
        return hash(self._mark)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._mark == other._mark


def arguments(args: Any, kwargs: Any) -> Iterator[tuple[int | str, Any]]:
    """Each with its position or its keyword, in the order of their leaves."""
    yield from enumerate(args)
    yield from sorted(kwargs.items())


@jax.tree_util.register_pytree_node_class
@dataclass
class _Part:
    """Takes the place of a framework's object in a call."""

    framework: ModuleType
    constant: Any
    values: list[Any]

    def tree_flatten(self) -> tuple[list[Any], Any]:
        return self.values, (self.framework, self.constant)

    @classmethod
    def tree_unflatten(cls, static: Any, values: Any) -> "_Part":
        return cls(static[0], static[1], list(values))


class _UnexpectedObject(Exception):
    """A function that was so far called with plain pytrees has been given a framework's object."""


def _is_node(value: Any) -> bool:
    return nnx.is_node(value) or keras.is_node(value) or linen.is_node(value)


def _is_whole(value: Any) -> bool:
    """Whether to flatten no further. A split NNX state stays a pytree, variables and all."""
    return isinstance(value, _Part) or _is_node(value) or nnx.is_state(value)


def _has_nodes(call: Any) -> bool:
    return any(map(_is_node, jax.tree.leaves(call, _is_whole)))


class Caller:
    """Calls `fn`. If it `donates`, a call's arrays may not outlive it, and all are replaced."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be a function or another callable, got {type(fn).__name__}")
        self._fn = as_argument(fn)
        self.donates = False
        # Looking for objects costs a Python call per array, so it stops when there are none.
        self._expects_nodes: bool | None = None

    def __call__(self, execute: Execute, args: Any, kwargs: Any) -> Any:
        call = (self._fn, args, kwargs)
        if self._expects_nodes is None:
            self._expects_nodes = _has_nodes(call)
        if not self._expects_nodes:
            try:
                return execute(self._pure, call)[0]
            except _UnexpectedObject:
                self._expects_nodes = True
        with contextlib.ExitStack() as stack:
            pure_call, sides = _split(call, stack)
            result, updates = execute(self._pure, pure_call)
            for side, update in zip(sides, updates):
                result = side.update(result, update)
        return result

    def has_nodes(self, args: Any, kwargs: Any) -> bool:
        return _has_nodes((self._fn, args, kwargs))

    def stage(self, execute: Execute, args: Any, kwargs: Any) -> Any:
        """What `execute` gives. Nothing is updated."""
        with contextlib.ExitStack() as stack:
            return execute(self._pure, _split((self._fn, args, kwargs), stack)[0])

    def trace(self, execute: Execute, args: Any, kwargs: Any) -> Any:
        """`stage` for a program that will never run, in which no change is refused."""
        return self.stage(lambda _, call: execute(_without_effect, call), args, kwargs)

    def _pure(self, call: Any) -> tuple[Any, list[Any]]:
        """The result, and each framework's updates."""
        if _has_nodes(call):
            raise _UnexpectedObject
        with contextlib.ExitStack() as stack:
            call, sides = _merge(call, stack)
            result = _guarded(call, _is_part_of(call))
            updates = []
            for side in sides:
                result, update = side.updates(result, self.donates)
                updates.append(update)
        _refuse_hidden_arrays(result)
        return result, updates


def _run(fn: Any, args: Any, kwargs: Any) -> Any:
    def given(value: Any) -> Any:
        return value.value if isinstance(value, Static) else value

    return fn(*map(given, args), **{name: given(value) for name, value in kwargs.items()})


def _without_effect(call: Any) -> Any:
    with contextlib.ExitStack() as stack:
        call, sides = _merge(call, stack)
        leaves = [x for x in jax.tree.leaves(call, _is_whole) if not _is_whole(x)]
        snapshot = Snapshot([x.object if isinstance(x, Owner) else x for x in leaves])
        try:
            result = _run(*call)
        finally:
            snapshot.restore_if_traced()
        return [side.updates(None, False) for side in sides], result


def _is_part_of(call: Any) -> Callable[[Any], bool]:
    """Tells the objects that their frameworks look after from the variables of an NNX state."""
    nodes = {id(leaf) for leaf in jax.tree.leaves(call, _is_whole) if _is_node(leaf)}
    return lambda value: id(value) in nodes


def _split(call: Any, stack: contextlib.ExitStack) -> tuple[Any, list[Any]]:
    leaves, structure = jax.tree.flatten(call, _is_whole)
    sides = []
    for framework in _FRAMEWORKS:
        if places := [n for n, leaf in enumerate(leaves) if framework.is_node(leaf)]:
            sides.append(framework.Outside([leaves[n] for n in places], stack))
            for n, part in zip(places, sides[-1].parts):
                leaves[n] = _Part(framework, *part)
    return jax.tree.unflatten(structure, leaves), sides


def _merge(call: Any, stack: contextlib.ExitStack) -> tuple[Any, list[Any]]:
    leaves, structure = jax.tree.flatten(call, _is_whole)
    sides = []
    for framework in _FRAMEWORKS:
        parts = {
            n: p for n, p in enumerate(leaves) if isinstance(p, _Part) and p.framework is framework
        }
        if parts:
            sides.append(framework.Inside([(p.constant, p.values) for p in parts.values()], stack))
            for n, node in zip(parts, sides[-1].nodes):
                leaves[n] = node
    return jax.tree.unflatten(structure, leaves), sides


def _guarded(call: Any, is_leaf: Callable[[Any], bool]) -> Any:
    """Make the call. Objects that are not pytrees are not copies, and must come to no harm."""
    leaves, _ = jax.tree_util.tree_flatten_with_path(call, is_leaf)
    constants = {path: leaf for path, leaf in leaves if not (is_array(leaf) or is_leaf(leaf))}
    plain = {path: leaf for path, leaf in constants.items() if not isinstance(leaf, Owner)}
    owners = Snapshot([leaf.object for leaf in constants.values() if isinstance(leaf, Owner)])
    objects = Snapshot(list(plain.values()))
    objects.renew_numpy_arrays()
    marks = {path: fingerprint(leaf) for path, leaf in plain.items()}
    own = own_object(call[0])
    own_leaves = list(map(id, jax.tree.leaves(own, is_leaf)))
    try:
        result = _run(*call)
    finally:
        changed = [path for path, mark in marks.items() if fingerprint(plain[path]) != mark]
        objects.restore()
        harmed = owners.restore_if_traced()
    if changed:
        root, *path = changed[0]
        name = ("fn", "args", "kwargs")[root.idx] + jax.tree_util.keystr(tuple(path))
        raise ValueError(f"fn changes {name}, which is not an array. {_ADVICE}")
    # An argument is a copy under `jax.jit` too, but nobody expects that of `self`.
    is_returned = any(leaf is own for leaf in jax.tree.leaves(result, lambda x: x is own))
    if harmed or not (is_returned or list(map(id, jax.tree.leaves(own, is_leaf))) == own_leaves):
        raise ValueError(
            f"fn stores a traced array in its own object, where it would be lost. {_ADVICE}"
        )
    return result


def _refuse_hidden_arrays(result: Any) -> None:
    for path, leaf in jax.tree_util.tree_flatten_with_path(result)[0]:
        if not is_array(leaf) and tracers_in(leaf):
            raise TypeError(
                f"fn's result{jax.tree_util.keystr(path)} is a {type(leaf).__name__} that holds "
                "arrays but is not a pytree; return a tuple or a dict, or register the class, as "
                "jax.tree_util.register_dataclass does"
            )
