"""Windows that do not overlap, each given its own axes by a reshape."""

from jax import Array

from jaxpool._backends.flags import Flags
from jaxpool._backends.xla.padding import pad
from jaxpool._plan.axis import Axes, Axis
from jaxpool._plan.sizes import split_axes, with_sizes


def separated(x: Array, axes: Axes, fill: object, flags: Flags) -> Array:
    """`x` with each windowed axis replaced by two: the windows, and their taps."""
    edges = {a.position: (a.before, a.outputs * _pitch(a) - a.size - a.before, 0) for a in axes}
    shape = split_axes(x.shape, {axis.position: (axis.outputs, _pitch(axis)) for axis in axes})
    gaps = {p: (0, a.window - _pitch(a), 0) for p, a in zip(tap_positions(axes), axes)}
    return pad(pad(x, fill, edges, flags).reshape(shape), fill, gaps, flags)


def joined(windows: Array, axes: Axes, flags: Flags) -> Array:
    """The reverse of `separated`, with zeros where no window lies."""
    gaps = {p: (0, _pitch(a) - a.window, 0) for p, a in zip(tap_positions(axes), axes)}
    others = tuple(windows.shape[p] for p in range(-windows.ndim, 0) if p not in gaps)
    covered = with_sizes(others, {axis.position: axis.outputs * _pitch(axis) for axis in axes})
    edges = {a.position: (-a.before, a.size + a.before - a.outputs * _pitch(a), 0) for a in axes}
    return pad(pad(windows, 0, gaps, flags).reshape(covered), 0, edges, flags)


def _pitch(axis: Axis) -> int:
    return axis.window if axis.outputs == 1 else axis.stride


def tap_positions(axes: Axes) -> list[int]:
    return [axis.position - later for later, axis in zip(range(len(axes) - 1, -1, -1), axes)]
