"""Convolution and transposed convolution."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxpool._arguments.arrays import array, element_type
from jaxpool._arguments.geometry import axes_back_to, transposed_axes, windowed_axes
from jaxpool._arguments.layouts import data_layout, kernel_positions
from jaxpool._arguments.padding_modes import in_frames, mode_of_padding
from jaxpool._arguments.values import Padding, Sizes, integer, lowering_name
from jaxpool._ops.convolution import convolve
from jaxpool._plan.axis import Axes
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import with_sizes


def conv(
    x: ArrayLike,
    kernel: ArrayLike,
    bias: ArrayLike | None = None,
    strides: Sizes | None = 1,
    padding: Padding = "VALID",
    *,
    padding_mode: str = "constant",
    dilation: Sizes = 1,
    groups: int = 1,
    layout: str | None = None,
    kernel_layout: str | None = None,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    lowering: str = "auto",
) -> Array:
    """Cross-correlate `x` with `kernel`, which is not flipped, and add `bias`.

    Args:
        x: The input.
        kernel: The weights. Their `I` axis holds the input channels of one group.
        bias: One value per output channel, or None.
        strides: The step between windows: an integer, or one per windowed axis.
        padding: How much is added around the input, given as for `max_pool`.
        padding_mode: What is added: zeros for `"constant"`, or copies as for `max_pool`.
        dilation: The step between the kernel's taps.
        groups: How many independent groups the channels form. Depthwise convolution has one
            group per input channel.
        layout: The axes of `x` and of the result, as for `max_pool`.
        kernel_layout: The kernel's axes: the windowed letters of `layout`, `I` and `O`. With
            channels last it defaults to windowed axes, `I`, `O`; otherwise it is required.
            PyTorch's weights are `"OIHW"`.
        precision: As in `lax.conv_general_dilated`.
        preferred_element_type: The result's type. By default it is the operands' common type,
            and int32 for integers.
        lowering: As for `max_pool`; `"lax"` is `lax.conv_general_dilated`.

    Examples:
        >>> import jaxpool as jp
        >>> jp.conv([[1], [2], [3]], [[[1]], [[10]]]).tolist()
        [[21], [32]]
    """
    windows = _Windows(windowed_axes, strides, padding, padding_mode, dilation)
    channels = _Channels(groups, layout, kernel_layout, transposed=False)
    return _convolve(
        (x, kernel, bias), windows, channels, precision, preferred_element_type, lowering
    )


def conv_transpose(
    x: ArrayLike,
    kernel: ArrayLike,
    bias: ArrayLike | None = None,
    strides: Sizes | None = 1,
    padding: Padding = "VALID",
    *,
    padding_mode: str = "constant",
    dilation: Sizes = 1,
    groups: int = 1,
    layout: str | None = None,
    kernel_layout: str | None = None,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    output_padding: Sizes = 0,
    output_size: Sizes | None = None,
    lowering: str = "auto",
) -> Array:
    """The adjoint of `conv`: each input element adds a copy of the kernel to the output.

    An axis of size `n` becomes `(n - 1) * stride + (k - 1) * dilation + 1`, less the padding, which
    crops, plus `output_padding` at the end. `"SAME"` gives `n * stride`. The kernel's `I` axis
    holds all channels of `x` and its `O` axis the output channels of one group, so PyTorch's
    weights are `"IOHW"`. The other arguments are those of `conv`.

    A stride takes several sizes to the same one. `output_size` says which of them to go back to:
    the result is then the adjoint of `conv`, with the same arguments, on an input of that size.

    Examples:
        >>> import jaxpool as jp
        >>> jp.conv_transpose([[1], [2]], [[[1]], [[10]], [[100]]], strides=2)[:, 0].tolist()
        [1, 10, 102, 20, 200]
    """
    axes_of: Callable[..., Axes] = partial(transposed_axes, output_padding=output_padding)
    if output_size is not None:
        if np.any(output_padding):
            raise ValueError(
                f"output_size={output_size!r} and output_padding={output_padding!r} both set the "
                "result's size; pass one of them"
            )
        axes_of = partial(axes_back_to, output_size)
    windows = _Windows(axes_of, strides, padding, padding_mode, dilation)
    channels = _Channels(groups, layout, kernel_layout, transposed=True)
    return _convolve(
        (x, kernel, bias), windows, channels, precision, preferred_element_type, lowering
    )


class _Windows(NamedTuple):
    axes_of: Callable[..., Axes]
    strides: Any
    padding: Any
    padding_mode: Any
    dilation: Any


class _Channels(NamedTuple):
    groups: Any
    layout: Any
    kernel_layout: Any
    transposed: bool


def _convolve(
    arrays: Any, given: _Windows, grouping: _Channels, precision: Any, dtype: Any, lowering: Any
) -> Array:
    (x, kernel, bias), (groups, layout, kernel_layout, transposed) = arrays, grouping
    x, kernel = array("x", x, complex_ok=True), array("kernel", kernel, complex_ok=True)
    if kernel.ndim < 3:
        raise ValueError(
            f"kernel needs its windowed axes and an I and an O axis, got shape {kernel.shape}; if "
            "the I and O axes are missing, pass kernel[..., None, None] for one channel"
        )
    data = data_layout(layout, x.shape, "kernel", kernel.ndim - 2, kernel.shape)
    if data.channels is None:
        raise ValueError(f"layout {layout!r} has no channel axis C, which a convolution needs")
    *taps, i, o = kernel_positions(kernel_layout, data, kernel.shape)
    windows = tuple(integer("the kernel's size", kernel.shape[position]) for position in taps)
    groups = integer("groups", groups)
    channels = _output_channels(x.shape[data.channels], kernel.shape, i, o, groups, transposed)
    bias = None if bias is None else _bias(bias, channels, given.strides)
    strides = 1 if given.strides is None else given.strides
    axes = given.axes_of(x.shape, data, windows, strides, given.padding, given.dilation)
    edges, axes = in_frames(axes, mode_of_padding(given.padding, given.padding_mode))
    plan = Convolution(
        axes,
        data.channels,
        (*taps, o, i) if transposed else (*taps, i, o),
        groups,
        _precision(precision),
        "conv_transpose" if transposed else "conv",
        transposed=transposed,
    )
    if dtype is not None:
        dtype = _result_type(dtype, x, kernel, *([] if bias is None else [bias]))
    return convolve(x, kernel, bias, plan, lowering_name(lowering), transposed, dtype, edges)


def _output_channels(
    channels: int, shape: tuple[int, ...], i: int, o: int, groups: int, transposed: bool
) -> int:
    if channels % groups:
        raise ValueError(f"groups={groups} must divide the input's {channels} channels")
    expected = channels if transposed else channels // groups
    if not transposed and o == i + 1 and shape[i] == groups == channels != 1:
        reshaped = with_sizes(shape, {i: 1, o: channels * shape[o]})
        raise ValueError(
            f"kernel of shape {shape} has {channels} input channels (axis {i + len(shape)}), but "
            f"groups={groups} needs 1; if it is a depthwise kernel as Keras and TensorFlow store "
            f"it, pass kernel.reshape{reshaped}"
        )
    if shape[i] != expected:
        raise ValueError(
            f"kernel of shape {shape} has {shape[i]} input channels (axis {i + len(shape)}), but "
            f"an input with {channels} channels and groups={groups} needs {expected}; check "
            "layout, kernel_layout and groups"
        )
    if not transposed and shape[o] % groups:
        raise ValueError(f"groups={groups} must divide the kernel's {shape[o]} output channels")
    return shape[o] * groups if transposed else shape[o]


def _bias(value: Any, channels: int, strides: Any) -> Array:
    if isinstance(value, str):
        raise TypeError(
            f"bias must be an array of shape ({channels},), got {value!r}, which looks like a "
            "misplaced padding: the third argument is the bias, so write padding=..."
        )
    bias = array("bias", value, complex_ok=True)
    integers = jnp.issubdtype(bias.dtype, jnp.integer)
    if bias.ndim == 0 or (integers and (isinstance(value, tuple) or isinstance(strides, str))):
        raise TypeError(
            f"bias must be an array of shape ({channels},), got {value!r}, which looks like a "
            "misplaced stride: the third argument is the bias, so write strides=..."
        )
    if bias.shape != (channels,):
        stride_like = isinstance(value, list) and integers
        raise ValueError(
            f"bias must have shape ({channels},), one value per output channel, got {bias.shape}"
            + "; if that is a misplaced stride, write strides=..." * stride_like
        )
    return bias


def _precision(value: Any) -> Any:
    if value is None:
        return None
    pair = value if isinstance(value, (tuple, list)) else (value, value)
    try:
        first, second = (lax.Precision(p.lower() if isinstance(p, str) else p) for p in pair)
    except (ValueError, TypeError):
        raise ValueError(
            'precision must be None, "default", "high", "highest", a lax.Precision or a pair of '
            f"them, got {value!r}"
        ) from None
    return first, second


def _result_type(value: Any, *operands: Array) -> Any:
    dtype = element_type("preferred_element_type", value)
    for kind in (jnp.complexfloating, jnp.inexact):
        for operand in operands:
            if jnp.issubdtype(operand.dtype, kind) and not jnp.issubdtype(dtype, kind):
                raise TypeError(
                    f"preferred_element_type {dtype} cannot hold a convolution of "
                    f"{operand.dtype}; choose a type of the same kind"
                )
    return dtype
