"""`jax.jit` for calls in which only some leaves are traced."""

import contextvars
import functools
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import jax

from jaxpool._accelerate.retracing import Retracing
from jaxpool._accelerate.rules import rewriter
from jaxpool._accelerate.splits import Split, counts_steps
from jaxpool._calls import Caller, Static, arguments
from jaxpool._fusion import fused
from jaxpool._jax import cuda_graphs
from jaxpool._jax.jit_options import JitOptions
from jaxpool._jax.pytrees import trace
from jaxpool._jax.top_level import is_top_level

_REMEMBERED = 256

_Pure: TypeAlias = Callable[[Any], Any]


@dataclass(eq=False)
class _Family:
    """What the calls with one structure have in common. Places are those among its leaves."""

    structure: Any
    compiled: Any = None
    outermost: Any = None
    traced_numbers: Container[int] = ()
    token: object = field(default_factory=object)
    last: Split | None = None

    @property
    def jitted(self) -> Any:
        return (
            self.outermost if self.outermost is self.compiled or is_top_level() else self.compiled
        )


_tracing: contextvars.ContextVar[tuple[_Pure, Any]] = contextvars.ContextVar("tracing")
"""The function and the call at hand. JAX would keep them alive as static arguments."""


class Programs:
    """Runs calls of `fn`, rewritten and compiled, and keeps the programs."""

    def __init__(
        self, fn: Callable[..., Any], caller: Caller, lowering: str, options: JitOptions
    ) -> None:
        self.fn, self.lowering, self.options, self._caller = fn, lowering, options, caller
        caller.donates = any(options.donated)
        self._has_static = any(options.static)
        self._retracing = Retracing(fn)
        self._family = functools.lru_cache(_REMEMBERED)(_Family)
        self._only_family: _Family | None = None

    def call(self, args: Any, kwargs: Any) -> Any:
        if self._has_static:
            args, kwargs = self._marked(args, kwargs)
        return self._caller(self._execute, args, kwargs)

    def suits_jit(self, args: Any, kwargs: Any) -> bool:
        """Whether `jax.jit` would trace just what we do, and has no object to look after."""

        def suits(pure: _Pure, call: Any) -> bool:
            *_, split = self._look_up(call)
            return max(split.constant_places, default=-1) < len(jax.tree.leaves(call[0]))

        args, kwargs = self._marked(args, kwargs)
        return not self._caller.has_nodes(args, kwargs) and self._caller.stage(suits, args, kwargs)

    def trace(self, args: Any, kwargs: Any) -> tuple[Any, Callable[..., Any]]:
        """The traced program, and what calls its compiled form, without the static arguments."""
        args, kwargs = self._marked(args, kwargs)
        static = {key: value for key, value in arguments(args, kwargs) if isinstance(value, Static)}

        def staged(pure: _Pure, call: Any) -> Any:
            family, leaves, split = self._look_up(call)
            return _apply(family.jitted.trace, pure, call, leaves, split), split.key

        traced, key = self._caller.stage(staged, args, kwargs)

        def run(compiled: Any, args: Any, kwargs: Any) -> Any:
            def execute(pure: _Pure, call: Any) -> Any:
                _, leaves, split = self._look_up(call)
                if split.key != key:
                    raise TypeError(
                        "the arguments differ in structure, or in a value that is not an array, "
                        "from those that this was compiled for; pass what changes as an array"
                    )
                results, arrays = compiled(*_operands(leaves, split))
                return results.filled(jax.tree.leaves(arrays), leaves)

            args = list(args)
            for place, value in static.items():
                if isinstance(place, int):
                    args.insert(place, value)
            named = {name: value for name, value in static.items() if isinstance(name, str)}
            return self._caller(execute, tuple(args), kwargs | named)

        return traced, run

    def _marked(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        def marked(key: int | str, value: Any) -> Any:
            return Static(value) if self.options.static.holds(key, len(args)) else value

        return tuple(map(marked, range(len(args)), args)), {k: marked(k, kwargs[k]) for k in kwargs}

    def _execute(self, pure: _Pure, call: Any) -> Any:
        family, leaves, split = self._look_up(call)
        results, arrays = _apply(family.jitted, pure, call, leaves, split)
        return results.filled(arrays if type(arrays) is list else jax.tree.leaves(arrays), leaves)

    def _look_up(self, call: Any) -> tuple[_Family, list[Any], Split]:
        # Matching a known structure is quicker than building one, but only as long as it matches.
        if (family := self._only_family) is not None:
            try:
                leaves = family.structure.flatten_up_to(call)
            except ValueError:
                pass
            else:
                if (last := family.last) is not None and last.suits(leaves):
                    return family, leaves, last
        leaves, structure = jax.tree.flatten(call)
        family = self._family(structure)
        self._only_family = family if self._family.cache_info().currsize == 1 else None
        if family.compiled is None:
            steps = {n for n, counts in enumerate(counts_steps(call)) if counts}
            family.traced_numbers = range(len(leaves)) if self.options.wraps_a_jit else steps
            family.compiled, family.outermost = self._jit(*call)
        if (last := family.last) is None or not last.suits(leaves):
            last = family.last = Split(leaves, family.token, family.traced_numbers)
        return family, leaves, last

    def _jit(self, fn: Any, args: Any, kwargs: Any) -> Any:
        """Of a key and the leaves, with the options spread from the arguments over those.

        The second of the two is for calls outside any trace.
        """
        donated = _for_leaves(False, fn)
        for key, value in arguments(args, kwargs):
            donated += _for_leaves(self.options.donated.holds(key, len(args)), value)
        options = dict(self.options.others)
        if (given := options.get("in_shardings")) is not None:
            dynamic = tuple(value for value in args if not isinstance(value, Static))
            placed = _for_leaves(tuple(given) if isinstance(given, list) else given, dynamic)
            options["in_shardings"] = (*_for_leaves(None, fn), *placed, *_for_leaves(None, kwargs))
        if (given := options.get("out_shardings")) is not None:
            options["out_shardings"] = (None, (given, None))

        def accelerated(key: object, *operands: Any) -> Any:
            return self._trace(operands, as_tree=given is not None)

        places = [place for place, donates in enumerate(donated, 1) if donates]
        jit = functools.partial(jax.jit, accelerated, static_argnums=0, donate_argnums=places)
        plain, graphed = jit(**options), cuda_graphs.requested(options)
        return plain, plain if graphed is options else jit(**graphed)

    def _trace(self, operands: Sequence[Any], as_tree: bool) -> Any:
        """The result's skeleton, and its arrays: in a list, or where they lie in the result."""
        pure, call = _tracing.get()
        given, structure = jax.tree.flatten(call)
        leaves = [leaf if x is None else x for leaf, x in zip(given, operands)]
        traced = trace(pure, structure, leaves)
        self._retracing.record(*jax.tree.unflatten(structure, leaves))
        arrays = fused(functools.partial(rewriter(self.lowering).run, traced.jaxpr), *traced.arrays)
        return traced.results, traced.results.without_constants(arrays) if as_tree else arrays


def _apply(jitted: Any, pure: _Pure, call: Any, leaves: list[Any], split: Split) -> Any:
    reset = _tracing.set((pure, call))
    try:
        return jitted(split.key, *_operands(leaves, split))
    finally:
        _tracing.reset(reset)


def _operands(leaves: list[Any], split: Split) -> list[Any]:
    operands = leaves.copy()
    for place in split.constant_places:
        operands[place] = None
    return operands


def _for_leaves(prefix: Any, tree: Any) -> list[Any]:
    """The entry of `prefix`, which may be None, that lies over each leaf of `tree`."""
    found: list[Any] = []

    def spread(entry: Any, part: Any) -> None:
        found.extend(entry for _ in jax.tree.leaves(part))

    jax.tree.map(spread, prefix, tree, is_leaf=lambda entry: entry is None)
    return found
