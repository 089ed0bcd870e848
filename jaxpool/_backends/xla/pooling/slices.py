"""One strided slice per tap, combined elementwise. Large windows go piece by piece."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

from jax import Array

from jaxpool._arrays.dtypes import is_float
from jaxpool._arrays.reductions import COMBINE, identity
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import DISJOINT, Method, Need, Problem
from jaxpool._backends.xla.fusion import stored
from jaxpool._backends.xla.pooling import reshaping
from jaxpool._backends.xla.pooling.tuning import (
    FEW_TAPS,
    VALUES,
)
from jaxpool._backends.xla.slicing import tap_slices
from jaxpool._plan.axis import are_runs_of_memory, output_shape
from jaxpool._plan.plans import Pool
from jaxpool._plan.stages import split, split_by_stride, without_idle_taps
from jaxpool._plan.staging import ONE_AXIS_TAPS, ONE_STAGE_TAPS, STAGE_PARTS

_DISJOINT_PARTS = 8
"""How many pieces a CPU cuts a long window into, if it overlaps no other."""


class Staging(NamedTuple):
    """One step combines up to `unroll` taps, and longer windows are cut into `parts` pieces.

    With `reshapes`, windows that do not overlap are separated by a reshape instead. With
    `by_stride`, strided windows are first cut into such windows, whose maxima are reduced as trees.
    """

    unroll: int
    parts: int
    reshapes: bool
    by_stride: bool = False


def pool(x: Array, plan: Pool, flags: Flags, staging: Staging) -> Array:
    plan = plan.over(tuple(without_idle_taps(axis) for axis in plan.axes))
    if plan.taps <= staging.unroll:
        return in_one_step(x, plan, flags)
    if staging.reshapes and all(axis.is_disjoint for axis in plan.axes):
        return reshaping.pool(x, plan, flags)
    one_run = staging.by_stride and plan.axes[0].outputs == 1 and are_runs_of_memory(plan.axes)
    if one_run and plan.reduction != "sum":
        flat = x.reshape(math.prod(x.shape[: plan.axes[0].position]), plan.taps)
        pooled = reshaping.tree_reduce(flat, plan.flattened, flags, staging.unroll)
        return pooled.reshape(output_shape(x.shape, plan.axes))
    if len(plan.axes) > 1:
        # Outer axes first: their slices are contiguous, and a stride shrinks what is left.
        first = stored(pool(x, plan.over(plan.axes[:1]), flags, staging), flags)
        return pool(first, plan.over(plan.axes[1:]), flags, staging)
    (axis,) = plan.axes
    if staging.by_stride and axis.is_disjoint:
        return (
            reshaping.pool(x, plan, flags)
            if plan.reduction == "sum"
            else reshaping.tree_reduce(x, plan, flags, staging.unroll)
        )
    if staging.by_stride and axis.stride > 1 and axis.dilation == 1:
        inner, outer, rest = split_by_stride(axis)
    else:
        inner, outer, rest = split(axis, staging.parts, overlap=plan.reduction != "sum")
    pieces = stored(pool(x, plan.over((inner,)), flags, staging), flags)
    result = pool(pieces, plan.over((outer,)), flags, staging)
    if rest is None:
        return result
    # A few taps of a long stride do not pay for a padded copy.
    flags = replace(flags, pad_each_tap=True) if staging.by_stride and rest.stride > 1 else flags
    return COMBINE[plan.reduction](result, pool(x, plan.over((rest,)), flags, staging))


def in_one_step(x: Array, plan: Pool, flags: Flags) -> Array:
    slices = tap_slices(x, plan.axes, identity(plan.reduction, x.dtype), flags)
    return functools.reduce(COMBINE[plan.reduction], slices)


def _staging(p: Problem) -> Staging:
    reshapes = p.reshapes_in_place
    if p.is_static and p.mode == "gpu" and len(p.plan.axes) == 1:
        return Staging(ONE_AXIS_TAPS, STAGE_PARTS, reshapes)
    if not p.is_static or p.mode != "cpu":
        return Staging(ONE_STAGE_TAPS, STAGE_PARTS, reshapes)
    # A max or min reduce needs a second pass for NaN, and short rows do not vectorise.
    last = p.plan.axes[-1]
    short_rows = last.position == -1 and last.window <= ONE_AXIS_TAPS and last.outputs > 1
    reshapes &= not short_rows and (p.plan.reduction == "sum" or not is_float(p.operands[0].dtype))
    sizes = (ONE_AXIS_TAPS, _DISJOINT_PARTS) if p.is_disjoint else (ONE_STAGE_TAPS, STAGE_PARTS)
    # The reshapes of pieces would gather a sharded axis.
    return Staging(*sizes, reshapes, by_stride=not p.target.partitioned)


def run(p: Problem, x: Array) -> Array:
    return pool(x, p.plan, p.flags, _staging(p))


_RESHAPES = Need(lambda p: _staging(p).reshapes, "a reduce is slower here, or would gather shards")
METHODS = (
    Method("slices", "a few strided slices fuse into one vectorised loop", run, VALUES, FEW_TAPS),
    Method("reshape and reduce", "the windows do not overlap", run, VALUES, DISJOINT, _RESHAPES),
    Method("slices, in stages", "long windows are made of shorter ones", run, VALUES),
)
