"""Padding that reflects, repeats or wraps the data."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from jaxpool._arrays.coverage import as_index
from jaxpool._arrays.edge_indices import sources
from jaxpool._jax.jit import compiled
from jaxpool._ops.pooling import unravel
from jaxpool._plan.axis import Axes
from jaxpool._plan.edges import Edges
from jaxpool._primitives.indexing import copy_edges


@compiled("edges", "lowering")
def extend(x: Array, edges: Edges, lowering: str) -> Array:
    """`x` in its frames or, if `edges` is transposed, the sum of each element's copies."""
    extended: Array = copy_edges(x, plan=edges, lowering=lowering)
    return extended


def extend_mask(mask: Array, edges: Edges, lowering: str) -> Array:
    """A copy of an element that is left out is left out too."""
    frames = tuple(frame for frame in edges.frames if mask.shape[frame.position] != 1)
    return extend(mask, replace(edges, frames=frames), lowering) if frames else mask


@compiled("edges", "axes")
def copied_elements(indices: Array, edges: Edges, axes: Axes) -> Array:
    """Row-major indices over the extended `axes`, as those of the elements that were copied."""
    frames = {frame.position: frame for frame in edges.frames}
    copied = as_index(0)
    for axis, place in zip(axes, unravel(jnp.maximum(indices, 0), [axis.size for axis in axes])):
        frame = frames.get(axis.position)
        copied *= as_index(frame.size if frame else axis.size)
        copied += sources(frame, place) if frame else place
    return jnp.where(indices < 0, -1, copied)
