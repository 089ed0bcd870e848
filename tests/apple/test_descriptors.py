"""Descriptors as values, and their pictures."""

import dataclasses
import pickle
from xml.etree import ElementTree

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
    prelu,
    statistics,
)

LAYOUTS = {"data_layout": "nchw", "weights_layout": "hwio"}
VALUES = [
    graph_pooling(pads=(1, 2, 3, 4), padding_style="tfSame", ceil_mode=True, return_indices_mode=6),
    apple.MPSGraphPooling4DOpDescriptor(kernel_sizes=np.arange(1, 5), padding_values=[1] * 8),
    apple.MPSGraphConvolution2DOpDescriptor(groups=2, **LAYOUTS),
    apple.MPSGraphDepthwiseConvolution2DOpDescriptor(**LAYOUTS),
    apple.MLCPoolingLayer(
        apple.MLCPoolingDescriptor("l2Norm", kernel_sizes=[2, 3]), lowering="LAX"
    ),
    mlc_descriptor(),
    mlc_descriptor("transposed", strides=2),
    cnn_descriptor(neuron=prelu(0.1, 2), batch_normalization=statistics(gamma=np.ones(2))),
    cnn_descriptor(neuron=apple.MPSNNNeuronDescriptor("reLUN", a=0, b=np.inf)),
    cnn_descriptor(3, 3, kind=apple.MPSCNNDepthWiseConvolutionDescriptor),
    cnn_descriptor(3, 4, kind=apple.MPSCNNSubPixelConvolutionDescriptor, sub_pixel_scale_factor=2),
    apple.MPSCNNPoolingMax(**cnn_window(), offset=[1, 2], clip_rect=[[1, 2], [3, 4]], padding=0),
    apple.MPSCNNPoolingAverage(**cnn_window(), padding=0x400D),
    apple.MPSCNNPoolingL2Norm(**cnn_window(), padding=32 | 2 | 8 | 1 << 15),
    apple.MPSGraphConvolution3DOpDescriptor(
        stride_in_z=np.int8(2), padding_style="tfSame", data_layout="ndhwc", weights_layout=9
    ),
    apple.MPSGraphDepthwiseConvolution3DOpDescriptor(
        strides=np.arange(1, 4), padding_values=[1] * 6, channel_dimension_index=np.int64(-1)
    ),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_frozen_hashable_picklable_static_and_evaluable(value):
    copies = pickle.loads(pickle.dumps(value)), eval(repr(value), vars(apple)), value.replace()
    traces = []
    as_static = jax.jit(lambda d: traces.append(d), static_argnums=0)
    as_pytree = jax.jit(lambda d: traces.append(d))
    for copy in (value, *copies):
        assert copy == value
        assert hash(copy) == hash(value)
        as_static(copy)
        as_pytree(copy)
    assert traces == [value, value]
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(value, dataclasses.fields(value)[0].name, 1)


def test_reprs_leave_out_defaults_and_weights():
    assert repr(graph_pooling()) == (
        "MPSGraphPooling2DOpDescriptor(kernel_width=3, kernel_height=2, data_layout='NHWC')"
    )
    assert repr(cnn_layer()).endswith("kernel_weights=<float32[2, 2, 3, 3]>)")


def test_every_spelling_of_a_member_is_the_same():
    style = apple.MPSGraphPaddingStyle.ONNX_SAME_LOWER
    for spelling in (style, 4, np.int64(4), "onnxSameLower", "ONNX_SAME_LOWER"):
        assert graph_pooling(padding_style=spelling).padding_style is style
    method = apple.MPSNNPaddingMethod
    joined = method.SIZE_SAME | method.ADD_REMAINDER_TO_BOTTOM_RIGHT
    for spelling in (joined, 28, "sizeSame | addRemainderToBottomRight", ["same", 12]):
        assert apple.MPSCNNPoolingMax(**cnn_window(), padding=spelling).padding == 28


def test_explicit_padding_also_sets_the_style():
    d = graph_pooling(padding_style="tf_same").with_explicit_padding(1, 2, 3, 4)
    assert d == graph_pooling(pads=(3, 4, 1, 2))
    volume = VALUES[-2].replace(stride_in_z=1).with_explicit_padding(1, 2, 4, 8, 16, 32)
    assert (volume.padding_left, volume.padding_top, volume.padding_front) == (1, 4, 16)
    assert volume.output_shape((1, 1, 1, 1, 1), (1, 1, 1, 1, 1)) == (1, 49, 13, 4, 1)


def shapes(picture, tag):
    svg = ElementTree.fromstring(picture._repr_svg_())
    return svg.findall("{http://www.w3.org/2000/svg}" + tag)


def test_a_picture_marks_padding_unread_cells_and_taps():
    picture = graph_pooling((2, 3), (2, 2), (2, 1), (1, 0, 1, 0)).picture((7, 9))
    assert "input 7 x 9 gives output 3 x 4" in picture.caption
    assert "padding top 1, bottom 0, left 1, right 0" in picture.caption
    # Rows 1, 3 and 5 and columns 0 to 7 are read. The legend has one more of each mark.
    dashed = [cell for cell in shapes(picture, "rect") if cell.get("stroke-dasharray")]
    assert len(dashed) == 8 * 10 - 7 * 9 + 1
    assert len(shapes(picture, "path")) == 7 * 9 - 3 * 8 + 1
    assert len(shapes(picture, "circle")) == 4 * (2 * 3 + 1)


@pytest.mark.parametrize(
    ("draw", "sizes"),
    [
        (graph_pooling((301, 2), (7, 1000), (5, 9)).picture, "2743 x 1000"),
        (lambda size: VALUES[2].picture(size, (2, 3)), "20699 x 999998"),
        (VALUES[4].descriptor.picture, "20700 x 1000000"),
        (VALUES[6].picture, "41400 x 2000000"),
        (lambda size: cnn_descriptor().picture(size, "full"), "20701 x 1000002"),
        (VALUES[11].replace(offset=(0, 0), clip_rect=None).picture, "20699 x 999998"),
        (
            lambda size: cnn_layer(kind=apple.MPSCNNConvolutionTranspose).picture(size),
            "20700 x 1000000",
        ),
    ],
)
def test_pictures_of_large_inputs_stay_small(draw, sizes):
    picture = draw((20_700, 1_000_000))
    assert f"output {sizes}" in picture.caption
    assert len(shapes(picture, "rect")) < 1000
