"""Several calls of the kernels as one, which spares XLA's work for each call and each array."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpool._backends.cpu import library
from jaxpool._backends.cpu.arena import TYPES, Kept


class Call(NamedTuple):
    """Each array is `Kept` in the workspace, or is the number of one of the sequence's own.

    With `feeds_next`, nothing but the next call reads the result, which then need not be stored.
    """

    attributes: Mapping[str, Any]
    operands: Sequence[Kept | int]
    results: Sequence[Kept | int]
    feeds_next: bool


def is_a_pair(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether the kernels may be able to run calls with these attributes as one."""
    return (first.get("algorithm"), second.get("algorithm")) == ("direct", "small_groups")


def run(calls: Sequence[Call], operands: Sequence[Array], results: Sequence[Any]) -> list[Array]:
    """Arrays are numbered through the `operands` and then the types of the `results`."""
    own, words = [*operands, *results], dict[str, int]()

    def word(text: str) -> int:
        return words.setdefault(text, len(words))

    def place(x: Kept | int) -> tuple[int, ...]:
        number, offset, array = (len(own), x.offset, x) if isinstance(x, Kept) else (x, 0, own[x])
        return number, offset, array.size, TYPES.index(array.dtype.name)

    def described(call: Call) -> list[int]:
        numbers = list[int]()
        for arrays in call.operands, call.results:
            numbers += len(arrays), *(n for x in arrays for n in place(x))
        numbers.append(len(call.attributes))
        for name, value in call.attributes.items():
            values = [word(value)] if isinstance(value, str) else value.tolist()
            numbers += word(name), len(values), *values
        return numbers

    numbers = list[int]()
    for before, call in zip([None, *calls], calls):
        numbers += [] if before and before.feeds_next else [call.feeds_next]
        numbers += described(call)
    size = max((x.end for call in calls for x in call.results if isinstance(x, Kept)), default=4)
    types = [*results, jax.ShapeDtypeStruct((size // 4,), np.float32)]
    *made, _ = library.call("sequence", types, *operands, calls=numbers, words=" ".join(words))
    return list(made)
