"""Checks for the kinds of argument that only Apple's vocabulary has."""

import functools
import math
import operator
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeAlias, TypeVar

import numpy as np

from jaxpool._arguments.values import integer, is_sequence, real, size
from jaxpool._plan.sizes import Shape

Check: TypeAlias = Callable[[str, Any], Any]
"""Takes an argument's name and value, and gives the clean value."""

Member = TypeVar("Member", bound=Enum)

non_negative: Check = functools.partial(integer, least=0)
signed: Check = functools.partial(integer, least=None)


def member(kind: type[Member], name: str, value: Any, *allowed: Member) -> Member:
    """A member of `kind` given as itself, its name in any spelling, or its raw value."""
    found = value if isinstance(value, kind) else _look_up(kind, value)
    if found is not None and (not allowed or found in allowed):
        return found
    names = [m.name for m in allowed] or list(kind.__members__)
    wrong_value = found is not None or type(value) in (str, int)
    shown = repr(value) if found is None else found.name
    raise (ValueError if wrong_value else TypeError)(
        f"{name} must be {'one of ' * (len(names) > 1)}{', '.join(names)} (a member of "
        f"{kind.__name__}, its name or its raw value), got {shown}"
    )


def one_of(kind: type[Member], *allowed: Member) -> Check:
    return lambda name, value: member(kind, name, value, *allowed)


def _look_up(kind: type[Member], value: Any) -> Member | None:
    if isinstance(value, (Enum, bool)):
        return None
    if isinstance(value, (np.dtype, type)):
        value = np.dtype(value).name
    if value is None or isinstance(value, str):
        key = str(value).replace("_", "").upper()
        return next((m for n, m in kind.__members__.items() if n.replace("_", "") == key), None)
    try:
        raw = operator.index(value)
    except TypeError:
        return None
    return next((m for m in kind.__members__.values() if m.value == raw), None)


def instance_of(*kinds: type) -> Check:
    def check(name: str, value: Any) -> Any:
        if not isinstance(value, kinds):
            expected = " or ".join(kind.__name__ for kind in kinds)
            raise TypeError(f"{name} must be of type {expected}, got {type(value).__name__}")
        return value

    return check


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def finite(name: str, value: Any) -> float:
    if not math.isfinite(number := real(name, value)):
        raise ValueError(f"{name} must be finite, got {number}")
    return number


def integers(name: str, value: Any, count: int, meaning: str, least: int = 1) -> tuple[int, ...]:
    if not is_sequence(value) or len(value) != count:
        raise (ValueError if is_sequence(value) else TypeError)(
            f"{name} must be {count} integers, {meaning}, got {value!r}"
        )
    return tuple(integer(name, entry, least) for entry in value)


def height_and_width(name: str, value: Any, least: int = 1) -> tuple[int, ...]:
    """A pair, or one integer for both axes."""
    entries = value if is_sequence(value) else [value]
    pair = [entries[0]] * 2 if len(entries) == 1 else entries
    return integers(name, pair, 2, "(height, width), or one for both", least)


def sizes(name: str, value: Any, meaning: str) -> Shape:
    if not is_sequence(value):
        raise TypeError(f"{name} must be a sequence of sizes ({meaning}), got {value!r}")
    return tuple(size(name, n, 0) for n in value)


def shape_of(name: str, value: Any, layout: str, *other_ranks: int) -> Shape:
    """A shape with one size for each letter of `layout`, or of one of `other_ranks`."""
    shape = sizes(name, value, layout)
    if len(shape) not in (len(layout), *other_ranks):
        ranks = " or ".join(map(str, (len(layout), *other_ranks)))
        raise ValueError(f"{name} must have rank {ranks} ({layout}), got shape {shape}")
    return shape


def batched_shape(name: str, value: Any, rank: int) -> Shape:
    """A shape of `rank` axes after any number of batch axes."""
    shape = sizes(name, value, f"{rank} or more")
    if len(shape) < rank:
        raise ValueError(f"{name} must have rank {rank} or more, got shape {shape}")
    return shape


def check_groups(name: str, groups: int, **channels: int) -> None:
    for channel_name, count in channels.items():
        if count % groups:
            raise ValueError(f"{name}={groups} must divide {channel_name}={count}")
