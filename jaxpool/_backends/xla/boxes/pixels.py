"""Reading and adding to all channels of the pixels at indices that are data.

Images are `(..., pixels, channels)`, and indices `(..., places)` and in bounds. Leading axes of
size 1 broadcast. With `low_rank` single elements are indexed, as Apple's plugins need.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._backends.flags import Flags
from jaxpool._backends.xla.movement import scatter_gather
from jaxpool._plan.plans import Slots

_IN_BOUNDS = lax.GatherScatterMode.PROMISE_IN_BOUNDS


def read(image: Array, indices: Array, flags: Flags) -> Array:
    def read_one(image: Array, at: Array) -> Array:
        numbers = lax.GatherDimensionNumbers((1,), (0,), (0,))
        return lax.gather(image, at[:, None], numbers, (1, image.shape[1]), mode=_IN_BOUNDS)

    if flags.low_rank:
        return scatter_gather.read(
            image.mT, indices[..., None, :], Slots(image.shape[-2]), flags
        ).mT
    return _per_image(read_one, image, indices)


def add(image: Array, indices: Array, values: Array, flags: Flags) -> Array:
    def add_one(image: Array, at: Array, values: Array) -> Array:
        numbers = lax.ScatterDimensionNumbers((1,), (0,), (0,))
        return lax.scatter_add(image, at[:, None], values, numbers, mode=_IN_BOUNDS)

    if flags.low_rank:
        slots = Slots(image.shape[-2])
        return image + scatter_gather.add(values.mT, indices[..., None, :], slots, flags).mT
    return _per_image(add_one, image, indices, values)


def _per_image(access: Callable[..., Array], *arrays: Array) -> Array:
    """`access` mapped over the leading axes, without copying an array that is broadcast."""
    if arrays[0].ndim == 2:
        return access(*arrays)
    size = jnp.broadcast_shapes(*(array.shape[:1] for array in arrays))[0]
    axes = [0 if array.shape[0] == size else None for array in arrays]
    operands = (a if axis == 0 else a.reshape(a.shape[1:]) for a, axis in zip(arrays, axes))
    return jax.vmap(lambda *inner: _per_image(access, *inner), tuple(axes))(*operands)
