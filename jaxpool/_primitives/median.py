"""The two middle elements of each window. Their derivative follows the taps that hold them.

Both primitives take a mask as an optional last operand. What they give for a window with no real
element is arbitrary.
"""

import math
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.coverage import as_index, window_starts
from jaxpool._jax import autodiff, meshes
from jaxpool._jax.primitive import Result, broadcast_result
from jaxpool._plan.kinds import Kind
from jaxpool._plan.median import Median
from jaxpool._plan.plans import Pool, Slots
from jaxpool._plan.staging import SPELLED_TAPS, tap_dtype
from jaxpool._primitives.definition import define
from jaxpool._primitives.indexing import read_slots
from jaxpool._primitives.pooling import gather_winners


def _infer_middles(*args: Any) -> list[Result]:
    *avals, plan = args
    counts = {axis.position: axis.outputs for axis in plan.axes}
    meshes.refuse_explicit_split(avals, list(counts))
    return [broadcast_result(avals, counts, avals[0].dtype)] * 2


def _infer_taps(*args: Any) -> list[Result]:
    return [_infer_middles(*args)[0]._replace(dtype=tap_dtype(Pool(args[-1].axes)))]


window_middles = define(Kind.WINDOW_MIDDLES, _infer_middles, results=2)
_find_taps = define(Kind.FIND_TAPS, _infer_taps)
"""The first real tap of each window that holds NaN or is nearest to the given value."""


def _middles_jvp(primals: Any, tangents: Any, *, plan: Median, lowering: str) -> Any:
    x, *mask = primals
    middles = window_middles(*primals, plan=plan, lowering=lowering)

    def follow(middle: Array) -> Any:
        taps = _find_taps(x, middle, *mask, plan=replace(plan, name=""), lowering=lowering)
        return _at_taps(autodiff.instantiate_zeros(tangents[0]), taps, plan, lowering)

    if plan.has_one_middle(bool(mask)):
        return middles, [follow(middles[0])] * 2
    return middles, [follow(middle) for middle in middles]


def _at_taps(x: Array, taps: Array, plan: Median, lowering: str) -> Any:
    if plan.taps <= SPELLED_TAPS or all(axis.is_disjoint for axis in plan.axes):
        return gather_winners(x, taps, plan=Pool(plan.axes, "max", plan.name), lowering=lowering)
    numbers, indices, pitch = taps.astype(np.int32), as_index(0), 1
    for axis in reversed(plan.axes):
        higher = lax.div(numbers, np.int32(axis.window))
        place = window_starts(axis, taps.ndim) + (numbers - higher * axis.window) * axis.dilation
        numbers, indices, pitch = higher, indices + place * as_index(pitch), pitch * axis.size
    positions, last = [axis.position for axis in plan.axes], range(-len(plan.axes), 0)
    x, indices = (jnp.moveaxis(a, positions, last) for a in (x, indices))
    flat = (a.reshape(*a.shape[: last[0]], math.prod(a.shape[last[0] :])) for a in (x, indices))
    read = read_slots(*flat, plan=Slots(pitch), lowering=lowering)
    return jnp.moveaxis(read.reshape(indices.shape), last, positions)


def _taps_jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    taps = _find_taps(*primals, **params)
    return taps, autodiff.Zero(meshes.type_of(taps).to_tangent_aval())


window_middles.define_jvp(_middles_jvp)
_find_taps.define_jvp(_taps_jvp)
