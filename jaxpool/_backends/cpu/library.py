"""Finding the build of the kernels that suits this processor, and calling it."""

import ctypes
import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxpool._arrays.dtypes import is_float
from jaxpool._backends.kernels import OLDEST_PTX, needs, setting, turned_off
from jaxpool._backends.method import STATIC, Need
from jaxpool._jax import custom_calls
from jaxpool._plan.axis import Axes

MOST_AXES = 3
MOST_PHASES = 4096
"""A gradient makes a pass for each phase of the strides."""
_LANES = {"avx512": 16, "avx2": 8, "neon": 4}
_HANDLERS = (
    *("pool", "convolve", "transpose", "join", "resize", "boxes", "grid"),
    *("pass", "fused_convolve", "sequence"),
)
"""Each has a custom call of its own name, for profiles."""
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
    loaded, absence = list[str](), "the kernels need a processor with AVX2"
    try:
        query = ctypes.CDLL(str(_library("processor"))).jaxpool_instruction_sets
        query.restype = ctypes.c_char_p
        for name in reversed(query().decode().split()):
            library = custom_calls.load(_library(name))
            for handler in _HANDLERS:
                custom_calls.register(f"jaxpool_{handler}_{name}", library.jaxpool_call, "cpu")
            loaded.insert(0, name)
    except (OSError, AttributeError, RuntimeError) as error:
        absence = f"the kernels did not load ({error})"
    return loaded, absence


def instruction_sets() -> list[str]:
    """Those that were built and that this processor has, the fastest first."""
    return _load()[0]


@functools.cache
def has_sme() -> bool:
    return bool(ctypes.CDLL(str(_library("processor"))).jaxpool_has_sme())


def kernels() -> Kernels:
    if absence := turned_off():
        return Kernels(absence=absence)
    wanted, (usable, absence) = setting(), _load()
    if wanted not in ("1", "true", "on", OLDEST_PTX, *(usable or _LANES)):
        allowed = ", ".join(["0", "1", *usable, OLDEST_PTX])
        raise ValueError(f"JAXPOOL_KERNELS must be one of {allowed} here, got {wanted!r}")
    if not usable:
        return Kernels(absence=absence)
    return Kernels(wanted if wanted in usable else usable[0])


def geometry(axes: Axes) -> Any:
    """Six numbers for each of three axes. Leading ones of size 1 make up the count."""
    rows = [(a.size, a.window, a.stride, a.dilation, a.before, a.outputs) for a in axes]
    return [(1, 1, 1, 1, 0, 1)] * (MOST_AXES - len(axes)) + rows


def call(
    handler: str,
    results: Any,
    *arrays: Array,
    aliases: Any = None,
    has_side_effect: Any = False,
    **attributes: Any,
) -> Any:
    """Attributes are strings, or any nest of integers."""
    target = f"jaxpool_{handler}_{kernels().instruction_set}"
    plain = {
        name: value if isinstance(value, str) else np.array(value, np.int64).ravel()
        for name, value in attributes.items()
    }
    return custom_calls.call(
        target, results, arrays, {"handler": handler, **plain}, aliases, has_side_effect
    )


def is_target(name: str) -> bool:
    return name in (f"jaxpool_{handler}_{kernels().instruction_set}" for handler in _HANDLERS)


def _library(name: str) -> Path:
    return _FOLDER / f"libjaxpool.{name}.so"


def _takes_type(dtype: Any) -> bool:
    return is_float(dtype) and dtype.itemsize <= 4


def _offsets_fit(axes: Axes) -> bool:
    """Kernels compute 64-bit offsets for padding too, and for a few windows past the last."""
    extents = (
        a.size + abs(a.before) + (a.outputs + 16) * a.stride + a.window * a.dilation for a in axes
    )
    return bool(math.prod(extents) <= 2**16 * math.prod(max(a.size, a.outputs) for a in axes))


PRESENT = needs(Need(lambda _: not kernels().absence, lambda: kernels().absence))
FLOATS = Need(lambda p: _takes_type(p.operands[0].dtype), "it takes floats of up to 32 bits")
USABLE = (
    *PRESENT,
    STATIC,
    FLOATS,
    Need(lambda p: _offsets_fit(p.plan.axes), "strides or dilations reach far beyond the data"),
)
"""For windows."""

if not turned_off():
    custom_calls.register_early(_load)
