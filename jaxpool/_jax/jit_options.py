"""`jax.jit`'s keywords, and what they say about each argument of a call."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

_SAMPLE: Any = jax.jit(lambda a, b: None, static_argnums=0, donate_argnums=1)
_DONATED_SKIP_STATIC = _SAMPLE.__getstate__()["global_cache_key"].donate_argnums == (0,)
"""Older versions of JAX number the donated arguments among those that are not static."""


class Selection(NamedTuple):
    """Arguments, by position and by keyword."""

    numbers: tuple[int, ...] = ()
    names: tuple[str, ...] = ()

    def holds(self, key: int | str, positional: int) -> bool:
        """A negative number counts from the last of the `positional` arguments."""
        if isinstance(key, str):
            return key in self.names
        return key in self.numbers or key - positional in self.numbers

    def union(self, other: "Selection") -> "Selection":
        return Selection(self.numbers + other.numbers, self.names + other.names)


class JitOptions(NamedTuple):
    """`others` are the keywords that select no arguments. `wraps_a_jit` says what `fn` is."""

    static: Selection
    donated: Selection
    others: dict[str, Any]
    wraps_a_jit: bool

    @classmethod
    def of(cls, fn: Callable[..., Any], keywords: dict[str, Any]) -> "JitOptions":
        """Those of `jax.jit(fn, **keywords)`, which checks them, and those of `fn` if it is one."""
        named = functools.wraps(fn, updated=())(lambda *args, **kwargs: None)
        static, donated = _selections(jax.jit(named, **keywords), 0)
        inner = getattr(fn, "__func__", fn)
        if wraps_a_jit := isinstance(inner, type(_SAMPLE)):
            more_static, more_donated = _selections(inner, inspect.ismethod(fn))
            static, donated = static.union(more_static), donated.union(more_donated)
        others = {k: v for k, v in keywords.items() if not k.startswith(("static_", "donate_"))}
        return cls(static, donated, others, wraps_a_jit)

    @property
    def keywords(self) -> dict[str, Any]:
        static = dict(zip(("static_argnums", "static_argnames"), self.static))
        donated = dict(zip(("donate_argnums", "donate_argnames"), self.donated))
        return static | donated | self.others


def _selections(jitted: Any, bound: int) -> tuple[Selection, Selection]:
    """A `jit` shows its settings only in what it pickles. The first `bound` arguments are given."""

    def selection(numbers: Any, names: Any) -> Selection:
        free = (n - bound * (n >= 0) for n in numbers or () if not 0 <= n < bound)
        return Selection(tuple(free), tuple(names or ()))

    state = jitted.__getstate__()
    key = state["global_cache_key"]
    static, donated = state["static_argnums"], key.donate_argnums or ()
    for number in sorted(static) if _DONATED_SKIP_STATIC else ():
        donated = [n + (n >= number) for n in donated]
    return selection(static, state["static_argnames"]), selection(donated, key.donate_argnames)
