"""The CUDA kernels: whether they can run here, and specializing one into a program."""

import ctypes
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxpool._backends.cuda import nvrtc
from jaxpool._backends.kernels import turned_off
from jaxpool._jax import custom_calls

FOLDER = Path(__file__).parent / "src"
_CAPABILITY = "9.0"
_OPTIONS = ("--gpu-architecture=compute_90", "--std=c++17", "-default-device", f"-I{FOLDER}")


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
    return turned_off() or custom_calls.PTX_UNTRIED or _unfit_machine()


def gpus() -> list[Any]:
    return [device for device in jax.devices() if device.platform == "gpu"]


@functools.cache
def _unfit_machine() -> str:
    if {getattr(gpu, "compute_capability", None) for gpu in gpus()} != {_CAPABILITY}:
        return f"the kernels need GPUs of compute capability {_CAPABILITY}, such as the H100"
    if nvrtc.library() is None:
        return "NVRTC is not installed"
    if nvrtc.version() > (driver := _driver_version()):
        return "NVRTC {}.{} is newer than the driver's CUDA {}.{}".format(*nvrtc.version(), *driver)
    return ""


def _driver_version() -> tuple[int, int]:
    number = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    return number.value // 1000, number.value % 1000 // 10


def call(kernel: Kernel, results: Sequence[Any], *arrays: Array) -> Sequence[Array]:
    entry, ptx = compiled(kernel)
    return custom_calls.call_ptx(ptx, entry, kernel.blocks, kernel.threads, results, arrays)


@functools.lru_cache(maxsize=512)
def compiled(kernel: Kernel) -> tuple[str, str]:
    """The entry point's name, which profiles show, and the PTX."""
    entry = f"jaxpool_{kernel.name}_{hashlib.sha256(repr(kernel).encode()).hexdigest()[:12]}"
    return entry, nvrtc.to_ptx(kernel.source(entry), _OPTIONS)
