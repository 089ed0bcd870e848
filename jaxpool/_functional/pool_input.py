"""The arguments that all windowed pools share, read and applied."""

from typing import Any, NamedTuple

from jax import Array

from jaxpool._arguments.arrays import footprint_of, mask
from jaxpool._arguments.geometry import windowed_axes
from jaxpool._arguments.layouts import layout_for_sizes
from jaxpool._arguments.padding_modes import in_frames
from jaxpool._arguments.values import flag, lowering_name, per_axis
from jaxpool._ops.padding_modes import extend, extend_mask
from jaxpool._plan.axis import Axes
from jaxpool._plan.edges import Edges
from jaxpool._plan.footprints import Footprint


class PoolInput(NamedTuple):
    """`x` and `mask` are already extended by `edges`, and `axes` lie over that."""

    x: Array
    mask: Array | None
    axes: Axes
    footprint: Footprint | None
    edges: Edges | None
    lowering: str


def pool_input(
    x: Array,
    window: Any,
    strides: Any,
    padding: Any,
    padding_mode: Any,
    dilation: Any,
    ceil_mode: Any,
    where: Any,
    footprint: Any,
    layout: Any,
    lowering: Any,
) -> PoolInput:
    parsed = layout_for_sizes(layout, x.shape, "window", window)
    windows = per_axis("window", window, len(parsed.windowed))
    geometry = (windows, windows if strides is None else strides, padding, dilation)
    rounding = "ceil" if flag("ceil_mode", ceil_mode) else "floor"
    axes = windowed_axes(x.shape, parsed, *geometry, rounding)
    edges, axes = in_frames(axes, padding, padding_mode, rounding == "ceil")
    taps = None if footprint is None else footprint_of(footprint, axes)
    kept = None if where is None else mask("where", where, x.shape)
    lowering = lowering_name(lowering)
    if edges:
        x = extend(x, edges, lowering)
        kept = None if kept is None else extend_mask(kept, edges, lowering)
    return PoolInput(x, kept, axes, taps, edges, lowering)
