"""Arrays and their element types."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._arguments.values import refuse_tracer
from jaxpool._plan.axis import Axes
from jaxpool._plan.footprints import RUN_LIMIT, Footprint, tap_runs
from jaxpool._plan.sizes import Shape

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
# float8_e8m0fnu has no zero.
_FLOATS_8 = [name for name in dir(jnp) if name.startswith("float8_") and "m0" not in name]
_FLOATS = [*_FLOATS_8, "bfloat16", "float16", "float32", "float64"]
_REAL_TYPES = frozenset(jnp.dtype(name) for name in ("bool", *_INTEGERS, *_FLOATS))
_ALL_TYPES = _REAL_TYPES | {np.dtype(np.complex64), np.dtype(np.complex128)}


def array(name: str, value: Any, *, complex_ok: bool = False) -> Array:
    if not isinstance(value, jax.Array):
        try:
            if value is None:
                raise TypeError("it is None")
            value = jnp.asarray(value)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"{name} must be an array of numbers, got {type(value).__name__}: {error}"
            ) from None
    if value.dtype not in (_ALL_TYPES if complex_ok else _REAL_TYPES):
        kinds = "signed floats of 8 bits or more" + " or complex numbers" * complex_ok
        raise TypeError(
            f"{name} has type {value.dtype}; this operation takes booleans, integers, and {kinds}"
        )
    return value  # type: ignore[no-any-return]


def mask(name: str, value: Any, shape: Shape) -> Array:
    """Booleans that broadcast to `shape`, with its rank."""
    flags = array(name, value)
    typed_as_digits = isinstance(value, (list, tuple)) and jnp.issubdtype(flags.dtype, jnp.integer)
    if flags.dtype != bool and not (typed_as_digits and np.isin(value, (0, 1)).all()):
        raise TypeError(f"{name} must be booleans, got {flags.dtype}; pass {name}=mask != 0")
    sizes = (1,) * (len(shape) - flags.ndim) + flags.shape
    if len(sizes) != len(shape) or any(size not in (1, full) for size, full in zip(sizes, shape)):
        raise ValueError(
            f"{name} has shape {flags.shape}, which does not broadcast to the input's {shape}; "
            "give it size 1 along the axes that it lacks, as in mask[..., None]"
        )
    return flags.astype(bool).reshape(sizes)


def footprint_of(value: Any, axes: Axes) -> Footprint | None:
    """None if it keeps every tap."""
    for leaf in jax.tree.leaves(value):
        refuse_tracer("footprint", leaf)
    flags, window = np.asarray(value), tuple(axis.window for axis in axes)
    if flags.dtype.kind not in "biuf" or not np.isin(flags, (0, 1)).all():
        raise TypeError(f"footprint must be booleans, or zeros and ones, got {value!r}")
    if flags.shape != window:
        raise ValueError(f"footprint must have the window's shape {window}, got {flags.shape}")
    if not flags.any():
        raise ValueError("footprint keeps no tap; it needs at least one that is true")
    taps = tuple(np.flatnonzero(flags).tolist())
    if (runs := len(tap_runs(taps, axes))) > RUN_LIMIT:
        raise ValueError(
            f"footprint has {runs} runs of neighbouring taps; the limit is {RUN_LIMIT}"
        )
    return None if flags.all() else taps


def element_type(name: str, value: Any) -> Any:
    try:
        dtype = jnp.dtype(value.lower() if isinstance(value, str) else value)
    except TypeError:
        dtype = None
    if dtype not in _ALL_TYPES or dtype == np.dtype(bool):
        raise TypeError(f"{name} must be a numeric type such as float32 or int32, got {value!r}")
    return jax.dtypes.canonicalize_dtype(dtype)
