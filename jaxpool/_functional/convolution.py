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
from jaxpool._arguments.layouts import Layout, data_layout, kernel_positions
from jaxpool._arguments.padding_modes import in_frames
from jaxpool._arguments.values import Padding, PaddingMode, Sizes, integer, lowering_name
from jaxpool._ops.convolution import convolve, on_every_channel
from jaxpool._plan.axis import Axes
from jaxpool._plan.edges import Edges
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import Shape, with_sizes


def conv(
    x: ArrayLike,
    kernel: ArrayLike,
    bias: ArrayLike | None = None,
    strides: Sizes | None = 1,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    groups: int = 1,
    layout: str | None = None,
    kernel_layout: str | None = None,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    segment_ids: ArrayLike | None = None,
    lowering: str = "auto",
) -> Array:
    """Cross-correlate `x` with `kernel`, which is not flipped, and add `bias`.

    Args:
        x: The input.
        kernel: The weights. Their `I` axis holds the input channels of one group. A kernel with
            only the windowed axes of an explicit `layout` filters every channel alike, and that
            layout needs no `C`.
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
        segment_ids: Integers of shape `(*batch, length)`, for sequences that are packed along one
            windowed axis whose length is kept. A tap in another segment than its output acts as
            padding.
        lowering: As for `max_pool`; `"lax"` is `lax.conv_general_dilated`.

    Examples:
        >>> import jaxpool as jp
        >>> jp.conv([[1], [2], [3]], [[[1]], [[10]]]).tolist()
        [[21], [32]]
    """
    windows = _Windows(windowed_axes, strides, padding, padding_mode, dilation)
    channels = _Channels(groups, layout, kernel_layout, transposed=False)
    return _convolve(
        (x, kernel, bias, segment_ids),
        windows,
        channels,
        precision,
        preferred_element_type,
        lowering,
    )


def conv_transpose(
    x: ArrayLike,
    kernel: ArrayLike,
    bias: ArrayLike | None = None,
    strides: Sizes | None = 1,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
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
        (x, kernel, bias, None), windows, channels, precision, preferred_element_type, lowering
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
    (x, kernel, bias, ids), (groups, layout, kernel_layout, transposed) = arrays, grouping
    x, kernel = array("x", x, complex_ok=True), array("kernel", kernel, complex_ok=True)
    data = data_layout(layout, x.shape, "kernel", None, None) if layout is not None else None
    groups, is_plain = integer("groups", groups), bool(data and len(data.windowed) == kernel.ndim)
    positions: tuple[int, ...] = ()
    if data and is_plain:
        kernel = _plain_kernel(kernel, data, kernel_layout, groups)
        taps = list(range(kernel.ndim))
        channels = x.shape[data.channels] if data.channels else 1
    else:
        data = _layout_with_channels(data, layout, x.shape, kernel.shape)
        *taps, i, o = kernel_positions(kernel_layout, data, kernel.shape)
        positions = (*taps, o, i) if transposed else (*taps, i, o)
        inputs = x.shape[data.channels or -1]
        channels = _output_channels(inputs, kernel.shape, i, o, groups, transposed)
    windows = tuple(integer("the kernel's size", kernel.shape[position]) for position in taps)
    bias = None if bias is None else _bias(bias, channels, given.strides)
    strides = 1 if given.strides is None else given.strides
    axes = given.axes_of(x.shape, data, windows, strides, given.padding, given.dilation)
    edges, axes = in_frames(axes, given.padding, given.padding_mode)
    segments = None if ids is None else _segments(ids, x.shape, data, axes, edges)
    name = "conv_transpose" if transposed else "conv"
    plan = Convolution(
        axes,
        data.channels or 0,
        positions,
        groups,
        _precision(precision),
        name,
        transposed=transposed,
    )
    if dtype is not None:
        dtype = _result_type(dtype, x, kernel, *([] if bias is None else [bias]))
    lowering = lowering_name(lowering)
    if is_plain:
        return on_every_channel(
            x, kernel, bias, plan, data.channels, lowering, dtype, edges, segments
        )
    return convolve(x, kernel, bias, plan, lowering, transposed, dtype, edges, segments)


def _plain_kernel(kernel: Array, data: Layout, kernel_layout: Any, groups: int) -> Array:
    if groups != 1:
        raise ValueError(
            f"a kernel of shape {kernel.shape} filters every channel alike, so it takes no "
            f"groups, got groups={groups}"
        )
    if kernel_layout is None:
        return kernel
    if not isinstance(kernel_layout, str) or sorted(kernel_layout.upper()) != sorted(data.letters):
        raise ValueError(
            f'kernel_layout must be the letters of "{data.letters}" in some order for a kernel of '
            f"shape {kernel.shape}, got {kernel_layout!r}"
        )
    return kernel.transpose([kernel_layout.upper().index(letter) for letter in data.letters])


def _layout_with_channels(data: Layout | None, layout: Any, x: Shape, kernel: Shape) -> Layout:
    if data is None and len(kernel) < 3:
        raise ValueError(
            f"kernel needs its windowed axes and an I and an O axis, got shape {kernel}; if the I "
            'and O axes are missing, pass a layout such as "HWC" or "W" to filter every channel '
            "alike"
        )
    data = data or data_layout(None, x, "kernel", len(kernel) - 2, kernel)
    if data.channels is None:
        raise ValueError(
            f"layout {layout!r} has no channel axis C, which a kernel of shape {kernel} needs; "
            "only one with just the windowed axes does not"
        )
    return data


def _segments(value: Any, shape: Shape, data: Layout, axes: Axes, edges: Edges | None) -> Array:
    """With the axes of the input, and one channel."""
    ids, (axis, *others) = array("segment_ids", value), axes
    if jnp.issubdtype(ids.dtype, jnp.inexact):
        raise TypeError(f"segment_ids must be integers, got {ids.dtype}")
    if edges:
        raise ValueError(
            'segment_ids needs padding_mode="constant", since other segments are zeros'
        )
    if others or axis.stride != 1 or axis.outputs != axis.size:
        sizes, outputs = zip(*((a.size, a.outputs) for a in axes))
        raise ValueError(
            "segment_ids needs one windowed axis at stride 1 that keeps its length, as with "
            f'padding="SAME" or "CAUSAL", but sizes {sizes} give {outputs}'
        )
    batch = [at for at in range(-len(shape), 0) if at not in (axis.position, data.channels)]
    wanted = tuple(shape[at] for at in (*batch, axis.position))
    padded = (1,) * (len(wanted) - ids.ndim) + ids.shape
    fits = len(padded) == len(wanted) and all(n in (1, m) for n, m in zip(padded, wanted))
    if not fits or padded[-1] != wanted[-1]:
        raise ValueError(f"segment_ids must have shape {wanted}, got {ids.shape}")
    order = [*batch, axis.position, *([data.channels] if data.channels else [])]
    ids = jnp.broadcast_to(ids, wanted).reshape(wanted + (1,) * (len(shape) - len(wanted)))
    return ids.transpose(np.argsort(order).tolist())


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
