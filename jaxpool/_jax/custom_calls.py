"""Calling compiled code from a program, through XLA's foreign function interface."""

import contextlib
import ctypes
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from jax import Array

NEWEST_VERSION = 6
"""Up to this minor version, the interface's structures are known to hold what our handlers use in
the places where version 0.1 has it. CI runs them on the newest JAX."""


@functools.cache
def version() -> int:
    """The minor version of this JAX's interface."""
    header = Path(jax.ffi.include_dir(), "xla", "ffi", "api", "c_api.h").read_text()
    return int(re.findall(r"#define XLA_FFI_API_MINOR (\d+)", header)[0])


def register_early(registering: Callable[[], object]) -> None:
    """On import, since a deserialized executable names its handlers and is never lowered.

    A later XLA may refuse them. Before its back end starts, that would stop it from starting, so
    there they wait for the first lowering.
    """
    with contextlib.suppress(OSError):
        if version() <= NEWEST_VERSION:
            registering()


def load(path: Path) -> ctypes.CDLL:
    """A library of handlers, which then state the newest version that XLA and they both know."""
    library = ctypes.CDLL(str(path))
    library.jaxpool_state_version(min(version(), NEWEST_VERSION))
    return library


def register(target: str, handler: Any, platform: str) -> None:
    jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(handler), platform=platform)


def call(
    target: str,
    results: Any,
    arrays: Sequence[Array],
    attributes: Mapping[str, Any],
    aliases: dict[int, int] | None = None,
    has_side_effect: bool = False,
) -> Any:
    run: Callable[..., Any] = jax.ffi.ffi_call(
        target, results, input_output_aliases=aliases, has_side_effect=has_side_effect
    )
    return run(*arrays, **attributes)


def parts(equation: Any) -> tuple[dict[str, Any], dict[int, int]]:
    """The attributes and the aliases with which a call was made."""
    attributes = {name: getattr(x, "val", x) for name, x in equation.params["attributes"]}
    return attributes, dict(equation.params["input_output_aliases"])
