"""Each operation is jitted, so that an eager call is one dispatch, and named for profiles."""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import jax

from jaxpool._jax import jaxprs
from jaxpool._plan.plans import Convolution, Pool

Function = TypeVar("Function", bound=Callable[..., Any])

SCOPE_PREFIX = "jaxpool."
_AFRESH = ContextVar("afresh", default=False)


class OperationScope(str):
    """The name of a scope, which also tells readers of the traced program what was called."""

    function: Callable[..., Any]
    static: dict[str, Any]


def operation_scope(body: Any) -> OperationScope | None:
    """The scope of the `compiled` function that a `jit` with this body is, or derives from."""
    names = (name for equation in jaxprs.opened(body).eqns for name in jaxprs.scopes(equation))
    return next((name for name in names if isinstance(name, OperationScope)), None)


def is_call_of(function: Callable[..., Any], body: Any) -> bool:
    """Whether the `jit` in `function` has this body. A derivative or a mapped form has another."""
    body = jaxprs.opened(body)
    try:
        traced = jax.make_jaxpr(function)(*(x.aval for x in body.invars))
    except (TypeError, ValueError, IndexError):
        return False
    bodies = (
        step.params["jaxpr"] for step in jaxprs.equations(traced) if jaxprs.is_plain_jit(step)
    )
    return any(str(jaxprs.opened(found)) == str(body) for found in itertools.islice(bodies, 1))


def call_of(body: Any, *functions: Callable[..., Any]) -> OperationScope | None:
    """The scope of a body that is that of one of these `compiled` functions."""
    if not (scope := operation_scope(body)) or scope.function not in functions:
        return None
    return scope if is_call_of(functools.partial(scope.function, **scope.static), body) else None


def compiled(*static: str) -> Callable[[Function], Function]:
    """`jax.jit` with the named arguments static, under the name of its plan or else its own."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def scoped(*args: Any, **kwargs: Any) -> Any:
            names = (
                a.name for a in (*args, *kwargs.values()) if isinstance(a, (Pool, Convolution))
            )
            scope = OperationScope(SCOPE_PREFIX + next(names, function.__name__.lstrip("_")))
            given = inspect.signature(function).bind(*args, **kwargs).arguments
            scope.function = call
            scope.static = {name: given[name] for name in static if name in given}
            with jax.named_scope(scope):
                return function(*args, **kwargs)

        cached = jax.jit(scoped, static_argnames=static)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if _AFRESH.get():
                fresh = functools.wraps(function)(lambda *a, **k: scoped(*a, **k))
                return jax.jit(fresh, static_argnames=static)(*args, **kwargs)
            return cached(*args, **kwargs)

        return cast(Function, call)

    return decorate


@contextlib.contextmanager
def tracing_afresh() -> Iterator[None]:
    """Keep `compiled` functions' traces out of JAX's caches, since converters patch `jax.numpy`."""
    token = _AFRESH.set(True)
    try:
        yield
    finally:
        _AFRESH.reset(token)
