"""The object behind a method, or a callable model, when it is not a pytree."""

import functools
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from jax.tree_util import Partial, all_leaves

from jaxpool._calls import keras, linen, nnx
from jaxpool._calls.objects import attributes, fingerprint, is_open, may_change


def as_argument(fn: Callable[..., Any]) -> Any:
    """`fn` as a callable pytree, in which a method's object and a partial's arguments count."""
    if type(fn) is functools.partial:
        return Partial(_apply, as_argument(fn.func), *fn.args, **fn.keywords)
    owner = fn.__self__ if inspect.ismethod(fn) else fn
    has_state = keras.reads_variables(fn) or nnx.is_node(owner) or linen.is_node(owner)
    if all_leaves([owner]) and not has_state:
        return Owner(fn, owner)
    return Partial(fn.__func__, owner) if inspect.ismethod(fn) else fn


def own_object(fn: Any) -> Any:
    """The callable or the method's object in what `as_argument` gave."""
    if not isinstance(fn, Partial) or not fn.args:
        return fn
    return own_object(fn.args[0]) if fn.func is _apply else fn.args[0]


def _apply(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return fn(*args, **kwargs)


class Owner:
    """Calls `fn`. Like `jax.jit` it leaves the object alone, but it watches what `fn` may read.

    A trainer also holds logs, counters and data, which change all the time and do not matter.
    """

    def __init__(self, fn: Callable[..., Any], owner: Any) -> None:
        self._fn = fn
        self.object = owner
        self._watched = _names_in(fn, type(owner)) if is_open(owner) else set()
        self._scratch: dict[str, object] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        before = self.state()
        result = self._fn(*args, **kwargs)
        # What tracing itself changes, such as a count of traces, must not cause the next trace.
        self._scratch |= {n: before[n] for n, after in self.state().items() if after != before[n]}
        return result

    def state(self) -> dict[str, object]:
        if not self._watched:
            return keras.settings(self.object)
        found = attributes(self.object)
        return {
            name: self._scratch[name] if name in self._scratch else _fingerprint(found.get(name))
            for name in self._watched
        }


def _fingerprint(value: Any) -> object:
    return fingerprint(keras.contents(value) if keras.is_node(value) else value, read_numpy=False)


def _names_in(fn: Callable[..., Any], kind: type) -> set[str]:
    """The names in the code of `fn`, and of the methods and nearby functions that it names."""
    names: set[str] = set()
    waiting: list[Any] = [fn.__func__ if inspect.ismethod(fn) else kind.__call__]
    seen = set()
    while waiting:
        function = _function(waiting.pop())
        if function is not None and function not in seen:
            seen.add(function)
            for name in _code_names(function.__code__):
                names.add(name)
                waiting += [vars(base).get(name) for base in kind.__mro__]
                neighbour = function.__globals__.get(name)
                if inspect.isfunction(neighbour) and neighbour.__module__ == function.__module__:
                    waiting.append(neighbour)
    return names


def _function(member: Any) -> Any:
    if isinstance(member, (property, functools.cached_property)):
        member = member.fget if isinstance(member, property) else member.func
    member = inspect.unwrap(member)
    return member if inspect.isfunction(member) else None


def _code_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_names(constant)


def constant_state(leaf: Any) -> object:
    """What a trace may depend on in a leaf of a call that is not traced."""
    return tuple(leaf.state().values()) if isinstance(leaf, Owner) else fingerprint(leaf)


def watch(leaf: Any, state: object) -> Callable[[], bool] | None:
    """A test that the leaf's `constant_state` is still `state`, or None if it cannot change."""
    subject = leaf.object if isinstance(leaf, Owner) else leaf
    if keras.is_node(subject):
        return keras.watch(subject) or functools.partial(_has_state, leaf, state)
    return functools.partial(_has_state, leaf, state) if may_change(subject) else None


def _has_state(leaf: Any, state: object) -> bool:
    return constant_state(leaf) == state
