"""The table of methods for `unfold` and `fold`, with its thresholds."""

import math
from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from jaxpool._arrays.padding import pad
from jaxpool._lowerings.method import ONE_DEVICE, STATIC, Choice, Method, Need, first_willing
from jaxpool._lowerings.patches import folding, unfolding
from jaxpool._lowerings.situation import Situation
from jaxpool._plan.axis import Axes, is_mostly_padding
from jaxpool._plan.kinds import Kind
from jaxpool._plan.patches import Patches, strides_touched
from jaxpool._plan.stages import with_widest_stride
from jaxpool._plan.trimming import trimmed

_SELECTED_TAPS = 9
"""Each element of the result selects among up to this many taps."""
_ADDED_TERMS = 16
_STAGE_PARTS = 8
_MOST_SLICES = 81
"""The most taps that are spelled out to avoid a far larger array."""


class Patching(NamedTuple):
    axes: Axes
    situation: Situation

    @property
    def is_static(self) -> bool:
        return all(axis.is_static for axis in self.axes)

    @property
    def taps(self) -> int:
        return Patches(self.axes).taps


def choose(plan: Patches, situation: Situation) -> Choice:
    """The choice for the taps and windows that meet data. The others are zeros."""
    trims, count = [trimmed(axis) for axis in plan.axes], len(plan.axes)
    axes = tuple(trim.axis for trim in trims)
    if situation.kind is Kind.FOLD:
        axes = tuple(map(with_widest_stride, axes))
    choice = first_willing(METHODS, Patching(axes, situation))
    margins = {trim.axis.position - count: trim.windows for trim in trims}
    margins |= {position: trim.taps for position, trim in enumerate(trims, -count)}

    def resized(patches: Array, sign: int) -> Array:
        edges = {p: (sign * before, sign * after, 0) for p, (before, after) in margins.items()}
        return pad(patches, 0, edges, situation.style)

    if situation.kind is Kind.UNFOLD:
        return choice._replace(run=lambda x: resized(choice.run(x), 1))
    return choice._replace(run=lambda x: choice.run(resized(x, -1)).astype(x.dtype))


def _planned(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda p, x: function(x, p.axes, p.situation.style)


def _reshapes(p: Patching) -> bool:
    few = any(a.is_static and 1 < a.outputs < p.situation.target.devices.count for a in p.axes)
    return p.situation.splits_evenly(p.axes) and not few


def _unfold_in_stages(p: Patching, x: Array) -> Array:
    steps = unfolding.Steps(_SELECTED_TAPS, _STAGE_PARTS, _reshapes(p))
    return unfolding.in_stages(x, p.axes, p.situation.style, steps)


def _fold_in_stages(p: Patching, patches: Array) -> Array:
    return folding.in_stages(patches, p.axes, p.situation.style, _ADDED_TERMS, _STAGE_PARTS)


_Need = Need[Patching]
_TILED = _Need(lambda p: all(axis.is_tiled for axis in p.axes), "the windows overlap")
_RESHAPES = _Need(_reshapes, "a reshape would gather shards")
_UNDILATED = _Need(lambda p: all(a.dilation == 1 for a in p.axes), "the windows are dilated")
_FEW_TAPS = _Need(lambda p: p.taps <= _SELECTED_TAPS, "the window is large")
_FEW_TERMS = _Need(
    lambda p: math.prod(map(strides_touched, p.axes)) <= _ADDED_TERMS,
    "too many windows cover each element",
)
_FAR_APART = (
    _Need(lambda p: is_mostly_padding(p.axes), "the windows lie mostly over data"),
    _Need(lambda p: any(max(a.stride, a.dilation) > a.size for a in p.axes), "no step is long"),
    _Need(lambda p: p.taps <= _MOST_SLICES, "the window is large"),
)

_UNFOLD, _FOLD = (Kind.UNFOLD,), (Kind.FOLD,)
_STAGES = "long windows are made of shorter ones"

METHODS: tuple[Method[Patching], ...] = (
    Method(
        "reshape",
        "the windows do not overlap",
        _planned(unfolding.by_reshape),
        _UNFOLD,
        needs=(_TILED, _RESHAPES),
    ),
    Method(
        "gather",
        "one loop copies every window",
        _planned(unfolding.by_gather),
        _UNFOLD,
        ("cpu",),
        (ONE_DEVICE, STATIC, _UNDILATED),
    ),
    Method(
        "slices and selects",
        "one select per tap",
        _planned(unfolding.by_selects),
        _UNFOLD,
        needs=(_FEW_TAPS,),
    ),
    Method("slices and selects, in stages", _STAGES, _unfold_in_stages, _UNFOLD),
    Method(
        "tap by tap",
        "the steps pass mostly over padding",
        _planned(folding.by_tap),
        _FOLD,
        needs=_FAR_APART,
    ),
    Method(
        "shifted blocks",
        "each element adds the few windows over it",
        _planned(folding.by_blocks),
        _FOLD,
        needs=(_FEW_TERMS,),
    ),
    Method("shifted blocks, in stages", _STAGES, _fold_in_stages, _FOLD),
)
