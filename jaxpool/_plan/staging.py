"""The choices that are made while tracing, before the platform is known, with their thresholds."""

from jaxpool._plan.axis import Axis
from jaxpool._plan.plans import Pool
from jaxpool._plan.stages import split, without_idle_taps

ONE_STAGE_TAPS = 9
"""Above this, finding winners one axis at a time is faster."""
ONE_AXIS_TAPS = 16
STAGE_PARTS = 4
"""How many pieces a longer window is cut into."""
MERGED_TAPS = 8
"""The most taps that one step of a variance or a high-order norm merges."""
ROUTED_TAPS = 49
"""Up to this many taps, a gradient from indices is routed by tap number and needs no scatter."""
SPELLED_TAPS = 49
"""Up to this many taps, a median and its derivative are spelled out tap by tap."""


def tap_dtype(plan: Pool) -> str:
    return "uint8" if plan.taps <= 255 else "int32"


def winner_stages(plan: Pool) -> list[Pool]:
    """The stages of a max or min pool whose winners are needed.

    Each keeps a tap number per output. That is fixed while tracing, before the platform is known.
    The last axis goes first, which makes the first of tied elements in row-major order win.
    """
    whole = plan.over(tuple(map(without_idle_taps, plan.axes)))
    if whole.taps <= ONE_STAGE_TAPS or all(axis.is_disjoint for axis in whole.axes):
        return [whole]
    return [plan.over((stage,)) for axis in reversed(whole.axes) for stage in _axis_stages(axis)]


def _axis_stages(axis: Axis) -> list[Axis]:
    if axis.window <= ONE_AXIS_TAPS or axis.is_disjoint:
        return [] if axis.is_identity else [axis]
    inner, outer, _ = split(axis, STAGE_PARTS, overlap=True)
    return [*_axis_stages(inner), outer]
