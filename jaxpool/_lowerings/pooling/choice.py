"""The table of methods for pooling and its derivatives, with its thresholds."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._arrays.dtypes import is_float, widened
from jaxpool._arrays.padding import spaced
from jaxpool._arrays.style import Style
from jaxpool._lowerings.method import FLOATS, STATIC, Choice, Method, Need, first_willing
from jaxpool._lowerings.pooling import (
    apple,
    cpu_choice,
    cuda_choice,
    gradients,
    reduce_window,
    slices,
    tiles,
    winners,
)
from jaxpool._lowerings.pooling.problem import Pooling
from jaxpool._lowerings.pooling.slices import Cutting
from jaxpool._lowerings.situation import TUNED, Situation
from jaxpool._plan.axis import strides_over_padding
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import around, surely_at_least
from jaxpool._plan.stages import reversed_axis, with_widest_stride
from jaxpool._plan.staging import ONE_AXIS_TAPS, ONE_STAGE_TAPS, STAGE_PARTS

_MOST_SLICES = 81
"""The most slices that are spelled out to avoid a far larger array, or gathering a sharded one."""
_PHASE_TERMS = 9
_VECTOR_CHANNELS = 16
"""From this many elements behind the windowed axes, a CPU vectorises over them."""
_LINE_TAPS = 7
_TILE_PARTS = 8
_LOW_OVERLAP = 5
"""Up to this many windows over an element, sharing partial sums costs more than it saves."""

_SUM, _EXTREME, _WINNER = (Kind.WINDOW_SUM,), (Kind.WINDOW_EXTREME,), (Kind.WINDOW_WINNER,)
_SPREAD, _GATHER, _SCATTER = (Kind.WINDOW_SPREAD,), (Kind.GATHER_WINNERS,), (Kind.SCATTER_WINNERS,)
_VALUES = _SUM + _EXTREME


def choose(plan: Pool, situation: Situation) -> Choice:
    if situation.kind in _SPREAD + _SCATTER and situation.mode != "lax":
        plan = plan.over(tuple(map(with_widest_stride, plan.axes)))
    problem = Pooling(plan, situation, _style(plan, situation), _cutting(plan, situation))
    choice = first_willing(METHODS, problem)

    def on_broadcast(*arrays: Any) -> Any:
        leading = jnp.broadcast_shapes(*(a.shape[: plan.axes[0].position] for a in arrays))
        arrays = tuple(jnp.broadcast_to(a, leading + a.shape[len(leading) :]) for a in arrays)
        if situation.mode != "cpu" or situation.kind not in _EXTREME + _WINNER:
            return choice.run(*arrays)
        # A CPU converts half precision at every step; comparing in float32 does so once.
        results, dtype = choice.run(widened(arrays[0])), arrays[0].dtype
        return jax.tree.map(lambda r: r.astype(dtype) if is_float(r.dtype) else r, results)

    return choice._replace(run=on_broadcast)


def _style(plan: Pool, situation: Situation) -> Style:
    style = situation.style
    if not all(axis.is_static for axis in plan.axes):
        return style
    if situation.mode == "gpu":
        return replace(style, pad_each_tap=True, barriers=True)
    if situation.mode != "cpu":
        return style
    if plan.taps > ONE_STAGE_TAPS:
        # A padded copy of half-precision input would be float32, and twice its size.
        halves = situation.kind in _EXTREME and situation.operands[0].dtype.itemsize == 2
        return replace(style, pad_each_tap=halves and all(axis.is_tiled for axis in plan.axes))
    # On a CPU a padded copy pays, unless a few taps lie in one line or a stride makes it much
    # larger than the result.
    strides = math.prod(axis.stride for axis in plan.axes)
    in_line = sum(axis.window > 1 for axis in plan.axes) == 1
    if strides == 1:
        each = in_line and plan.taps <= _LINE_TAPS and situation.kind in _VALUES + _SPREAD
        return replace(style, pad_each_tap=each)
    if in_line and situation.kind in _VALUES:
        return replace(style, pad_each_tap=True)
    if strides < 4:
        return style
    behind = around(situation.operands[0].shape, plan.axes[-1].position)[2]
    each = situation.kind in _VALUES or surely_at_least(behind, _VECTOR_CHANNELS)
    return replace(style, pad_each_tap=each)


def _cutting(plan: Pool, situation: Situation) -> Cutting:
    reshapes = _reshapes(plan, situation)
    if all(axis.is_static for axis in plan.axes):
        if situation.mode == "gpu" and len(plan.axes) == 1:
            return Cutting(ONE_AXIS_TAPS, STAGE_PARTS, reshapes)
        # The reshapes of pieces would gather a sharded axis.
        by_stride = situation.mode == "cpu" and not situation.target.partitioned
        if situation.mode == "cpu" and all(axis.is_tiled for axis in plan.axes):
            return Cutting(ONE_AXIS_TAPS, _TILE_PARTS, reshapes, by_stride)
        return Cutting(ONE_STAGE_TAPS, STAGE_PARTS, reshapes, by_stride)
    return Cutting(ONE_STAGE_TAPS, STAGE_PARTS, reshapes)


def _reshapes(plan: Pool, situation: Situation) -> bool:
    """Whether the values of large tiles come from a reshape and a reduce."""
    if situation.mode == "cpu" and all(axis.is_static for axis in plan.axes):
        # A max or min reduce needs a second pass for NaN, and short rows do not vectorise.
        last = plan.axes[-1]
        short_rows = last.position == -1 and last.window <= ONE_AXIS_TAPS and last.outputs > 1
        if short_rows or (plan.reduction != "sum" and is_float(situation.operands[0].dtype)):
            return False
    # A few large tiles can hold a whole sharded image, which a reshape would gather.
    few = any(a.is_static and 1 < a.outputs < situation.target.devices.count for a in plan.axes)
    return situation.splits_evenly(plan.axes) and not few


def _is_sparse(p: Pooling) -> bool:
    axis, *others = p.plan.axes
    overlapping = axis.stride < axis.window <= _LOW_OVERLAP * axis.stride and axis.stride > 1
    unsuited_to_slices = axis.position == -1 or axis.window > _LINE_TAPS
    return not others and overlapping and unsuited_to_slices


def _is_large_tiling(p: Pooling) -> bool:
    most_slices = ONE_AXIS_TAPS if p.situation.splits_evenly(p.plan.axes) else _MOST_SLICES
    return p.plan.taps > most_slices and p.is_tiled


def _planned(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda p, *arrays: function(*arrays, p.plan, p.style)


def _by_slices(p: Pooling, x: Array) -> Array:
    return slices.pool(x, p.plan, p.style, p.cutting)


def _values(p: Pooling) -> Choice:
    return first_willing(METHODS, p.values(p.plan))


def _pool_and_compare(p: Pooling, x: Array) -> tuple[Array, Array]:
    locate = tiles.locate if _is_large_tiling(p) else slices.locate
    return winners.by_equality(x, p.plan, p.style, pool=_values(p).run, locate=locate)


def _pool_and_search(p: Pooling, x: Array) -> tuple[Array, Array]:
    search = winners.by_contest if _is_large_tiling(p) else winners.in_one_pass
    return _values(p).run(x), search(x, p.plan, p.style)[1]


def _sums_backwards(p: Pooling) -> Choice:
    """With zeros between the outputs there is one phase, and spreading is a window sum."""
    return first_willing(METHODS, p.values(p.plan.over(tuple(map(reversed_axis, p.plan.axes)))))


def _spread_spaced(p: Pooling, g: Array) -> Any:
    return _sums_backwards(p).run(spaced(g, p.plan.axes, p.style))


_Need = Need[Pooling]
_SPARSE = _Need(_is_sparse, "it suits only one axis of windows that barely overlap")
_FEW_TAPS = _Need(lambda p: p.plan.taps <= ONE_STAGE_TAPS, "the window is large")
_ALL_STRIDED = _Need(lambda p: all(a.stride > 1 for a in p.plan.axes), "a stride is 1")
_STRIDED = _Need(lambda p: any(a.stride > 1 for a in p.plan.axes), "there is no stride")
_TILED = _Need(lambda p: p.is_tiled, "the windows overlap")
_RESHAPES = _Need(lambda p: p.cutting.reshapes, "a reduce is slower here, or would gather shards")
_LARGE_TILES = _Need(_is_large_tiling, "the windows are small, or overlap")
_NO_LARGE_TILES = _Need(lambda p: not _is_large_tiling(p), "the window is large")
_SEVERAL_AXES = _Need(lambda p: len(p.plan.axes) > 1, "there is one windowed axis")
_STORES = _Need(lambda p: p.style.barriers, "")
_CROWDED = "too many windows cover each input"
_FEW_TO_SPREAD = _Need(lambda p: p.phase_terms <= _PHASE_TERMS, _CROWDED)
_FEW_TO_SCATTER = _Need(lambda p: p.phase_terms <= 2 * min(p.plan.taps, ONE_AXIS_TAPS), _CROWDED)
_FAR_STRIDES = (
    STATIC,
    _Need(lambda p: strides_over_padding(p.plan.axes), "the outputs fit over the input"),
    _Need(lambda p: p.plan.taps <= _MOST_SLICES, "the window is large"),
)

_FAR = "the strides pass mostly over padding"
_GATHERS = "each input adds the few windows over it"
_APART = "the windows do not overlap"
_SELECTS = "one select per tap"
_REDUCE_WINDOW = _planned(reduce_window.pool)

METHODS: tuple[Method[Pooling], ...] = (
    *cpu_choice.METHODS,
    *cuda_choice.METHODS,
    # Values
    Method("reduce_window at rank 4", "", _planned(apple.pool), _VALUES, ("apple",), (FLOATS,)),
    Method("slices", "Apple's plugins pool only floats", _by_slices, _VALUES, ("apple",)),
    Method("reduce_window", "", _REDUCE_WINDOW, _VALUES, ("lax",)),
    Method(
        "reduce_window",
        "the windows overlap only a little",
        _REDUCE_WINDOW,
        _SUM,
        ("cpu",),
        (_SPARSE,),
    ),
    Method(
        "reduce_window",
        "with strides it is as fast as memory",
        _REDUCE_WINDOW,
        _VALUES,
        ("gpu",),
        (_FEW_TAPS, _ALL_STRIDED),
    ),
    Method(
        "slices",
        "a few strided slices fuse into one vectorised loop",
        _by_slices,
        _VALUES,
        needs=(_FEW_TAPS,),
    ),
    Method("reshape and reduce", _APART, _by_slices, _VALUES, needs=(_TILED, _RESHAPES)),
    Method("slices, in stages", "long windows are made of shorter ones", _by_slices, _VALUES),
    # Winners
    Method(
        "slices, one pass",
        "one kernel finds value and tap",
        _planned(winners.in_one_pass),
        _WINNER,
        ("gpu",),
        (_NO_LARGE_TILES, _SEVERAL_AXES),
    ),
    Method("{}, then compare", "", _pool_and_compare, _WINNER, needs=(_STORES,), builds_on=_values),
    Method("{}, and a search", "", _pool_and_search, _WINNER, builds_on=_values),
    Method("reshape and reduce", _APART, _planned(tiles.gather), _GATHER, needs=(_LARGE_TILES,)),
    Method("slices and selects", _SELECTS, _planned(slices.gather), _GATHER),
    # Gradients
    Method(
        "stride phases",
        _GATHERS,
        _planned(gradients.scatter),
        _SCATTER,
        needs=(STATIC, _FEW_TO_SCATTER),
    ),
    Method(
        "reshape and broadcast", _APART, _planned(tiles.scatter), _SCATTER, needs=(_LARGE_TILES,)
    ),
    Method("tap by tap", _FAR, _planned(gradients.scatter_by_tap), _SCATTER, needs=_FAR_STRIDES),
    Method("interior padding and selects", _SELECTS, _planned(gradients.scatter_spaced), _SCATTER),
    Method(
        "stride phases",
        _GATHERS,
        _planned(gradients.spread),
        _SPREAD,
        (*TUNED, "several", "apple"),
        (STATIC, _STRIDED, _FEW_TO_SPREAD),
    ),
    Method("tap by tap", _FAR, _planned(gradients.spread_by_tap), _SPREAD, needs=_FAR_STRIDES),
    Method("{}", "", _spread_spaced, _SPREAD, builds_on=_sums_backwards),
)
