"""Which element each place of a frame holds, by arithmetic that Apple's plugins accept."""

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._arrays.coverage import as_index
from jaxpool._plan.edges import Frame


def sources(frame: Frame, places: Array) -> Array:
    """`places` count from the frame's start."""
    size = as_index(frame.size)
    if frame.mode == "edge":
        return jnp.clip(places + as_index(frame.start), 0, size - 1)
    length = as_index(frame.period)
    places = places + as_index(frame.start)
    phase = places - lax.div(places, length) * length
    phase = jnp.where(phase < 0, phase + length, phase)
    return jnp.where(phase < size, phase, length - phase - int(frame.mode == "symmetric"))
