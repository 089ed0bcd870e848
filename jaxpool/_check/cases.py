"""The operations that are checked. Nothing is square, so that swapped axes show."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxpool as jp
from jaxpool import apple
from jaxpool._check import reference
from jaxpool._check.reference import Output, bins, reflecting, sliding, spreading


class Case(NamedTuple):
    """`fn` and its NumPy counterpart `expected` take one array of each shape."""

    fn: Callable[..., Any]
    expected: Callable[..., Output | list[Output]]
    shapes: list[tuple[int, ...]]
    dtype: Any = np.float32


def _pool_and_unpool(x: Array) -> Array:
    values, indices = jp.max_pool(x, 2, 1, return_indices=True)
    return jp.max_unpool(values, indices, x.shape[1:3])


def _adaptive(x: Array) -> Any:
    pools = jp.adaptive_avg_pool, jp.adaptive_max_pool
    return [pool(x, (4, 1)) for pool in pools]


def _unfold_and_fold(x: Array) -> Any:
    patches = jp.unfold(x, **_WINDOWS)
    return patches, jp.fold(patches, x.shape[1:3], _WINDOWS["strides"], _WINDOWS["padding"])


def _one_box(x: Array) -> Array:
    return jp.roi_align(x, np.array([[_BOX]] * len(x)), (2, 3)).squeeze(1)


def _zoomed(x: Array) -> Array:
    grid = np.stack(np.meshgrid(_ZOOM[1:], _ZOOM), -1)
    return jp.grid_sample(x, np.array([grid] * len(x)), align_corners=True)


def _centres(size: int, outputs: int) -> Any:
    return np.clip((np.arange(outputs) + 0.5) * size / outputs - 0.5, 0, size - 1)


def _graph_pooling(x: Array) -> Any:
    descriptor = apple.MPSGraphPooling2DOpDescriptor(
        kernel_width=2, kernel_height=3, stride_in_y=2, padding_top=1, data_layout="NHWC"
    )
    pools = apple.max_pooling_2d, apple.avg_pooling_2d
    return [pool(x, descriptor) for pool in pools]


def _mlc_pooling(x: Array) -> Any:
    descriptor = apple.MLCPoolingDescriptor("average", kernel_sizes=(3, 2), strides=(2, 1))
    return apple.MLCPoolingLayer(descriptor)(x)


def _cnn_convolution(x: Array, weights: Array, neuron: Any = None) -> Any:
    outputs, height, width, inputs = weights.shape
    descriptor = apple.MPSCNNConvolutionDescriptor(
        kernel_width=width,
        kernel_height=height,
        input_feature_channels=inputs,
        output_feature_channels=outputs,
        fused_neuron_descriptor=neuron,
    )
    layer = apple.MPSCNNConvolution(convolution_descriptor=descriptor, kernel_weights=weights)
    return layer(x)


def _rounding_error(weights: Array) -> Any:
    """What rounding takes off each weight: all zeros, if a compiler has removed it."""
    rounded = _cnn_convolution(jnp.ones((1, 1, 1, 1), weights.dtype), weights)
    return rounded.ravel() - weights.ravel()


_IMAGE, _VOLUME = (2, 9, 12, 4), (2, 5, 6, 7, 4)
_WINDOWS: dict[str, Any] = dict(window=(3, 2), strides=(2, 1), padding="SAME")
_BOX = (1.25, 2.0, 10.5, 7.75)
_ZOOM = np.array([-0.9, -0.3, 0.1, 0.55])
_GELU = apple.MPSNNNeuronDescriptor("gelu")

# The reference's windows are spelled out, so that no rule of jaxpool's decides them.
_SAME = {1: sliding(9, 3, 2, (1, 1)), 2: sliding(12, 2, 1, (0, 1))}
_BINS = {1: bins(9, 4), 2: bins(12, 1)}
_GRAPH = {1: sliding(9, 3, 2, (1, 0)), 2: sliding(12, 2)}
_CNN = {1: sliding(9, 3, 1, (1, 1)), 2: sliding(12, 2, 1, (1, 0))}
_BLUR, _BINOMIAL = {1: reflecting(9, 3, 2, 1), 2: reflecting(12, 3, 2, 1)}, np.array([1, 2, 1]) / 4
_MIRRORED = {1: reflecting(9, 3, 1, 1), 2: reflecting(12, 3, 1, 1)}
_GAUSSIAN = np.exp([-0.5, 0, -0.5]) / (1 + 2 * np.exp(-0.5))
_ALL_BUT_ONE_COLUMN = {2: np.where(sliding(12, 3) == 5, -1, sliding(12, 3))}


def _convolution(*tables: Any) -> Callable[..., Output]:
    windows = dict(enumerate(tables, 1))
    return lambda x, kernel, bias=None: reference.convolution(x, kernel, bias, windows)


CASES = {
    "max_pool": Case(
        partial(jp.max_pool, **_WINDOWS), lambda x: reference.maximum(x, _SAME), [_IMAGE]
    ),
    "min_pool, dilated, with indices": Case(
        partial(jp.min_pool, window=2, dilation=(2, 3), layout="NCHW", return_indices=True),
        lambda x: reference.minimum_with_indices(
            x, {2: sliding(9, 2, 2, dilation=2), 3: sliding(12, 2, 2, dilation=3)}
        ),
        [(2, 4, 9, 12)],
    ),
    "max_pool, 1-D, long window": Case(
        partial(jp.max_pool, window=(30,), strides=1),
        lambda x: reference.maximum(x, {1: sliding(70, 30)}),
        [(2, 70, 3)],
    ),
    # Smaller pools are not given to the CUDA kernels.
    "max_pool, large": Case(
        partial(jp.max_pool, window=(3, 2), strides=1),
        lambda x: reference.maximum(x, {1: sliding(8, 3), 2: sliding(4, 2)}),
        [(128, 8, 4, 256)],
    ),
    "max_pool, int8": Case(
        partial(jp.max_pool, **_WINDOWS), lambda x: reference.maximum(x, _SAME), [_IMAGE], np.int8
    ),
    "avg_pool": Case(
        partial(jp.avg_pool, **_WINDOWS), lambda x: reference.average(x, _SAME), [_IMAGE]
    ),
    "avg_pool, bfloat16": Case(
        partial(jp.avg_pool, window=(4, 3)),
        lambda x: reference.average(x, {1: sliding(9, 4, 4), 2: sliding(12, 3, 3)}),
        [_IMAGE],
        jnp.bfloat16,
    ),
    "sum_pool, 3-D, ceil mode": Case(
        partial(jp.sum_pool, window=(2, 2, 3), ceil_mode=True),
        lambda x: reference.total(
            x, {1: sliding(5, 2, 2, (0, 1)), 2: sliding(6, 2, 2), 3: sliding(7, 3, 3, (0, 2))}
        ),
        [_VOLUME],
    ),
    "l2_pool": Case(
        partial(jp.l2_pool, window=(3, 2)),
        lambda x: reference.norm(x, {1: sliding(9, 3, 3), 2: sliding(12, 2, 2)}, 2),
        [_IMAGE],
    ),
    "lp_pool, 1-D": Case(
        partial(jp.lp_pool, window=(2,), p=3),
        lambda x: reference.norm(x, {1: sliding(9, 2, 2)}, 3),
        [(2, 9, 3)],
    ),
    "adaptive pooling": Case(
        _adaptive, lambda x: [reference.average(x, _BINS), reference.maximum(x, _BINS)], [_IMAGE]
    ),
    "max_unpool": Case(
        _pool_and_unpool,
        lambda x: reference.unpooled_maximum(x, {1: sliding(9, 2), 2: sliding(12, 2)}),
        [_IMAGE],
    ),
    "median_pool, masked": Case(
        partial(jp.median_pool, window=(1, 3), strides=1, where=np.arange(12)[:, None] != 5),
        lambda x: reference.median(x, _ALL_BUT_ONE_COLUMN),
        [_IMAGE],
    ),
    "blur_pool": Case(
        jp.blur_pool, lambda x: reference.filtered(x, _BLUR, _BINOMIAL, _BINOMIAL), [_IMAGE]
    ),
    "unfold and fold": Case(
        _unfold_and_fold, lambda x: reference.patches_and_their_sum(x, _SAME), [_IMAGE]
    ),
    "roi_align": Case(_one_box, lambda x: reference.box(x, _BOX, (2, 3)), [_IMAGE]),
    "var_pool, with a footprint": Case(
        partial(jp.var_pool, window=(1, 4), strides=1, footprint=[[1, 1, 0, 1]]),
        lambda x: reference.variance(x, {2: sliding(12, 4)[:, [0, 1, 3]]}),
        [_IMAGE],
    ),
    "gaussian_blur": Case(
        partial(jp.gaussian_blur, sigma=1, truncate=1, padding_mode="reflect"),
        lambda x: reference.filtered(x, _MIRRORED, _GAUSSIAN, _GAUSSIAN),
        [_IMAGE],
    ),
    "resize": Case(
        partial(jp.resize, size=(18, 7), antialias=False),
        lambda x: reference.bilinear(x, _centres(9, 18), _centres(12, 7)),
        [_IMAGE],
    ),
    "grid_sample": Case(
        _zoomed, lambda x: reference.bilinear(x, 4 + 4 * _ZOOM, 5.5 + 5.5 * _ZOOM[1:]), [_IMAGE]
    ),
    "conv, with bias": Case(
        partial(jp.conv, strides=(2, 1), padding=1),
        _convolution(sliding(9, 3, 2, (1, 1)), sliding(12, 2, 1, (1, 1))),
        [_IMAGE, (3, 2, 4, 6), (6,)],
    ),
    "conv, depthwise, dilated": Case(
        partial(jp.conv, groups=4, dilation=(1, 2)),
        _convolution(sliding(9, 3), sliding(12, 2, dilation=2)),
        [_IMAGE, (3, 2, 1, 4)],
    ),
    "conv, 3-D, grouped": Case(
        partial(jp.conv, groups=2),
        _convolution(sliding(5, 2), sliding(6, 3), sliding(7, 2)),
        [_VOLUME, (2, 3, 2, 2, 6)],
    ),
    "conv, int8": Case(
        jp.conv, _convolution(sliding(9, 3), sliding(12, 2)), [_IMAGE, (3, 2, 4, 8)], np.int8
    ),
    "conv_transpose": Case(
        partial(jp.conv_transpose, strides=2),
        _convolution(spreading(9, 3, 2), spreading(12, 2, 2)),
        [_IMAGE, (3, 2, 4, 6)],
    ),
    "MPSGraph pooling": Case(
        _graph_pooling,
        lambda x: [reference.maximum(x, _GRAPH), reference.average(x, _GRAPH)],
        [_IMAGE],
    ),
    "MLCPoolingLayer": Case(
        _mlc_pooling,
        lambda x: reference.average(x, {2: sliding(12, 3, 2, (0, 1)), 3: sliding(4, 2, 1, (0, 1))}),
        [_IMAGE],
    ),
    "MPSCNNConvolution, GeLU": Case(
        partial(_cnn_convolution, neuron=_GELU),
        lambda x, weights: reference.gelu(
            reference.convolution(x, reference.as_float16(weights), None, _CNN, outputs_first=True)
        ),
        [_IMAGE, (6, 3, 2, 4)],
    ),
    "float16 rounding of weights": Case(_rounding_error, reference.float16_error, [(16, 1, 1, 1)]),
}
