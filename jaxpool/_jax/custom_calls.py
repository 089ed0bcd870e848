"""Calling compiled code from a program: XLA's foreign function interface, and embedded PTX."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax import Array

PTX_UNTRIED = "" if jax.__version__ == "0.11.2" else "the CUDA kernels need JAX 0.11.2"
"""The call that embeds PTX is internal to XLA, so it is used only where it has been run."""


def register(target: str, handler: Any, platform: str) -> None:
    jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(handler), platform=platform)


def call(target: str, results: Any, arrays: Sequence[Array], attributes: Mapping[str, Any]) -> Any:
    run: Callable[..., Any] = jax.ffi.ffi_call(target, results)
    return run(*arrays, **attributes)


def call_ptx(
    ptx: str, entry: str, blocks: int, threads: int, results: Sequence[Any], arrays: Sequence[Array]
) -> Sequence[Array]:
    """Launch `entry`, whose parameters point at `arrays` and then at `results`."""
    # XLA reads this as an MLIR dictionary.
    escaped = re.sub(r'["\\\n\t]', lambda match: f"\\{ord(match[0]):02X}", ptx)
    sizes = dict(grid_x=blocks, grid_y=1, grid_z=1, block_x=threads, block_y=1, block_z=1)
    outputs = ", ".join(f"{len(arrays) + n} : i32" for n in range(len(results)))
    fields = [
        f'name = "{entry}", kernel_type = "ptx", kernel_data = "{escaped}"',
        *(f"{name} = {size} : i32" for name, size in sizes.items()),
        f"shared_mem_bytes = 0 : i32, output_indices = [{outputs}]",
    ]
    return jax.ffi.ffi_call(
        "__gpu$xla.gpu.ptx",
        results,
        custom_call_api_version=1,
        legacy_backend_config=f"{{{', '.join(fields)}}}",
    )(*arrays)
