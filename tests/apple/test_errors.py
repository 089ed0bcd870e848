"""Every refusal names the argument, its value and what would be right."""

import re

import jax
import numpy as np
import pytest

from jaxpool import apple
from tests.apple.builders import (
    cnn_descriptor,
    cnn_layer,
    cnn_window,
    graph_pooling,
    mlc_descriptor,
    mlc_layer,
    prelu,
    statistics,
)

X = np.ones((2, 5, 6, 3), np.float32)
POOLED = np.ones((2, 4, 4, 3), np.int32)
INDEXED = graph_pooling(return_indices_mode="global_flatten_4d")
LAYOUTS = {"data_layout": "NHWC", "weights_layout": "OIHW"}
DEPTHWISE = apple.MPSCNNDepthWiseConvolutionDescriptor
SUB_PIXEL = apple.MPSCNNSubPixelConvolutionDescriptor
TRANSPOSE, DENSE = apple.MPSCNNConvolutionTranspose, apple.MPSCNNFullyConnected
depthwise_3d = apple.MPSGraphDepthwiseConvolution3DOpDescriptor
neuron = apple.MPSNNNeuronDescriptor
from_indices = apple.max_pooling_2d_gradient_from_indices


def volume(**arguments):
    return apple.MPSGraphPooling4DOpDescriptor(**{"kernel_sizes": (1, 1, 2, 3), **arguments})


def graph_convolution(weights_shape, **arguments):
    d = apple.MPSGraphConvolution2DOpDescriptor(**{**LAYOUTS, **arguments})
    return apple.convolution_2d(X, np.ones(weights_shape), d)


def transposed(shape, weights_shape=(3, 4, 2, 3), **arguments):
    d = apple.MPSGraphConvolution2DOpDescriptor(**LAYOUTS, stride_in_x=2, **arguments)
    return apple.convolution_transpose_2d(X, np.ones(weights_shape), shape, d)


def graph_3d(**arguments):
    layouts = {"data_layout": "NDHWC", "weights_layout": "OIDHW"}
    return apple.MPSGraphConvolution3DOpDescriptor(**{**layouts, **arguments})


def mlc_pooling(kind="max", **arguments):
    return apple.MLCPoolingDescriptor(kind, **{"kernel_sizes": 2, **arguments})


def pool(**arguments):
    return apple.MPSCNNPoolingAverage(**cnn_window(), **arguments)


def from_source(kind=apple.MPSCNNConvolution, load=True, **arguments):
    arguments = {"descriptor": cnn_descriptor(), "weights": [1] * 36, **arguments}
    source = apple.MPSCNNConvolutionDataSource(**arguments)
    source.load = lambda: load
    return kind.from_data_source(source)


def grouped(count):
    return cnn_layer(cnn_descriptor(8, 8, groups=2), kernel_weights=np.ones(count))


def diverged():
    return jax.tree.map(lambda leaf: np.full(leaf.shape, 1e5), cnn_layer())


