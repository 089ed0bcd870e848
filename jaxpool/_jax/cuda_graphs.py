"""Having XLA replay a whole program as a CUDA graph, cuDNN's convolutions included."""

import functools
import os
from typing import Any

import jax
import numpy as np

from jaxpool._jax.top_level import apart

_OPTION = "xla_gpu_enable_command_buffer"
_COMMANDS = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONVOLUTION"


def requested(options: dict[str, Any]) -> dict[str, Any]:
    """`jax.jit`'s keywords with that request, unless the user has made one or it cannot be made.

    Only the outermost `jit` takes them.
    """
    given = options.get("compiler_options") or {}
    if _OPTION in given or _OPTION in os.environ.get("XLA_FLAGS", "") or not _are_known():
        return options
    return options | {"compiler_options": {_OPTION: _COMMANDS, **given}}


@functools.cache
def _are_known() -> bool:
    """The names of the commands depend on XLA's version."""
    if jax.default_backend() != "gpu":
        return False
    try:
        apart(lambda: jax.jit(lambda x: -x).lower(np.int32(0)).compile({_OPTION: _COMMANDS}))
    except (RuntimeError, ValueError):
        return False
    apart(_start_cudnn)
    return True


def _start_cudnn() -> None:
    """cuDNN cannot start during a capture, where a program from the persistent cache meets it."""
    convolve = jax.jit(lambda x: jax.lax.conv(x, x, (1, 1), "SAME"), compiler_options={_OPTION: ""})
    for device in jax.local_devices():
        convolve(jax.device_put(np.ones((8, 8, 3, 3), np.float32), device)).block_until_ready()
