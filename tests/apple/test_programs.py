"""The programs that Apple's operations become: plain lax forms, Apple's subset, and exports."""

import functools

import jax
import numpy as np
import pytest
from jax import export

import jaxpool as jp
from jaxpool import apple
from jaxpool.apple._cnn.neurons import activate
from tests.apple import loops
from tests.apple.builders import (
    cnn_descriptor,
    cnn_layer,
    cnn_window,
    graph_geometry,
    graph_pooling,
    mlc_descriptor,
    mlc_layer,
    prelu,
    statistics,
)
from tests.support.apple_subset import assert_legal_under_transforms
from tests.support.arrays import assert_close, normal
from tests.support.stablehlo import named

X = normal((2, 7, 8, 4))
GRAPH = graph_pooling((2, 3), (2, 1), (1, 2), (1, 0, 2, 1), return_indices_mode=4)
VOLUME = apple.MPSGraphPooling4DOpDescriptor(
    kernel_sizes=(1, 2, 1, 2), strides=(1, 2, 1, 1), padding_style="tf_same", return_indices_mode=7
)
LAYOUTS = {"data_layout": "NHWC", "weights_layout": "OIHW", **graph_geometry((2, 1), (1, 2))}
GROUPED = apple.MPSGraphConvolution2DOpDescriptor(groups=2, **LAYOUTS)
DEPTHWISE = apple.MPSGraphDepthwiseConvolution2DOpDescriptor(**LAYOUTS)
MLC = apple.MLCPoolingDescriptor(
    "max",
    kernel_sizes=(3, 2),
    strides=(2, 1),
    dilation_rates=(1, 2),
    padding_policy="use_padding_size",
    padding_sizes=(2, 1),
)
STRIDED = cnn_window((2, 3), (2, 1))


@pytest.mark.parametrize(("platform", "lowering"), [("cpu", "lax"), ("METAL", "auto")])
@pytest.mark.parametrize("kind", ["max", "average"])
def test_pooling_is_one_reduce_window_with_the_descriptors_geometry(kind, platform, lowering):
    graph = apple.max_pooling_2d if kind == "max" else apple.avg_pooling_2d
    layer = apple.MLCPoolingLayer(MLC.replace(pooling_type=kind), lowering=lowering)
    for fn, expected in (
        (
            lambda x: graph(x, GRAPH, lowering=lowering),
            [(1, 2, 3, 1), (1, 2, 1, 1), (1, 1, 2, 1), (0, 0, 1, 0, 2, 1, 0, 0)],
        ),
        (layer, [(1, 1, 3, 2), (1, 1, 2, 1), (1, 1, 1, 2), (0, 0, 0, 0, 2, 2, 1, 1)]),
    ):
        op, *nan_check = named("reduce_window", fn, X, platform=platform)
        assert len(nan_check) == (kind == "max" and platform == "cpu")
        attributes = "window_dimensions", "window_strides", "window_dilations", "padding"
        assert list(map(op.integers, attributes)) == expected


@pytest.mark.parametrize(("platform", "lowering"), [("cpu", "lax"), ("METAL", "auto")])
def test_convolution_is_one_convolution_with_the_policys_padding(platform, lowering):
    layer = cnn_layer(cnn_descriptor(8, 8, (2, 3), (1, 2), (3, 1), groups=2), lowering=lowering)
    (op,) = named("convolution", layer, normal((2, 7, 8, 8)), platform=platform)
    attributes = "window_strides", "rhs_dilation", "padding", "feature_group_count"
    assert list(map(op.integers, attributes)) == [(1, 2), (3, 1), (2, 1, 1, 0), (2,)]


def call(layer, *arrays):
    return layer.encode(*arrays) if arrays[1:] else layer(*arrays)


def with_descriptor(operation, descriptor, *arrays):
    return (lambda *arrays: operation(*arrays, descriptor)), *arrays


def gradient(operation, descriptor):
    return with_descriptor(operation, descriptor, normal(descriptor.output_shape(X.shape)), X)