# In the messages, "..." stands for any text.
WRONG_VALUES = {
    "kernel_width must be at least 1, got 0": lambda: graph_pooling((2, 0)),
    "stride_in_y must be at least 1, got 0": lambda: graph_pooling(strides=(0, 1)),
    "padding_top must be at least 0, got -1": lambda: graph_pooling(pads=(-1, 0, 0, 0)),
    "padding_style must be one of EXPLICIT, TF_VALID, ... got 'same'": lambda: graph_pooling(
        padding_style="same"
    ),
    "padding_style must be ... got EXPLICIT_OFFSET": lambda: graph_pooling(padding_style=3),
    "data_layout must be one of NCHW, NHWC ... got HWC": lambda: graph_pooling(data_layout="HWC"),
    "return_indices_data_type must be INT32 ... got UINT8": lambda: volume(
        return_indices_data_type="uint8"
    ),
    "kernel_sizes must be 4 integers, slowest axis first, got (2, 2)": lambda: volume(
        kernel_sizes=(2, 2)
    ),
    "padding_values must be 8 integers, before and after": lambda: volume(padding_values=[1] * 4),
    "kernel_sizes ... int32 indices reach": lambda: volume(kernel_sizes=[1000] * 4),
    "source must have rank 4 (NHWC), got shape (5, 6, 3)": lambda: apple.max_pooling_2d(
        X[0], INDEXED
    ),
    "source must have rank 4 or more, got shape (5, 6, 3)": lambda: apple.avg_pooling_4d(
        X[0], volume()
    ),
    "window 7 does not fit input size 6 ... axis W": lambda: graph_pooling((1, 7)).output_shape(
        X.shape
    ),
    "lowering must be ... got 'fast'": lambda: apple.max_pooling_2d(X, INDEXED, lowering="fast"),
    "return_indices_mode is NONE ... global_flatten_4d": lambda: (
        apple.max_pooling_2d_return_indices(X, graph_pooling())
    ),
    "gradient must have shape (2, 4, 4, 3), ... got (2, 5, 6, 3)": lambda: (
        apple.avg_pooling_2d_gradient(X, X, INDEXED)
    ),
    "indices must have shape (2, 4, 4, 3)": lambda: from_indices(
        POOLED, POOLED[:1], X.shape, INDEXED
    ),
    "GLOBAL_FLATTEN_2D does not record axis 1, ... use a 3D mode": lambda: from_indices(
        POOLED, POOLED, X.shape, INDEXED.replace(return_indices_mode=2)
    ),
    "a source with indexed axes ... int32 indices reach": lambda: jax.eval_shape(
        lambda x: apple.max_pooling_2d_return_indices(x, INDEXED),
        jax.ShapeDtypeStruct((2**10, 2**10, 2**10, 4), np.float32),
    ),
    "weights_layout must be one of OIHW, HWIO": lambda: graph_convolution(
        (), weights_layout="NHWC"
    ),
    "weights must have rank 4 (OIHW), got shape (2, 3)": lambda: graph_convolution((2, 3)),
    "OIHW weights of shape (2, 4, 1, 1) need 4 channels in source": lambda: graph_convolution(
        (2, 4, 1, 1)
    ),
    "groups=3 must divide the weights' 2 output": lambda: graph_convolution((2, 1, 1, 1), groups=3),
    "axis W of weights must be at least 1, got 0": lambda: graph_convolution((2, 3, 1, 0)),
    "output_shape must have rank 4 (NHWC), got shape (6, 13)": lambda: transposed((6, 13)),
    "output_shape must have size 6 along axis H ... size 5 ... source, got 7": lambda: transposed(
        (2, 7, 13, 4)
    ),
    "no output_shape goes with size 5 along axis H of source; check the padding": lambda: (
        transposed((2, 6, 13, 4), padding_top=6)
    ),
    "(3, 4, 2, 3) need 4 channels in output_shape": lambda: transposed((2, 6, 13, 3)),
    "(4, 3, 2, 3) need 4 channels in source": lambda: transposed((2, 6, 13, 3), (4, 3, 2, 3)),
    "output_shape and source must have the same batch axes": lambda: transposed((1, 6, 13, 4)),
    "data_layout must be one of NCDHW, NDHWC ... got NHWC": lambda: graph_3d(data_layout="NHWC"),
    "weights_layout must be one of OIDHW, DHWIO": lambda: graph_3d(weights_layout="OIHW"),
    "padding_back must be at least 0, got -1": lambda: graph_3d(padding_back=-1),
    "stride_in_z must be at least 1, got 0": lambda: graph_3d(stride_in_z=0),
    "source must have rank 5 (NDHWC)": lambda: apple.convolution_3d(X, X[None], graph_3d()),
    "output_shape must have rank 5 (OIDHW)": lambda: apple.convolution_3d_weights_gradient(
        X[None], X[None], (3, 3, 1, 1), graph_3d()
    ),
    "strides must be 3 integers, slowest axis first": lambda: depthwise_3d(strides=[1, 2]),
    "padding_values must be 6 integers": lambda: depthwise_3d(padding_values=[1] * 3),
    "channel_dimension_index must be from -4 (CDHW) to -1 (DHWC), got 1": lambda: depthwise_3d(
        channel_dimension_index=1
    ),
    "CDHW weights ... need 4 channels in source ... check channel_dimension_index": lambda: (
        apple.depthwise_convolution_3d(X, np.ones((4, 1, 1, 1)), depthwise_3d())
    ),
    "gradient must have rank 4 or more": lambda: apple.depthwise_convolution_3d_data_gradient(
        X[0], X, X.shape, depthwise_3d()
    ),
    "kernel_height must be at least 1, got 0": lambda: (
        apple.MLCConvolutionDescriptor.with_kernel_width(3, 0, 1, 1)
    ),
    "pooling_type must be one of MAX, AVERAGE, L2_NORM ... got 0": lambda: mlc_pooling(0),
    "strides must be 2 integers, (height, width)": lambda: mlc_pooling(strides=(1, 2, 3)),
    "padding_sizes must be at least 0, got -1": lambda: mlc_pooling(padding_sizes=-1),
    "x must have rank 4 (NCHW)": lambda: apple.MLCPoolingLayer(mlc_pooling())(X[0]),
    "group_count=4 must divide output_feature_channel_count=6": lambda: mlc_descriptor(
        group_count=4
    ),
    "input_feature_channel_count=4 must divide output_feature_channel_count=6": lambda: (
        mlc_descriptor("depthwise")
    ),
    "group_count must be 1 for a depthwise convolution, got 2": lambda: mlc_descriptor(
        "depthwise", 4, 4, group_count=2
    ),
    "x must be NCHW with input_feature_channel_count=4 channels": lambda: mlc_layer()(X),
    "biases must hold 6 float32 values": lambda: mlc_layer(biases=[1]),
    "groups=2 must divide input_feature_channels=3": lambda: cnn_descriptor(groups=2),
    "output_feature_channels=4 with groups=2 gives 2 ... multiple of 4": lambda: cnn_descriptor(
        8, 4, groups=2
    ),
    "groups must be 1 for a depthwise convolution, got 3": lambda: cnn_descriptor(
        3, 3, kind=DEPTHWISE, groups=3
    ),
    "must equal input_feature_channels=3, got 6 ... multiplier of 1": lambda: cnn_descriptor(
        3, 6, kind=DEPTHWISE
    ),
    "multiple of 16 for sub_pixel_scale_factor=2 and groups=2, got 8": lambda: cnn_descriptor(
        8, 8, kind=SUB_PIXEL, groups=2, sub_pixel_scale_factor=2
    ),
    "shape must end in input_feature_channels=3": lambda: cnn_descriptor().output_shape(
        (1, 3, 5, 6)
    ),
    "fused_neuron_descriptor must have a value for each of the 2 ... got 1": lambda: cnn_descriptor(
        neuron=prelu(1)
    ),
    "batch_normalization must have a value for each of the 2 ... got 3": lambda: cnn_descriptor(
        batch_normalization=statistics(3)
    ),
    "gamma must have as many values as mean, 2; got 1": lambda: statistics(gamma=[1]),
    "variance + epsilon must be above 0, got -1.0 + 0.25": lambda: statistics(variance=[1, -1]),
    "mean must hold one finite number per channel": lambda: statistics(mean=[1, np.nan]),
    "beta must hold float32 values, 4 bytes each; got 3 bytes": lambda: statistics(beta=bytes(3)),
    "data holds the slopes of PRELU; neuron type SIGMOID": lambda: neuron("sigmoid", data=[1]),
    "c is the logarithm's base: ... got 1.0": lambda: neuron("logarithm", a=1, b=0, c=1),
    "a must be a number, got nan": lambda: neuron("relu", a=np.nan),
    "flags must be NONE ... got 1": lambda: cnn_layer(flags=1),
    "kernel_weights_data_type must be one of FLOAT16, FLOAT32": lambda: cnn_layer(
        kernel_weights_data_type="bfloat16"
    ),
    "accumulator_precision_option must be FLOAT ... got HALF": lambda: cnn_layer(
        kernel_weights_data_type="float32", accumulator_precision_option="half"
    ),
    "prelu_slopes must be given for a PRELU ... NONE, and they are given": lambda: cnn_layer(
        prelu_slopes=[1, 2]
    ),
    "must hold 36 float32 values, ... got 72 bytes, which is 18 values: ... float16": lambda: (
        cnn_layer(kernel_weights=bytes(72))
    ),
    "got 36 bytes, which is 9 values: the data may be uint8": lambda: cnn_layer(
        kernel_weights=bytes(36)
    ),
    "which is 72 values: the data may be float64": lambda: cnn_layer(
        kernel_weights=np.ones(36).tobytes()
    ),
    "got 38 values ... the bias may follow": lambda: cnn_layer(kernel_weights=[1] * 38),
    "got 143 bytes ... that the data is complete": lambda: cnn_layer(kernel_weights=bytes(143)),
    "must hold 192 ... got 384 values ... with groups=2, each filter": lambda: grouped(384),
    "got 96 values ... the weights may be for groups=4": lambda: grouped(96),
    "got shape (2, 3, 2, 3): transpose it to OHWI": lambda: cnn_layer(
        kernel_weights=np.ones((2, 3, 2, 3))
    ),
    "bias_terms must ... got shape (1, 2): flatten it": lambda: cnn_layer(bias_terms=[[1, 2]]),
    "bias_terms must hold 2 float32 values": lambda: cnn_layer(bias_terms=[1, 2, 3]),
    "1 of the 36 kernel_weights overflow float16: they reach 65520 ... float32": lambda: cnn_layer(
        kernel_weights=[0] * 35 + [-65520]
    ),
    "overflow float16 once batch normalization is folded in": lambda: cnn_layer(
        cnn_descriptor(batch_normalization=statistics(gamma=[1e6, 1]))
    ),
    "bias_terms overflow float16": lambda: cnn_layer(
        bias_terms=[1e5, 0], bias_terms_data_type="float16"
    ),
    "36 of the 36 kernel_weights overflow": lambda: diverged().write_weights("unwritten"),
    "slopes_file is for PRELU, but this layer has no prelu_slopes": lambda: (
        cnn_layer().write_weights("unwritten", None, "unwritten")
    ),
    "load() of data source conv1 did not return True": lambda: from_source(
        load=False, label="conv1"
    ),
    "kernel_weights_data_type for FLOAT16 data must be FLOAT16": lambda: from_source(
        data_type="float16", kernel_weights_data_type="float32"
    ),
    "data_type must be FLOAT32 ... got FLOAT16": lambda: from_source(
        TRANSPOSE, data_type="float16"
    ),
    "must hold 36 float16 values ... the data may be float32": lambda: from_source(
        data_type="float16", weights=bytes(144)
    ),
    "weights_layout must be OHWI ... got 'OIHW'": lambda: from_source(weights_layout="OIHW"),
    "layer's OHWI shape (2, 2, 3, 3), got (3, 2, 3, 2)": lambda: (
        cnn_layer().reload_weights_and_biases(
            apple.MPSCNNConvolutionDataSource(descriptor=cnn_descriptor(2, 3), weights=[1] * 36)
        )
    ),
    "need either ranges_for_uint8_kernel or lookup_table": lambda: from_source(data_type="uint8"),
    "LINEAR need ranges_for_uint8_kernel": lambda: from_source(
        data_type=8, weights_quantization_type=1
    ),
    "must be integers from 0 to 255, got 256": lambda: from_source(data_type=8, weights=[256] * 36),
    "lookup_table_for_uint8_kernel must hold 256": lambda: from_source(
        data_type=8, lookup_table_for_uint8_kernel=[1]
    ),
    "edge_mode must be one of ZERO, CLAMP ... got MIRROR": lambda: pool(edge_mode="mirror"),
    "padding must be one of ... got 'valid'": lambda: pool(padding="valid"),
    "padding must have one alignment, one size ... got 'same|full'": lambda: pool(
        padding="same|full"
    ),
    "padding 'custom' asks for a custom policy": lambda: pool(padding="custom"),
    "offset.z must be at least 0, got -1": lambda: pool(offset=(0, 0, -1)),
    "clip_rect.origin must be at least 0, got -1": lambda: pool(clip_rect=((-1, 0), (1, 1))),
    "source_feature_channel_offset must be a multiple of 4, got 2": lambda: pool(
        source_feature_channel_offset=2
    ),
    "source_feature_channel_offset=4 leaves no channels": lambda: pool(
        source_feature_channel_offset=4
    )(X),
    "source must have rank 4 or 3 (NHWC)": lambda: pool()(X[0, 0]),
    "destination must have rank 4 or 3 (NHWC)": lambda: pool().encode(X, X[0, 0]),
    "window 3 does not fit input size 2 ... axis W": lambda: pool(padding="valid_only")(
        X[:, :, :2]
    ),
    "size 0 along windowed axis H": lambda: pool(padding="full")(X[:, :0]),
    "the limit is 2147483647": lambda: pool(offset=(2**31, 0)).encode(X, X),
    "needs channels 4 to 6 of the destination": lambda: pool(
        destination_feature_channel_offset=4
    ).encode(X, X),
    "needs images 1 to 2 of the source": lambda: pool(offset=(0, 0, 1)).encode(X, X),
    "needs images 1 to 2 of the destination": lambda: pool(clip_rect=((0, 0, 1), (1, 1, 2))).encode(
        X, X
    ),
    "input_feature_channels=3 channels to read, got 5": lambda: cnn_layer()(X.swapaxes(1, 3)),
    "input_feature_channels=3 channels to read, got 2": lambda: cnn_layer(
        source_feature_channel_max_count=2
    ).encode(X, X),
    "edge_mode must be ZERO ... got CLAMP": lambda: cnn_layer(kind=TRANSPOSE, edge_mode="clamp"),
    "kernel of size 3 gives no output for input size 2 along axis W": lambda: cnn_layer(
        kind=TRANSPOSE, padding=0
    )(X[:, :, :2]),
    "the source has size 0 along axis H": lambda: cnn_layer(kind=TRANSPOSE).encode(X[:, :0], X),
    "stride_in_pixels_x must be 1 for MPSCNNFullyConnected, got 2": lambda: cnn_layer(
        cnn_descriptor(3, 2, (2, 3), (1, 2)), DENSE
    ),
    "as large as its kernel, 2 along axis H; got 5": lambda: cnn_layer(kind=DENSE)(X),
    "writes one pixel ... got 5": lambda: cnn_layer(kind=DENSE).encode(X[:, :2, :3], X),
    "slices must have shape (N, 2, H, W, 4) for feature_channels=5": lambda: apple.from_mps_image(
        X, 5
    ),
}
WRONG_TYPES = {
    "kernel_height must be an integer, got 2.0": lambda: graph_pooling((2.0, 3)),
    "ceil_mode must be True or False, got 'yes'": lambda: graph_pooling(ceil_mode="yes"),
    "padding_style must be ... MPSGraphPaddingStyle ... got <MLCPaddingPolicy.VALID": lambda: (
        graph_pooling(padding_style=apple.MLCPaddingPolicy.VALID)
    ),
    "kernel_sizes must be 4 integers, slowest axis first, got 2": lambda: volume(kernel_sizes=2),
    "shape must be a sequence of sizes (NHWC), got 5": lambda: INDEXED.output_shape(5),
    "descriptor must be of type MPSGraphPooling4DOpDescriptor, got MPSGraphPooling2D": lambda: (
        apple.max_pooling_4d(X, INDEXED)
    ),
    "descriptor must be of type MPSGraphConvolution2DOpDescriptor, got MPSGraphConvolution3D": (
        lambda: apple.convolution_2d(X, X, graph_3d())
    ),
    "output_shape must be a sequence of sizes ... got None": lambda: transposed(None),
    "output_shape must be known while tracing": lambda: jax.jit(transposed)((2, 6, 13, 4)),
    "indices must be integers, got type float32": lambda: from_indices(
        POOLED, POOLED + 0.5, X.shape, INDEXED
    ),
    "neuron type RELU needs a; a plain ReLU has a=0": lambda: neuron("relu"),
    "neuron type POWER needs b and c": lambda: neuron("power", a=1),
    "neuron type PRELU needs data": lambda: neuron("prelu"),
    "fused_neuron_descriptor must be of type MPSNNNeuronDescriptor, got str": lambda: (
        cnn_descriptor(neuron="relu")
    ),
    "mean is part of a descriptor, so it must be known while tracing": lambda: jax.jit(
        lambda mean: statistics(mean=mean)
    )(np.ones(2)),
    "mean must be an array of numbers": lambda: statistics(mean=["a", "b"]),
    "device must be of type Device, got str": lambda: cnn_layer(device="cpu"),
    "kernel_weights must be an array of numbers": lambda: cnn_layer(kernel_weights=None),
    "got type uint8: ... MPSCNNConvolutionDataSource": lambda: cnn_layer(
        kernel_weights=np.ones(36, np.uint8)
    ),
    "bias_file is required, since this layer has bias_terms": lambda: cnn_layer(
        bias_terms=[1, 2]
    ).write_weights("unwritten"),
    "got list, which lacks load, purge": lambda: apple.MPSCNNConvolution.from_data_source([1]),
    "padding must be one of ... got None": lambda: pool(padding=None),
    "offset must be (x, y) or (x, y, z), got 1": lambda: pool(offset=1),
    "clip_rect must be an MTLRegion or ((x, y), (width, height))": lambda: pool(
        clip_rect=(0, 0, 1, 1)
    ),
    "destination must have a float type ... got uint8": lambda: pool().encode(
        X, X.astype(np.uint8)
    ),
    "MPSCNNFullyConnected must not be depthwise": lambda: cnn_layer(
        cnn_descriptor(3, 3, kind=DEPTHWISE), DENSE
    ),
    "slices must have type uint8 for channel_format UNORM8, got float32": lambda: (
        apple.from_mps_image(X[:1, ..., :2], 2, "unorm8")
    ),
}


@pytest.mark.parametrize("message", [*WRONG_VALUES, *WRONG_TYPES])
def test_refusal(message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind, calls = (
        (ValueError, WRONG_VALUES) if message in WRONG_VALUES else (TypeError, WRONG_TYPES)
    )
    with pytest.raises(kind, match=".*".join(re.escape(p.strip()) for p in message.split("..."))):
        calls[message]()
    assert not list(tmp_path.iterdir())
