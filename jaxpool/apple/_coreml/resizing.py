"""Resizing as Core ML's own operations, or else as products with matrices, or gathers."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._arrays.dtypes import is_float
from jaxpool._arrays.resize_tables import table
from jaxpool._plan.resizing import Resize, Scaling
from jaxpool._plan.sizes import with_sizes
from jaxpool.apple._coreml.native import native


def takes(plan: Resize, x: Array) -> bool:
    tables = (table(scaling, plan.transposed) for scaling in plan.scalings)
    return is_float(x.dtype) and not any(t.skipped for t in tables)


def resize(x: Array, plan: Resize) -> Array:
    """Core ML resizes the last two axes of a channels-first array."""
    scalings = {scaling.position: scaling for scaling in plan.scalings}
    while scalings:
        positions = sorted(scalings)[-2:]
        some = [scalings.pop(position) for position in positions]
        if len(some) == 1 and x.ndim == 4 and positions[0] in (-3, -2):
            # The other axis of a channels-last image, so that the layout is a convolution's.
            positions = [-3, -2]
        last = range(-len(positions), 0)
        moved = jnp.moveaxis(x, positions, last)
        others, sizes = moved.shape[: last[0]], (1, *moved.shape[last[0] :])[-2:]
        images = moved.reshape(math.prod(others[:-1]), math.prod(others[-1:]), *sizes)
        images = _of_images(
            images, {last[positions.index(s.position)]: s for s in some}, plan.transposed
        )
        x = jnp.moveaxis(images.reshape(others + images.shape[last[0] :]), last, positions)
    return x


def _of_images(x: Array, scalings: dict[int, Scaling], transposed: bool) -> Array:
    shape = with_sizes(
        x.shape, {at: s.size if transposed else s.outputs for at, s in scalings.items()}
    )
    modes = {"" if transposed else _mode(s) for s in scalings.values()}
    mode = modes.pop() if len(modes) == 1 else ""
    factors = dict(
        scale_factor_height=shape[2] // x.shape[2], scale_factor_width=shape[3] // x.shape[3]
    )
    if mode == "repeating":
        return native("upsample_nearest_neighbor", shape, {"x": x}, **factors)
    if mode and not any(n % size for n, size in zip(shape, x.shape)):
        return native(
            "upsample_bilinear", shape, {"x": x}, align_corners=mode != "UNALIGN_CORNERS", **factors
        )
    if mode:
        sizes = dict(target_size_height=shape[2], target_size_width=shape[3])
        return native("resize_bilinear", shape, {"x": x}, sampling_mode=mode, **sizes)
    for at, scaling in scalings.items():
        t = table(scaling, transposed)
        shape = with_sizes(x.shape, {at: t.outputs})
        if scaling.copies and not transposed:
            x = native("gather", shape, {"x": x, "indices": jnp.asarray(t.sources)}, axis=at)
            continue
        matrix = np.zeros((t.outputs, t.size), x.dtype)
        matrix[t.rows, t.sources] = t.weights
        operands: Any = (x, matrix.T) if at == -1 else (matrix, x)
        x = native("matmul", shape, dict(zip("xy", operands)))
    return x


def _mode(s: Scaling) -> str:
    """How Core ML samples such an axis, if it can."""
    if s.copies:
        repeated = np.repeat(np.arange(s.size), s.outputs // s.size)
        return "repeating" * np.array_equal(table(s, False).sources, repeated)
    aligned, (inputs, outputs) = not s.centred, s.step
    if (
        s.filter != "linear"
        or s.taps > 2
        or inputs * (s.outputs - aligned) != outputs * (s.size - aligned)
    ):
        return ""
    return "STRICT_ALIGN_CORNERS" if aligned else "UNALIGN_CORNERS"
