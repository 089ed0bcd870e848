"""Saying which of the user's operations Core ML cannot take."""

import contextlib
import re
import traceback
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jaxpool._jax.jit import SCOPE_PREFIX
from jaxpool._rewrite.graph import walk
from jaxpool.apple._coreml.ranks import MOST_AXES

_TYPES = ("float32", "float16", "int32", "int16", "int8", "uint16", "uint8", "bool")


def check_arrays(program: Any, names: Sequence[str]) -> None:
    """Refuse ranks and types that Core ML lacks. `names` are those of the inputs."""
    for name, aval in zip(names, program.in_avals):
        _check(f"input {name}", aval)
    for node in walk(program):
        for value in node.outputs:
            _check(_label(node.scope, node.name), value.aval)


@contextlib.contextmanager
def naming_the_operation() -> Iterator[None]:
    """stablehlo-coreml's errors do not say what it was converting, but their tracebacks do."""
    try:
        yield
    except (ValueError, NotImplementedError) as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        blocks = [frame for frame in frames if frame.f_code.co_name == "process_block"]
        if not blocks:
            raise
        operation = blocks[-1].f_locals["op"].operation
        *scopes, primitive = re.findall(r'"(.*?)"|$', str(operation.location))[0].split("/")
        raise _refusal(_label(scopes, primitive or operation.name), str(error)) from error


def _check(what: str, aval: Any) -> None:
    if str(aval.dtype) not in _TYPES:
        raise _refusal(what, f"it has type {aval.dtype}; Core ML has {', '.join(_TYPES)}")
    if aval.ndim > MOST_AXES:
        reason = f"it needs an array of shape {aval.shape}; Core ML has at most {MOST_AXES} axes"
        raise _refusal(what, reason)


def _label(scopes: Iterable[str], primitive: str) -> str:
    """Our outermost operation around a primitive, or else the primitive."""
    ours = (scope.partition(SCOPE_PREFIX)[2].rstrip(")") for scope in scopes)
    return next(filter(None, ours), primitive)


def _refusal(what: str, reason: str) -> ValueError:
    return ValueError(f"cannot convert {what} to Core ML: {reason}")
