"""The taps of a window that count."""

import itertools
import math
from typing import NamedTuple, TypeAlias

from jaxpool._plan.axis import Axes

Footprint: TypeAlias = tuple[int, ...]
"""Row-major tap numbers, in order."""

RUN_LIMIT = 1024
"""A program has a few steps for each run."""


class TapRun(NamedTuple):
    """Neighbouring taps along the last axis. `first` has a tap number for each axis."""

    first: tuple[int, ...]
    length: int


def tap_runs(footprint: Footprint, axes: Axes) -> list[TapRun]:
    windows = [axis.window for axis in axes]
    groups = itertools.groupby(enumerate(footprint), lambda n: (n[1] - n[0], n[1] // windows[-1]))
    runs = ([tap for _, tap in group] for _, group in groups)
    steps = [(math.prod(windows[n + 1 :]), window) for n, window in enumerate(windows)]
    return [TapRun(tuple(run[0] // step % size for step, size in steps), len(run)) for run in runs]
