"""How XLA's pooling methods spell their steps on each platform, and what they share."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxpool._arrays.dtypes import is_float, widened
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import Choice, Need, Problem, first_willing
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import around, surely_at_least
from jaxpool._plan.stages import with_widest_stride
from jaxpool._plan.staging import ONE_AXIS_TAPS, ONE_STAGE_TAPS

MOST_SLICES = 81
"""The most slices that are spelled out to avoid a far larger array, or gathering a sharded one."""
LINE_TAPS = 7
"""Up to this many taps in one line are read with their padding in one loop."""
_VECTOR_CHANNELS = 16
"""From this many elements behind the windowed axes, a CPU vectorises over them."""

VALUES = (Kind.WINDOW_SUM, Kind.WINDOW_EXTREME)


def choose(p: Problem) -> Choice:
    if p.kind in (Kind.WINDOW_SPREAD, Kind.SCATTER_WINNERS) and p.mode != "lax":
        p = replace(p, plan=p.plan.over(tuple(map(with_widest_stride, p.plan.axes))))
    choice = first_willing(replace(p, flags=_flags(p)))

    def on_broadcast(*arrays: Any) -> Any:
        leading = jnp.broadcast_shapes(*(a.shape[: p.plan.axes[0].position] for a in arrays))
        arrays = tuple(jnp.broadcast_to(a, leading + a.shape[len(leading) :]) for a in arrays)
        if p.mode != "cpu" or p.kind not in (Kind.WINDOW_EXTREME, Kind.WINDOW_WINNER):
            return choice.run(*arrays)
        # A CPU converts half precision at every step; comparing in float32 does so once.
        results, dtype = choice.run(widened(arrays[0])), arrays[0].dtype
        return jax.tree.map(lambda r: r.astype(dtype) if is_float(r.dtype) else r, results)

    return choice._replace(run=on_broadcast)


def values(p: Problem, plan: Pool) -> Choice:
    """The choice for only the values of `plan`, as a step of `p` with its flags."""
    kind = Kind.WINDOW_SUM if plan.reduction == "sum" else Kind.WINDOW_EXTREME
    return first_willing(replace(p, kind=kind, plan=plan))


def _flags(p: Problem) -> Flags:
    plan, flags = p.plan, p.flags
    if not p.is_static or p.mode not in ("cpu", "gpu"):
        return flags
    if p.mode == "gpu":
        return replace(flags, pad_each_tap=True, barriers=True)
    if plan.taps > ONE_STAGE_TAPS:
        # A padded copy of half-precision input would be float32, and twice its size.
        halves = p.kind is Kind.WINDOW_EXTREME and p.operands[0].dtype.itemsize == 2
        return replace(flags, pad_each_tap=halves and p.is_disjoint)
    # On a CPU a padded copy pays, unless a few taps lie in one line or a stride makes it much
    # larger than the result.
    strides = math.prod(axis.stride for axis in plan.axes)
    in_line = sum(axis.window > 1 for axis in plan.axes) == 1
    if strides == 1:
        each = in_line and plan.taps <= LINE_TAPS and p.kind in (*VALUES, Kind.WINDOW_SPREAD)
    elif p.kind in VALUES:
        each = in_line or strides >= 4
    else:
        behind = around(p.operands[0].shape, plan.axes[-1].position)[2]
        each = strides >= 4 and surely_at_least(behind, _VECTOR_CHANNELS)
    return replace(flags, pad_each_tap=each)


def has_large_disjoint_windows(p: Problem) -> bool:
    return p.is_disjoint and p.plan.taps > (ONE_AXIS_TAPS if p.splits_evenly else MOST_SLICES)


FEW_TAPS = Need(lambda p: p.plan.taps <= ONE_STAGE_TAPS, "the window is large")
LARGE_AND_DISJOINT = Need(has_large_disjoint_windows, "the windows are small, or overlap")
