"""Pooling by merging what the parts of each window give, which stores no window in full.

A summary is a pytree of arrays with an element for each window, and of Python numbers. Padding
reads as zeros.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import jax
from jax import Array

from jaxpool._ops.edges import one_tap, reframe
from jaxpool._plan.axis import Axes, Axis, placed_axis
from jaxpool._plan.footprints import Footprint, tap_runs
from jaxpool._plan.plans import Pool
from jaxpool._plan.stages import some_taps, split, without_idle_taps
from jaxpool._plan.staging import MERGED_TAPS
from jaxpool._primitives.storing import stored

Summary = TypeVar("Summary")


def merged(
    summary: Summary, plan: Pool, merge: Callable[[list[Summary]], Summary], lowering: str
) -> Summary:
    """The summaries of the windows, from those of the elements."""

    def taps(source: Summary, axis: Axis) -> list[Summary]:
        if axis.is_padded:
            frame = {axis.position: (-axis.before, axis.reach)}
            source = _map(lambda a: reframe(a, frame, lowering), source)
            axis = replace(axis, size=axis.reach, before=0, after=0)
        source = _map(lambda a: stored(a, lowering), source)
        return [_at(source, [some_taps(axis, n, 1)], lowering) for n in range(axis.window)]

    def along(source: Summary, axis: Axis) -> Summary:
        if axis.window <= MERGED_TAPS:
            return merge(taps(source, axis))
        inner, outer, rest = split(axis, min(math.isqrt(axis.window), MERGED_TAPS), overlap=False)
        return merge(taps(along(source, inner), outer) + (taps(source, rest) if rest else []))

    # Only this step has the plan, so `explain` shows the pool once.
    *others, last = jax.tree.leaves(summary)
    summary = jax.tree.unflatten(
        jax.tree.structure(summary), [*others, stored(last, lowering, plan)]
    )
    for axis in reversed(plan.axes):
        if not axis.is_identity:
            summary = along(summary, without_idle_taps(axis))
    return summary


def by_runs(
    pool: Callable[[Axes], Summary], axes: Axes, footprint: Footprint, lowering: str
) -> list[Summary]:
    """What `pool` gives for each run of the footprint. Runs of one length share a call."""
    runs, summaries = tap_runs(footprint, axes), {}
    for length in dict.fromkeys(run.length for run in runs):
        alike = [run for run in runs if run.length == length]
        firsts = [min(taps) for taps in zip(*(run.first for run in alike))]
        lasts = [max(taps) for taps in zip(*(run.first for run in alike))]
        # The windows over where such a run starts, and the run at every place that those reach.
        starts = [some_taps(a, n, m - n + 1) for a, n, m in zip(axes, firsts, lasts)]
        windows = [1] * (len(axes) - 1) + [length]
        everywhere = tuple(
            placed_axis(a.position, a.size, window, 1, a.dilation, a.before, a.reach)
            for a, window in zip(starts, windows)
        )
        shared = _map(lambda a: stored(a, lowering), pool(everywhere))
        for run in alike:
            own = (
                some_taps(replace(a, size=a.reach, before=0), tap - first, 1)
                for a, tap, first in zip(starts, run.first, firsts)
            )
            summaries[run] = _at(shared, list(own), lowering)
    return [summaries[run] for run in runs]


def _at(summary: Summary, axes: Sequence[Axis], lowering: str) -> Any:
    return _map(lambda a: one_tap(a, axes, lowering), summary)


def _map(change: Callable[[Array], Array], summary: Any) -> Any:
    return jax.tree.map(lambda a: change(a) if isinstance(a, jax.Array) else a, summary)
