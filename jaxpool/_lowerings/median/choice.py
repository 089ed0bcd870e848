"""The table of methods for medians, with its thresholds.

The operands are the input, for `find_taps` the value wanted of each window, and perhaps a mask.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxpool._lowerings.median import counting, network, sorting, sweeps
from jaxpool._lowerings.method import STATIC, Choice, Method, Need, first_willing
from jaxpool._lowerings.patches import choice as patches
from jaxpool._lowerings.situation import TUNED, Situation
from jaxpool._plan.axis import output_shape
from jaxpool._plan.kinds import Kind
from jaxpool._plan.median import Median
from jaxpool._plan.patches import Patches
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import surely_at_least, with_sizes
from jaxpool._plan.staging import SPELLED_TAPS, tap_dtype

_COPIES = 8
"""A copy of all windows may be this many times the input before a loop takes its place."""
_LOOP_WINDOWS = 1024
"""Fewer windows than this do not pay for a step of a loop."""
_LOOP_UNROLL = 16
_LARGEST_COPY = 2**24
"""From this many elements, windows that overlap much are not copied under any lowering."""


class Selection(NamedTuple):
    plan: Median
    situation: Situation

    @property
    def is_static(self) -> bool:
        return all(axis.is_static for axis in self.plan.axes)


def choose(plan: Median, situation: Situation) -> Choice:
    choice = first_willing(METHODS, Selection(plan, situation))
    finding = situation.kind is Kind.FIND_TAPS

    def run(*arrays: Array) -> Any:
        (x, *wanted), masks = arrays[: 1 + finding], arrays[1 + finding :]
        real = masks[0] if masks else _everything(x, plan)
        results = choice.run(x, *wanted, real)
        return results.astype(tap_dtype(Pool(plan.axes))) if finding else results

    return choice._replace(run=run)


def _everything(x: Array, plan: Median) -> Array | None:
    """A mask that tells the data from padding, if there is any."""
    shape = with_sizes((1,) * x.ndim, {axis.position: axis.size for axis in plan.axes})
    return jnp.ones(shape, bool) if plan.is_padded else None


def _patches(p: Selection, x: Array) -> Array:
    unfolding = replace(p.situation, kind=Kind.UNFOLD, operands=(x,))
    copied: Array = patches.choose(Patches(p.plan.axes), unfolding).run(x)
    return copied.reshape(*output_shape(x.shape, p.plan.axes), p.plan.taps)


def _by_network(p: Selection, *arrays: Any) -> Any:
    run: Any = network.find if p.situation.kind is Kind.FIND_TAPS else network.middles
    return run(*arrays, p.plan, p.situation.style)


def _by_counting(sweeping: Callable[[Selection, Array], sweeps.Sweep]) -> Callable[..., Any]:
    def count(p: Selection, *arrays: Any) -> Any:
        run: Any = counting.find if p.situation.kind is Kind.FIND_TAPS else counting.middles
        return run(*arrays, partial(sweeping, p))

    return count


def _on_patches(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(p: Selection, x: Array, *others: Any) -> Any:
        *wanted, real = others
        real = None if real is None else _patches(p, real)
        return function(_patches(p, x), *wanted, real, p.situation.style)

    return run


def _overlaps_much(p: Selection) -> bool:
    copied = math.prod(axis.outputs * axis.window for axis in p.plan.axes)
    return bool(copied > _COPIES * math.prod(axis.size for axis in p.plan.axes))


def _has_many_windows(p: Selection) -> bool:
    windows = math.prod(output_shape(p.situation.operands[0].shape, p.plan.axes))
    return surely_at_least(windows, _LOOP_WINDOWS)


def _copy_is_large(p: Selection) -> bool:
    windows = math.prod(output_shape(p.situation.operands[0].shape, p.plan.axes))
    return surely_at_least(windows * p.plan.taps, _LARGEST_COPY)


def _is_free_to_loop(p: Selection) -> bool:
    return p.situation.mode in (*TUNED, "several") and not p.situation.target.partitioned


_Need = Need[Selection]
_SMALL = _Need(lambda p: p.plan.taps <= SPELLED_TAPS, "the window is large")
_OVERLAPPING = _Need(_overlaps_much, "a copy of the windows is small")
_MANY_WINDOWS = _Need(_has_many_windows, "there are few windows")
_LOOPS = _Need(lambda p: _is_free_to_loop(p) or _copy_is_large(p), _OVERLAPPING.otherwise)
_COPY = "a copy of the windows would be far larger than the input"

_MIDDLES, _FIND = (Kind.WINDOW_MIDDLES,), (Kind.FIND_TAPS,)

METHODS: tuple[Method[Selection], ...] = (
    Method(
        "sorting network",
        "minima and maxima of a few slices fuse into one vectorised loop",
        _by_network,
        _MIDDLES + _FIND,
        (*TUNED, "several", "apple"),
        (_SMALL,),
    ),
    Method(
        "counting, tap by tap",
        _COPY,
        _by_counting(lambda p, x: sweeps.in_a_loop(x, p.plan, p.situation.style, _LOOP_UNROLL)),
        _MIDDLES + _FIND,
        needs=(STATIC, _OVERLAPPING, _MANY_WINDOWS, _LOOPS),
    ),
    Method(
        "counting, window by window",
        _COPY,
        _by_counting(lambda p, x: sweeps.window_by_window(x, p.plan, p.situation.style)),
        _MIDDLES + _FIND,
        needs=(STATIC, _OVERLAPPING, _Need(_copy_is_large, _OVERLAPPING.otherwise)),
    ),
    Method(
        "unfold and count",
        "counting vectorises, and sorting does not",
        _by_counting(lambda p, x: sweeps.over_patches(_patches(p, x), p.situation.style)),
        _MIDDLES,
        ("cpu",),
    ),
    Method("unfold and sort", "", _on_patches(sorting.middles), _MIDDLES),
    Method("unfold and compare", "", _on_patches(sorting.find), _FIND),
)
