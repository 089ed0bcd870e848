"""`to_lax`: a function with our operations turned into stock ones."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from jaxpool._calls import Caller
from jaxpool._jax.jit import tracing_afresh
from jaxpool._rewrite.rewriter import Rewriter
from jaxpool._to_lax.operations import RULES

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def to_lax(fn: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`fn`, made only of stock lax primitives, for tools that read JAX programs.

    A convolution becomes a `lax.conv_general_dilated` and a pool a `lax.reduce_window`. Converters
    such as jax2onnx, `jet` and `checkify` then see what they would see in code written with lax.
    Ties, NaN and derivatives are lax's from there on.

    The result is not compiled: it traces `fn` on every call. Only the arrays among the arguments
    are traced, and objects are updated as by `accelerate`.

    Args:
        fn: A function that could be traced, a method or a callable model.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxpool as jp
        >>> pool = jp.to_lax(lambda x: jp.avg_pool(x, 2, layout="W"))
        >>> [str(step.primitive) for step in jax.make_jaxpr(pool)(jnp.ones(4)).eqns]
        ['reduce_window_sum', 'div']
    """
    caller = Caller(fn)

    @functools.wraps(fn, updated=())
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        result: Result = caller(_rewritten, args, kwargs)
        return result

    return wrapper


def _rewritten(pure: Callable[[Any], Any], call: Any) -> Any:
    with tracing_afresh():
        return Rewriter(RULES).call(pure, call)
