"""What is installed, and which devices JAX finds."""

import os
import platform
import re
from importlib import metadata

import jax

import jaxpool
from jaxpool._backends.cpu import library
from jaxpool._backends.cuda import launcher, machine
from jaxpool._check.worker import Worker, WorkerError

_PACKAGES = re.compile(
    r"jax|jaxlib|numpy|jax-(metal|mps|graft|cuda|rocm).*|(metal|apple)jax|iree-metal"
)
_FOR_JAX_METAL = (0, 5, 0)


def introduce(worker: Worker) -> bool:
    """Print the versions and the device, or what stands in the way. Say whether nothing does."""
    found = versions()
    print(f"{summary(found)}\n")
    if advice := conflict(found):
        print(advice)
        return False
    try:
        print(f"{worker.run(devices)}\n", flush=True)
    except WorkerError as error:
        print(f"JAX cannot start its default device: {error}")
        return False
    return True


def versions() -> dict[str, str]:
    found = {re.sub("[_.]", "-", d.name.lower()): d.version for d in metadata.distributions()}
    return {name: found[name] for name in sorted(found) if _PACKAGES.fullmatch(name)}


def summary(versions: dict[str, str]) -> str:
    packages = {"jaxpool": jaxpool.__version__, **versions, "Python": platform.python_version()}
    return ", ".join([*map(" ".join, packages.items()), platform.platform()])


def conflict(versions: dict[str, str]) -> str | None:
    """What to install, if jax-metal is beside a JAX that it cannot work with."""
    unfit = [
        f"{name} {version}"
        for name, version in versions.items()
        if name in ("jax", "jaxlib") and _release(version) != _FOR_JAX_METAL
    ]
    if "jax-metal" not in versions or not unfit:
        return None
    return (
        f"jax-metal {versions['jax-metal']} cannot work with {' and '.join(unfit)}: it needs "
        "0.5.0. Run\n\n    pip install jax-metal==0.1.1 jax==0.5.0 jaxlib==0.5.0\n\n"
        "and set ENABLE_PJRT_COMPATIBILITY=1, or uninstall jax-metal and use jax-mps."
    )


def devices() -> str:
    device = jax.devices()[0]
    no_accelerator = " JAX found no accelerator." * (device.platform == "cpu")
    where = f"{device.device_kind} ({device.platform}), with {os.cpu_count()} CPU cores"
    return f"Default device: {where}.{no_accelerator} {_kernels()}"


def _kernels() -> str:
    if machine.gpus():
        absence = launcher.absence()
        return f"CUDA kernels: none, since {absence}." if absence else "CUDA kernels: in use."
    found = library.kernels()
    if found.absence:
        return f"CPU kernels: none, since {found.absence}."
    return f"CPU kernels: {found.instruction_set}."


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
