"""Setting the CUDA kernels up on this machine, and saying which step failed."""

import ctypes
import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxpool._backends.cuda import nvrtc
from jaxpool._backends.kernels import OLDEST_PTX, setting, turned_off
from jaxpool._jax import custom_calls

TARGET = "jaxpool_launch"
LAUNCHER = Path(__file__).with_name("libjaxpool.launcher.so")
_OLDEST = 80
_H100, _H100_MULTIPROCESSORS = 90, 132


class Toolchain(NamedTuple):
    compiler: nvrtc.Compiler
    architecture: str


def gpus() -> list[Any]:
    return [device for device in jax.local_devices() if device.platform == "gpu"]


def multiprocessors() -> int:
    return min((gpu.core_count for gpu in gpus()), default=_H100_MULTIPROCESSORS)


def capability() -> int:
    """Of the oldest GPU, such as 80."""
    return min((int(gpu.compute_capability.replace(".", "")) for gpu in gpus()), default=_H100)


@functools.cache
def register() -> str:
    """Hands the launcher to XLA, or says why not."""
    if not LAUNCHER.exists():
        return "jaxpool was installed without its CUDA launcher"
    try:
        custom_calls.register(TARGET, custom_calls.load(LAUNCHER).jaxpool_launch, "CUDA")
    except (OSError, AttributeError, RuntimeError) as error:
        return f"the launcher did not load ({error})"
    return ""


def toolchain() -> Toolchain:
    """Raises an `OSError` that says what is lacking."""
    # ROCm's devices name an architecture there, such as gfx90a.
    names = [str(getattr(gpu, "compute_capability", "")).replace(".", "") for gpu in gpus()]
    if not names or not all(name.isdigit() and int(name) >= _OLDEST for name in names):
        raise OSError("the kernels need NVIDIA GPUs of compute capability 8.0 or later")
    return _toolchain(frozenset(map(int, names)), setting() == OLDEST_PTX)


@functools.cache
def _toolchain(capabilities: frozenset[int], oldest: bool) -> Toolchain:
    """Machine code runs on any driver of its major version. PTX needs one as new as its NVRTC."""
    driver = _driver_version()
    if (compiler := nvrtc.newest(driver[0])) is None:
        raise OSError(f"no NVRTC for the driver's CUDA {driver[0]} is installed")
    known = max(n for n in compiler.capabilities if n <= min(capabilities))
    if capabilities == {known} and not oldest:
        return Toolchain(compiler, f"sm_{known}")
    if compiler.version > driver:
        versions = ("{}.{}".format(*version) for version in (compiler.version, driver))
        raise OSError("NVRTC {} is newer than the driver's CUDA {}".format(*versions))
    return Toolchain(compiler, OLDEST_PTX if oldest else f"compute_{known}")


def _driver_version() -> tuple[int, int]:
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number := ctypes.c_int()))
    return number.value // 1000, number.value % 1000 // 10


if not turned_off():
    custom_calls.register_early(register)
