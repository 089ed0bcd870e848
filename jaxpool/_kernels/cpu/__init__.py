"""The C++ kernels for CPUs: finding the build that suits this processor, and calling it."""

import ctypes
import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxpool._jax import custom_calls
from jaxpool._kernels import switch
from jaxpool._plan.axis import Axes

MOST_AXES = 3
_LANES = {"avx512": 16, "avx2": 8, "neon": 4}
_HANDLERS = ("pool", "convolve", "transpose")
_FOLDER = Path(__file__).parent


class Kernels(NamedTuple):
    """The instruction set in use, or else why there is none."""

    instruction_set: str = ""
    absence: str = ""

    @property
    def lanes(self) -> int:
        """How many floats a vector holds."""
        return _LANES[self.instruction_set]


@functools.cache
def _load() -> tuple[list[str], str]:
    """The instruction sets whose handlers XLA has taken, and why it has none."""
    if not _library("processor").exists():
        return [], "jaxpool was installed without its kernels"
    loaded, absence = [], "the kernels need a processor with AVX2"
    try:
        query = ctypes.CDLL(str(_library("processor"))).jaxpool_instruction_sets
        query.restype = ctypes.c_char_p
        for name in reversed(query().decode().split()):
            library = ctypes.CDLL(str(_library(name)))
            for handler in _HANDLERS:
                function = getattr(library, f"jaxpool_{handler}")
                custom_calls.register(f"jaxpool_{handler}_{name}", function, "cpu")
            loaded.insert(0, name)
    except (OSError, AttributeError, RuntimeError) as error:
        absence = f"the kernels did not load ({error})"
    return loaded, absence


def instruction_sets() -> list[str]:
    """Those that were built and that this processor has, the fastest first."""
    return _load()[0]


def kernels() -> Kernels:
    if turned_off := switch.objection():
        return Kernels(absence=turned_off)
    setting, (usable, absence) = switch.setting(), _load()
    if setting not in ("1", "true", "on", *(usable or _LANES)):
        allowed = ", ".join(["0", "1", *usable])
        raise ValueError(f"JAXPOOL_KERNELS must be one of {allowed} here, got {setting!r}")
    if not usable:
        return Kernels(absence=absence)
    return Kernels(setting if setting in usable else usable[0])


def geometry(axes: Axes) -> Any:
    """Six numbers for each of three axes. Leading ones of size 1 make up the count."""
    rows = [(a.size, a.window, a.stride, a.dilation, a.before, a.outputs) for a in axes]
    return np.array([(1, 1, 1, 1, 0, 1)] * (MOST_AXES - len(axes)) + rows, np.int64).ravel()


def call(handler: str, results: Any, *arrays: Array, **attributes: Any) -> Any:
    target = f"jaxpool_{handler}_{kernels().instruction_set}"
    return custom_calls.call(target, results, arrays, attributes)


def _library(name: str) -> Path:
    return _FOLDER / f"libjaxpool.{name}.so"


# A deserialized executable names its handlers, and never passes through our lowering.
if not switch.objection():
    _load()