def from_indices(operation, descriptor):
    g = normal(descriptor.output_shape(X.shape))
    return (lambda g, i: operation(g, i, X.shape, descriptor)), g, np.zeros(g.shape, np.int32)


def fused(**arguments):
    d = cnn_descriptor(4, 2, (2, 3), (2, 1), neuron=prelu(1, 2), batch_normalization=statistics())
    return cnn_layer(d, bias_terms=[1, 2], **arguments)


def plain(**arguments):
    """For placement, which knows nothing of what is fused. It is a far smaller program."""
    d = cnn_descriptor(4, 2, (2, 3), (2, 1))
    return cnn_layer(d, bias_terms=[1, 2], kernel_weights_data_type="float32", **arguments)


def special(kind, **arguments):
    return cnn_layer(cnn_descriptor(4, 4, (2, 3), (2, 1), kind=kind, **arguments))


def neurons(x):
    kinds = (name for name in loops.NEURONS if name != "prelu")
    descriptors = (apple.MPSNNNeuronDescriptor(name, a=0.5, b=2, c=1.5) for name in kinds)
    return [activate(x, neuron=d, lowering="auto") for d in descriptors]


PROGRAMS = {
    "max 2d": lambda: with_descriptor(apple.max_pooling_2d, GRAPH, X),
    "avg 2d": lambda: with_descriptor(apple.avg_pooling_2d, GRAPH.replace(ceil_mode=True), X),
    "indices 2d": lambda: with_descriptor(apple.max_pooling_2d_return_indices, GRAPH, X),
    "indices 4d": lambda: with_descriptor(apple.max_pooling_4d_return_indices, VOLUME, X),
    "max gradient": lambda: gradient(apple.max_pooling_2d_gradient, GRAPH),
    "avg gradient": lambda: gradient(apple.avg_pooling_4d_gradient, VOLUME),
    "l2 gradient": lambda: gradient(apple.l2_norm_pooling_4d_gradient, VOLUME),
    "from indices 2d": lambda: from_indices(
        apple.max_pooling_2d_gradient_from_indices, GRAPH.replace(kernel_height=4)
    ),
    "from indices 4d": lambda: from_indices(apple.max_pooling_4d_gradient_from_indices, VOLUME),
    "grouped": lambda: with_descriptor(apple.convolution_2d, GROUPED, X, normal((6, 2, 2, 3))),
    "depthwise": lambda: with_descriptor(
        apple.depthwise_convolution_2d, DEPTHWISE, X, normal((2, 4, 2, 3))
    ),
    "mlc pooling": lambda: (call, apple.MLCPoolingLayer(MLC.replace(pooling_type="l2norm")), X),
    "mlc transposed": lambda: (
        call,
        mlc_layer(mlc_descriptor("transposed", 7, 2, strides=(2, 1)), biases=[1, 2]),
        X,
    ),
    "cnn fused": lambda: (call, fused(), X),
    "cnn encode": lambda: (
        call,
        plain(
            edge_mode="clamp",
            offset=(-2, 1, 1),
            clip_rect=((1, 2, 0), (4, 3, 1)),
            destination_feature_channel_offset=4,
        ),
        X,
        normal((2, 6, 6, 8)),
    ),
    "cnn sub-pixel": lambda: (
        call,
        special(apple.MPSCNNSubPixelConvolutionDescriptor, sub_pixel_scale_factor=2),
        X,
    ),
    "cnn depthwise": lambda: (call, special(apple.MPSCNNDepthWiseConvolutionDescriptor), X),
    "cnn transposed": lambda: (call, plain(kind=apple.MPSCNNConvolutionTranspose), X),
    "cnn fully connected": lambda: (
        call,
        cnn_layer(cnn_descriptor(4, 2, (7, 8)), apple.MPSCNNFullyConnected),
        X,
    ),
    "cnn max": lambda: (call, apple.MPSCNNPoolingMax(**STRIDED), X),
    "cnn dilated max": lambda: (
        call,
        apple.MPSCNNDilatedPoolingMax(**STRIDED, dilation_rate_x=2, edge_mode="clamp"),
        X,
    ),
    "cnn average": lambda: (call, apple.MPSCNNPoolingAverage(**STRIDED, edge_mode="clamp"), X),
    "slices": lambda: (lambda x: apple.from_mps_image(apple.to_mps_image(x), 3), X[..., :3]),
    "neurons": lambda: (neurons, X),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_stays_inside_apples_subset(name):
    assert_legal_under_transforms(*PROGRAMS[name]())


def test_the_gradient_from_indices_of_large_overlapping_windows_needs_only_a_flat_scatter():
    large = graph_pooling((7, 8), pads=(1, 1, 1, 1), return_indices_mode=4)
    program = from_indices(apple.max_pooling_2d_gradient_from_indices, large)
    assert_legal_under_transforms(*program, indexed=True)


def round_trip(x):
    d = GRAPH.replace(kernel_width=2)  # programs grow with the taps
    values, indices = apple.max_pooling_2d_return_indices(x, d)
    return apple.max_pooling_2d_gradient_from_indices(values, indices, x.shape, d)


SHAPE_POLYMORPHIC = {
    "indices": round_trip,
    "4d": lambda x: apple.avg_pooling_4d(x, VOLUME),
    "policy": lambda x: fused()(x),
    "clamped": lambda x: plain(edge_mode="clamp", padding="valid_only")(x),
    "zero edges": lambda x: apple.MPSCNNPoolingMax(**cnn_window((1, 3), (3, 2)))(x),
    "transposed": lambda x: plain(kind=apple.MPSCNNConvolutionTranspose)(x),
    "encode": lambda x: plain(clip_rect=((1, 2), (4, 3))).encode(x, x),
}


@pytest.mark.parametrize("name", SHAPE_POLYMORPHIC)
def test_exports_with_symbolic_sizes(name):

    def fn(x):
        y, pull = jax.vjp(SHAPE_POLYMORPHIC[name], x)
        return y, pull(y)[0]

    shape = jax.ShapeDtypeStruct(export.symbolic_shape("n, h, w, 4"), np.float32)
    exported = export.export(jax.jit(fn))(shape)
    for actual, expected in zip(exported.call(X), jax.jit(fn)(X)):
        assert_close(actual, expected)


@pytest.mark.parametrize("name", SHAPE_POLYMORPHIC)
def test_empty_batches_and_strict_promotion(name):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        full = jax.eval_shape(SHAPE_POLYMORPHIC[name], X)
    assert jax.jit(SHAPE_POLYMORPHIC[name])(X[:0]).shape == (0, *full.shape[1:])


def test_explain_shows_apples_names():
    def network(x):
        return apple.MLCPoolingLayer(MLC)(apple.max_pooling_2d(fused()(x), GRAPH))

    names = [row.name for row in jp.explain(network, X).operations]
    assert names == ["MPSCNNConvolution", "max_pooling_2d", "MLCPoolingLayer(max)"]


def test_a_sharded_batch_gives_the_same_values_and_gradients():
    if len(jax.devices()) < 2 or not hasattr(jax, "set_mesh"):
        pytest.skip("needs two devices and a JAX with jax.set_mesh")

    @jax.jit
    @jax.value_and_grad
    def run(arguments):
        layer, x = arguments
        y = apple.MPSCNNPoolingMax(**cnn_window((1, 2), (2, 1)))(round_trip(layer.encode(x, x)))
        return (y * y).sum()

    layer = fused(edge_mode="clamp", clip_rect=((1, 2), (4, 3)))
    expected = run((layer, X))
    for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
        with jax.set_mesh(jax.sharding.Mesh(jax.devices()[:2], ("batch",), axis_types=(kind,))):
            actual = run((layer, jax.device_put(X, jax.sharding.PartitionSpec("batch"))))
        jax.tree.map(functools.partial(assert_close, what=kind.name), actual, expected)
