"""Joining and slicing along one axis by a kernel, which unlike XLA's copies uses every thread."""

import math
from collections.abc import Sequence

import jax
from jax import Array

from jaxpool._backends.cpu import library
from jaxpool._plan.sizes import with_sizes


def joined(pieces: Sequence[tuple[Array, range]], axis: int) -> Array:
    """A stretch of each array, side by side."""
    shape = pieces[0][0].shape
    inner, total = math.prod(shape[axis + 1 :]), sum(len(some) for _, some in pieces)
    result: Array = library.call(
        "join",
        jax.ShapeDtypeStruct(with_sizes(shape, {axis: total}), "float32"),
        *(x for x, _ in pieces),
        rows=math.prod(shape[:axis]),
        pieces=[
            (x.shape[axis] * inner, some.start * inner, len(some) * inner) for x, some in pieces
        ],
    )
    return result
