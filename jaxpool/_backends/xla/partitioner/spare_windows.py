"""A convolution with a few more windows than are needed, so that Shardy never splits its taps.

It may do so where the windows are fewer than the taps, or at most half as many as the inputs.
"""

from dataclasses import replace

from jax import Array, lax

from jaxpool._backends.convolution import Forms
from jaxpool._backends.flags import Flags
from jaxpool._backends.xla.convolution import conv_general, forward_only
from jaxpool._backends.xla.padding import with_plain_padding
from jaxpool._plan.axis import Axis, output_shape
from jaxpool._plan.plans import Convolution


def forward(x: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    shape = (*output_shape(x.shape, plan.axes)[:-1], kernel.shape[-1])
    x, axes = with_plain_padding(x, plan.axes, 0, flags)
    longer = replace(plan, axes=tuple(map(_with_spare_windows, axes)))
    if flags.low_rank and all(axis.is_static for axis in axes):
        y = forward_only.forward(x, kernel, longer, flags)
    else:
        y = conv_general.correlate(x, kernel, longer.axes, longer)
    return lax.slice(y, (0,) * y.ndim, shape)


def _with_spare_windows(axis: Axis) -> Axis:
    """The stride is at most 2."""
    spare = max(axis.size // 2 + 1 - axis.outputs, 0) if axis.is_static else axis.span
    spare *= axis.window > 1
    return replace(axis, after=axis.after + spare * axis.stride, outputs=axis.outputs + spare)


ALL = Forms(forward, conv_general.input_gradient_by(forward))
