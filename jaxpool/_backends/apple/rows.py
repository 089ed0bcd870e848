"""The rows of adaptive bins, without a gather."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.bin_indices import Lookup
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import Method
from jaxpool._backends.xla.movement.copy_rows import copying
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import with_sizes


def by_slices(x: Array, position: int, lookup: Lookup, flags: Flags) -> Array:
    """One slice for each run of consecutive rows."""
    dimension = position % x.ndim
    rows, real = lookup.sources(np.arange(lookup.size, dtype=np.uint32))
    breaks = (real[1:] != real[:-1]) | (real[1:] & (rows[1:] != rows[:-1] + 1))
    pieces = []
    for start, stop in itertools.pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(rows)]):
        if real[start]:
            first = int(rows[start])
            pieces.append(lax.slice_in_dim(x, first, first + stop - start, axis=dimension))
        else:
            pieces.append(jnp.zeros(with_sizes(x.shape, {dimension: stop - start}), x.dtype))
    return lax.concatenate(pieces, dimension)


METHOD = Method("slices", "", copying(by_slices), Kind.COPY_ROWS)
