"""Tracing, lowering and compiling ahead of time."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxpool._accelerate.programs import Programs
from jaxpool._accelerate.rules import rewriter
from jaxpool._fusion import fused
from jaxpool._jax import cuda_graphs
from jaxpool._jax.top_level import is_top_level


def traced_call(programs: Programs, args: Any, kwargs: Any) -> Any:
    """JAX's own `Traced` wherever `jax.jit` takes the call, so that it exports and serializes."""
    if not programs.suits_jit(args, kwargs):
        return _Stage(*programs.trace(args, kwargs))

    @functools.wraps(programs.fn, updated=())
    def accelerated(*args: Any, **kwargs: Any) -> Any:
        return fused(lambda: rewriter(programs.lowering).call(lambda: programs.fn(*args, **kwargs)))

    keywords = programs.options.keywords
    keywords = cuda_graphs.requested(keywords) if is_top_level() else keywords
    return jax.jit(accelerated, **keywords).trace(*args, **kwargs)


class _Stage:
    """One of JAX's stages, of a call that has constants or a framework's objects."""

    def __init__(self, stage: Any, run: Callable[..., Any]) -> None:
        self._stage, self._run = stage, run

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stage, name)

    def lower(self, **options: Any) -> "_Stage":
        return _Stage(self._stage.lower(**options), self._run)

    def compile(self, *args: Any, **options: Any) -> "_Stage":
        return _Stage(self._stage.compile(*args, **options), self._run)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._stage, args, kwargs)
