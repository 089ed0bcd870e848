"""Whether a trace is under way, and leaving it."""

import concurrent.futures
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend import core

Result = TypeVar("Result")


def apart(function: Callable[[], Result]) -> Result:
    """Its result on a thread of its own, outside the caller's trace, mesh and settings."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def is_top_level() -> bool:
    return bool(_trace_state() == _top_level_state())


def _trace_state() -> Any:
    owner: Any = core if hasattr(core, "get_opaque_trace_state") else jax.core
    return owner.get_opaque_trace_state(convention="flax")


@functools.cache
def _top_level_state() -> Any:
    return apart(_trace_state)
