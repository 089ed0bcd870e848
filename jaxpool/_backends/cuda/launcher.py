"""The CUDA kernels: whether they can run here, and specializing one into a program."""

import functools
import hashlib
import itertools
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpool._backends.cuda import machine
from jaxpool._backends.kernels import turned_off
from jaxpool._jax import custom_calls
from jaxpool._jax.top_level import apart

FOLDER = Path(__file__).parent / "src"
_OPTIONS = ("--std=c++17", "-default-device", f"-I{FOLDER}")


class Kernel(NamedTuple):
    """The file `name`.cu, with the C++ declarations that it is specialized on.

    Its registers are limited so that `resident` blocks fit a multiprocessor.
    """

    name: str
    declarations: tuple[str, ...]
    blocks: int
    threads: int
    resident: int = 0

    def source(self, entry: str) -> str:
        bounds = f"kThreads, {self.resident}" if self.resident else "kThreads"
        return "\n".join(
            [
                '#include "geometry.cuh"',
                f'#define KERNEL extern "C" __global__ void __launch_bounds__({bounds}) {entry}',
                f"constexpr int kThreads = {self.threads};",
                *self.declarations,
                f'#include "{self.name}.cu"',
            ]
        )


def absence() -> str:
    """Why the kernels cannot be used, or nothing."""
    return turned_off() or _failed_step()


@functools.cache
def _failed_step() -> str:
    try:
        machine.toolchain()
        return machine.register() or apart(_trial)
    except (OSError, AttributeError, RuntimeError) as error:
        return str(error).splitlines()[0]


def _trial() -> str:
    """Every step from compiling to launching, on a kernel that writes one number."""
    result = jax.ShapeDtypeStruct((), np.int32)
    placed = jax.sharding.SingleDeviceSharding(machine.gpus()[0])
    (written,) = jax.jit(lambda: call(Kernel("trial", (), 1, 32), [result]), out_shardings=placed)()
    return "a trial kernel gave a wrong result" * (int(written) != 32)


def call(kernel: Kernel, results: Sequence[Any], *arrays: Array) -> Sequence[Array]:
    entry, image = compiled(kernel, machine.toolchain())
    sizes = dict(blocks=np.int64(kernel.blocks), threads=np.int64(kernel.threads))
    outputs: Sequence[Array] = custom_calls.call(
        machine.TARGET, results, arrays, dict(image=image, entry=entry, **sizes)
    )
    return outputs


def prepare(kernels: Iterable[Kernel]) -> None:
    """Compiles them side by side."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(compiled, set(kernels), itertools.repeat(machine.toolchain())))


@functools.lru_cache(maxsize=2048)
def compiled(kernel: Kernel, toolchain: machine.Toolchain) -> tuple[str, bytes]:
    """The entry point's name, which profiles show, and its image."""
    compiler, architecture = toolchain
    digest = hashlib.sha256(repr((kernel, architecture, _sources())).encode())
    entry = f"jaxpool_{kernel.name}_{digest.hexdigest()[:16]}"
    return entry, compiler.compile(kernel.source(entry), architecture, _OPTIONS)


@functools.cache
def _sources() -> str:
    """A digest, so that the kernels of a program from another release have other names."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(FOLDER.iterdir())))).hexdigest()
