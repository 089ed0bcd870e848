"""A resized axis as a sparse matrix. Of a long one, the rows that repeat are kept once."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxpool._arrays.resize_weights import band, rounded_nearest
from jaxpool._plan.resizing import Scaling
from jaxpool._plan.sizes import ceil_div

_SHORT = 4096
"""A shorter axis has all its rows."""


class Table(NamedTuple):
    """A matrix from `size` inputs to `outputs`, in compressed rows with no zeros.

    Outputs a `period` apart lie `shift` inputs apart. The period from row `head` on stands for
    `skipped` more.
    """

    size: int
    outputs: int
    head: int
    period: int
    shift: int
    skipped: int
    starts: Any
    sources: Any
    weights: Any

    @property
    def rows(self) -> Any:
        """Of each entry."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @property
    def taps(self) -> int:
        return int(np.diff(self.starts).max())

    def dense(self) -> tuple[Any, Any]:
        """The sources and the weights as `(rows, taps)`, filled up with zeros."""
        places = self.rows, np.arange(len(self.sources)) - self.starts[self.rows]
        shape = (len(self.starts) - 1, self.taps)
        sources, weights = np.zeros(shape, np.int32), np.zeros(shape)
        sources[places], weights[places] = self.sources, self.weights
        return sources, weights


def shortened(s: Scaling) -> tuple[Scaling, int, int]:
    """Without some periods from its middle; how many come before those, and how many they are."""
    shift, period = s.step
    if not shift:
        return s, 0, 0
    margin = ceil_div(s.taps, shift) + 1
    skipped = min(s.size // shift, s.outputs // period) - 2 * margin - 1
    if skipped <= 0 or max(s.size, s.outputs) <= _SHORT:
        return s, 0, 0
    size, outputs = s.size - skipped * shift, s.outputs - skipped * period
    return replace(s, size=size, outputs=outputs), margin, skipped


@functools.lru_cache(maxsize=64)
def table(s: Scaling, transposed: bool) -> Table:
    short, margin, skipped = shortened(s)
    rounded = rounded_nearest(s)
    if (
        rounded is not None
        and (rounded != band(s, np.arange(s.outputs, dtype=float))[0][:, 0]).any()
    ):
        short, skipped, sources, weights = s, 0, rounded[:, None], np.ones((s.outputs, 1))
    else:
        sources, weights = band(short, np.arange(short.outputs, dtype=float))
    pair = [np.indices(sources.shape)[0][weights != 0], sources[weights != 0].astype(np.int64)]
    order = -1 if transposed else 1
    (rows, columns), (count, width) = pair[::order], (short.outputs, short.size)[::order]
    places, entries = np.unique(rows * width + columns, return_inverse=True)
    (size, outputs), (shift, period) = (
        (s.size, s.outputs)[::order],
        (s.step if s.step[0] else (s.size, s.outputs))[::order],
    )
    return Table(
        *(size, outputs, margin * period, period, shift, skipped),
        np.searchsorted(places, np.arange(count + 1) * width).astype(np.int32),
        (places % width).astype(np.int32),
        np.bincount(entries, weights[weights != 0]),
    )
