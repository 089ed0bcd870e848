"""A convolution with a few more windows than are needed, so that Shardy never splits its taps.

It may do so where the windows are fewer than the taps, or at most half as many as the inputs.
"""

from dataclasses import replace

from jax import Array, lax

from jaxpool._arrays.padding import with_plain_padding
from jaxpool._arrays.style import Style
from jaxpool._lowerings.convolution import channel_split, xla
from jaxpool._plan.axis import Axis, output_shape
from jaxpool._plan.plans import Convolution


def forward(x: Array, kernel: Array, plan: Convolution, style: Style) -> Array:
    shape = (*output_shape(x.shape, plan.axes)[:-1], kernel.shape[-1])
    x, axes = with_plain_padding(x, plan.axes, 0, style)
    longer = replace(plan, axes=tuple(map(_with_spare_windows, axes)))
    if style.low_rank and all(axis.is_static for axis in axes):
        y = channel_split.forward(x, kernel, longer, style)
    else:
        y = xla.correlate(x, kernel, longer.axes, longer)
    return lax.slice(y, (0,) * y.ndim, shape)


def input_gradient(g: Array, kernel: Array, plan: Convolution, style: Style) -> Array:
    return xla.input_gradient_by(forward, g, kernel, plan, style)


def _with_spare_windows(axis: Axis) -> Axis:
    """The stride is at most 2."""
    spare = max(axis.size // 2 + 1 - axis.outputs, 0) if axis.is_static else axis.span
    spare *= axis.window > 1
    return replace(axis, after=axis.after + spare * axis.stride, outputs=axis.outputs + spare)
