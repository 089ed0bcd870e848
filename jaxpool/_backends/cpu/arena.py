"""Keeping the arrays that only kernels touch in an arena, whose pages outlast a run.

XLA maps its own temporaries anew for each run, and the system has to zero them. The calls that use
the arena pass a lease on it along a chain, which fixes their order.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpool._backends.cpu import library

TYPES = ("float32", "int32", "uint8")
"""In the order of `Type` in call.h."""
_LEASE = jax.ShapeDtypeStruct((1,), np.int32)
_LINE = 64


class Kept(NamedTuple):
    """An array in the arena."""

    offset: int
    size: int
    dtype: Any

    @property
    def end(self) -> int:
        """An odd number of lines on, so that neighbours do not compete for the cache's sets."""
        return int(self.offset + (-(-self.size * self.dtype.itemsize // _LINE) | 1) * _LINE)


def lowest_room(aval: Any, taken: Iterable[Kept]) -> Kept:
    kept = Kept(0, aval.size, aval.dtype)
    for other in sorted(taken):
        if kept.end > other.offset:
            kept = kept._replace(offset=max(kept.offset, other.end))
    return kept


class Chain:
    """So many `calls`, which are to be made in order."""

    def __init__(self, calls: int, size: int) -> None:
        self._left, self._size, self._lease = calls, size, list[Array]()

    def call(
        self,
        attributes: Mapping[str, Any],
        operands: Sequence[Any],
        results: Sequence[Any],
        aliases: Mapping[int, int],
    ) -> list[Any]:
        """Operands and results may be `Kept`. Only the others' `aliases` count."""
        self._left -= 1
        given, wanted = (
            [n for n, x in enumerate(arrays) if not isinstance(x, Kept)]
            for arrays in (operands, results)
        )
        own = {
            given.index(a): wanted.index(b)
            for a, b in aliases.items()
            if a in given and b in wanted
        }
        *made, lease = library.call(
            attributes["handler"],
            [*(results[n] for n in wanted), _LEASE],
            *(operands[n] for n in given),
            *self._lease,
            aliases=own | ({len(given): len(wanted)} if self._lease else {}),
            has_side_effect=True,  # XLA must neither merge nor drop a link
            arena=(self._size, not self._lease, not self._left),
            kept_operands=_places(operands),
            kept_results=_places(results),
            **{name: value for name, value in attributes.items() if name != "handler"},
        )
        self._lease = [lease]
        return [x if isinstance(x, Kept) else made.pop(0) for x in results]


def _places(arrays: Sequence[Any]) -> list[tuple[int, ...]]:
    kept = ((n, x) for n, x in enumerate(arrays) if isinstance(x, Kept))
    return [(n, x.offset, x.size, TYPES.index(x.dtype.name)) for n, x in kept]
