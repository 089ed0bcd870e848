"""Integers, flags, names and sizes per axis."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxpool._plan.sizes import Size
from jaxpool._plan.target import LOWERINGS

Sizes: TypeAlias = int | np.integer[Any] | Sequence[int] | np.ndarray[Any, Any]
Padding: TypeAlias = str | Sizes | Sequence[str | int | Sequence[int]]
PaddingMode: TypeAlias = str | Sequence[str]

_PADDING_NAMES = ("VALID", "SAME", "SAME_LOWER", "CAUSAL", "CIRCULAR", "REFLECT")


def is_sequence(value: Any) -> bool:
    if isinstance(value, (tuple, list, range)):
        return True
    return isinstance(value, (np.ndarray, jax.Array)) and value.ndim > 0


def integer(name: str, value: Any, least: int | None = 1) -> int:
    if type(value) is not int:
        refuse_tracer(name, value)
        try:
            if isinstance(value, (bool, np.bool_)):
                raise TypeError
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if least is not None and value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def size(name: str, value: Any, least: int = 1) -> Size:
    """An integer, or a symbolic dimension of `jax.export`."""
    refuse_tracer(name, value)
    return value if hasattr(value, "dimension_as_value") else integer(name, value, least)


def real(name: str, value: Any) -> float:
    refuse_tracer(name, value)
    if isinstance(value, (np.ndarray, jax.Array)) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, got {value!r}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    refuse_tracer(name, value)
    if isinstance(value, (int, np.bool_, np.integer)) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name} must be True or False, got {value!r}")


def one_per_axis(name: str, value: Any, count: int) -> list[Any]:
    if not is_sequence(value):
        return [value] * count
    if len(value) != count:
        raise ValueError(
            f"{name} must be an integer or have one entry for each of the {count} windowed "
            f"axes, got {value!r}"
        )
    return list(value)


def per_axis(name: str, value: Any, count: int, least: int = 1) -> tuple[int, ...]:
    if type(value) is int:  # an eager call reads its arguments each time
        return (integer(name, value, least),) * count
    return tuple(integer(name, entry, least) for entry in one_per_axis(name, value, count))


def padding_per_axis(value: Any, count: int) -> list[str | tuple[int, int]]:
    """For each axis a padding's name, or the amounts before and after."""
    if isinstance(value, str):
        return [_padding_of_axis(value)] * count
    if count == 1 and is_sequence(value) and len(value) == 2 and not any(map(is_sequence, value)):
        raise ValueError(
            f"padding {value!r} has two entries for one windowed axis; for amounts before and "
            f"after it, write [({value[0]}, {value[1]})]"
        )
    return [_padding_of_axis(entry) for entry in one_per_axis("padding", value, count)]


def _padding_of_axis(entry: Any) -> str | tuple[int, int]:
    if isinstance(entry, str):
        if entry.upper() not in _PADDING_NAMES:
            raise ValueError(
                'padding must be "VALID", "SAME", "SAME_LOWER", "CAUSAL", "CIRCULAR", "REFLECT", '
                f"an integer, or per axis one of those or a (before, after) pair, got {entry!r}"
                "; padding_mode says what fills it"
            )
        return entry.upper()
    if is_sequence(entry) and len(entry) != 2:
        raise ValueError(
            f"padding for one axis must be an integer or a (before, after) pair, got {entry!r}"
        )
    before, after = entry if is_sequence(entry) else (entry, entry)
    return integer("padding", before, 0), integer("padding", after, 0)


def choice(name: str, value: Any, meanings: dict[str, str]) -> str:
    """What one of several names means, in any case."""
    if not isinstance(value, str) or value.lower() not in meanings:
        names = ", ".join(f'"{each}"' for each in meanings)
        raise ValueError(f"{name} must be one of {names}, got {value!r}")
    return meanings[value.lower()]


def lowering_name(value: Any) -> str:
    if not isinstance(value, str) or value.lower() not in LOWERINGS:
        raise ValueError(f'lowering must be "auto", "xla", "lax" or "apple", got {value!r}')
    return value.lower()


def refuse_tracer(name: str, value: Any) -> None:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{name} must be known while tracing, got a traced array; pass a Python value, or "
            "name the argument in jit's static_argnames"
        )
