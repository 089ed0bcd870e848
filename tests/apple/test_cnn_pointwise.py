"""The MPSCNN layers that lie between convolutions, against Apple's formulas in NumPy."""

import pickle

import jax
import numpy as np
import pytest

from jaxpool import apple
from tests.apple.builders import cnn_descriptor, cnn_layer, prelu
from tests.support import reference_sampling
from tests.support.apple_subset import assert_legal_under_transforms
from tests.support.arrays import assert_close, assert_equal, normal

X, Y = normal((2, 3, 5, 6)), normal((2, 3, 5, 6), 1)
STATISTICS = dict(
    mean=normal(6, 2), variance=normal(6, 3) ** 2, gamma=normal(6, 4), beta=normal(6, 5)
)
SLOPES = np.arange(6) / 8


def softmax(x):
    return np.exp(np.float64(x)) / np.exp(np.float64(x)).sum(-1, keepdims=True)


def normalized(x, mean, variance, gamma, beta, epsilon=0):
    return (x - mean) * gamma / np.sqrt(variance + epsilon) + beta


def responses(x, n, alpha=1, beta=5, delta=1):
    sums = [(x[..., max(k - n // 2, 0) : k + (n - 1) // 2 + 1] ** 2).sum(-1) for k in range(6)]
    return x / (delta + alpha / n * np.stack(sums, -1)) ** beta


LAYERS = {
    "softmax": (apple.MPSCNNSoftMax(), softmax),
    "log softmax": (apple.MPSCNNLogSoftMax(), lambda x: np.log(softmax(x))),
    "prelu": (
        apple.MPSCNNNeuron(neuron_descriptor=prelu(*SLOPES)),
        lambda x: np.where(x < 0, SLOPES * x, x),
    ),
    "responses": (apple.MPSCNNCrossChannelNormalization(), lambda x: responses(x, 5)),
    "even responses": (
        apple.MPSCNNCrossChannelNormalization(kernel_size=4, alpha=0.5, beta=0.75, delta=2),
        lambda x: responses(x, 4, 0.5, 0.75, 2),
    ),
    "batch norm": (
        apple.MPSCNNBatchNormalization(
            **STATISTICS,
            epsilon=0.1,
            fused_neuron_descriptor=apple.MPSNNNeuronDescriptor("absolute"),
        ),
        lambda x: np.abs(normalized(x, **STATISTICS, epsilon=0.1)),
    ),
}
UPSAMPLINGS = {
    "nearest": (
        apple.MPSCNNUpsamplingNearest(integer_scale_factor_x=3, integer_scale_factor_y=2),
        lambda x: x.repeat(2, -3).repeat(3, -2),
    ),
    "bilinear": (
        apple.MPSCNNUpsamplingBilinear(integer_scale_factor_x=2),
        lambda x: reference_sampling.resize(x, (3, 10)).values,
    ),
}


@pytest.mark.parametrize("name", LAYERS | UPSAMPLINGS)
def test_values(name):
    layer, formula = (LAYERS | UPSAMPLINGS)[name]
    assert_close(layer(X), formula(X))
    assert_close(pickle.loads(pickle.dumps(layer))(X[0]), formula(X[0]))
    assert layer.output_shape(X.shape) == formula(X).shape
    assert jax.jit(lambda layer, x: layer(x))(layer, X.astype(np.float16)).dtype == np.float16
    assert_legal_under_transforms(lambda layer, x: layer(x), layer, X)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("edge_mode", ["zero", "clamp"])
def test_offsets_and_regions(name, edge_mode):
    layer, formula = LAYERS[name]
    placed = layer.replace(
        offset=(3, -1, 1),
        edge_mode=edge_mode,
        clip_rect=((1, 0), (3, 2)),
        destination_feature_channel_offset=4,
    )
    read = np.pad(
        X, [(0, 0), (1, 0), (0, 1), (0, 0)], "edge" if edge_mode == "clamp" else "constant"
    )
    expected = np.ones((1, 3, 5, 12))
    expected[:, :2, 1:4, 4:10] = formula(read[1:, :2, 3:])
    assert_close(placed.encode(X, np.ones((1, 3, 5, 12))), expected)


def test_an_upsamplings_offset_is_in_source_pixels():
    layer, formula = UPSAMPLINGS["nearest"]
    assert_equal(
        layer.replace(offset=(2, 1)).encode(X, np.ones((2, 4, 9, 6))), formula(X[:, 1:, 2:])
    )


def test_aligned_corners():
    layer = apple.MPSCNNUpsamplingBilinear(integer_scale_factor_x=2, align_corners=True)
    assert_close(layer([[[0], [3]]]).ravel(), [0, 1, 2, 3])


def test_a_softmax_of_large_and_masked_scores():
    assert_equal(apple.MPSCNNSoftMax()([[[1e4, -np.inf, 1e4]]]).ravel(), [0.5, 0, 0.5])


@pytest.mark.parametrize(
    ("kind", "combine"),
    [
        (apple.MPSCNNAdd, np.add),
        (apple.MPSCNNSubtract, np.subtract),
        (apple.MPSCNNMultiply, np.multiply),
    ],
)
def test_arithmetic(kind, combine):
    layer = kind(primary_scale=2, secondary_scale=-0.5, bias=1, minimum_value=-1)
    for y in (Y, Y[:1, :1, :1], Y[0]):
        assert_close(layer(X, y), np.maximum(combine(2 * X, -0.5 * y) + 1, -1))
    assert layer.output_shape(X.shape, (1, 1, 6)) == X.shape
    assert_legal_under_transforms(layer, X, Y[:1, :1, :1])


def test_arithmetic_with_offsets_and_regions():
    layer = apple.MPSCNNSubtract(
        primary_offset=(1, 1),
        secondary_source_feature_channel_offset=4,
        primary_source_feature_channel_max_count=2,
        clip_rect=((2, 0), (3, 2)),
        destination_feature_channel_offset=4,
    )
    expected = np.ones((2, 3, 5, 8))
    expected[:, :2, 2:, 4:6] = X[:, 1:, 1:4, :2] - Y[:1, :2, :1, 4:]
    assert_close(layer.encode(X, Y[:1, :, :1], np.ones((2, 3, 5, 8))), expected)


def test_only_gamma_and_beta_train():
    layer = apple.MPSCNNBatchNormalization(mean=STATISTICS["mean"], variance=STATISTICS["variance"])
    gamma, beta = jax.tree.leaves(jax.grad(lambda layer: (layer(X) * Y).sum())(layer))
    assert_close(gamma, (normalized(X, **STATISTICS | dict(gamma=1, beta=0)) * Y).sum((0, 1, 2)))
    assert_close(beta, Y.sum((0, 1, 2)))


def fused(trainable, **arrays):
    statistics = apple.BatchNormalization(**STATISTICS, epsilon=0.1, trainable=trainable)
    return cnn_layer(
        cnn_descriptor(6, 6, batch_normalization=statistics),
        kernel_weights_data_type="float32",
        **arrays,
    )


def test_a_fused_batch_norm_trains_on_request(tmp_path):
    frozen, layer = fused(False), fused(True)
    assert (len(jax.tree.leaves(frozen)), len(jax.tree.leaves(layer))) == (1, 3)
    assert_close(layer(X), frozen(X))
    gradients = jax.grad(lambda layer: (layer(X) * Y).sum())(layer)
    assert_close(
        gradients.gamma, ((frozen(X) - STATISTICS["beta"]) / STATISTICS["gamma"] * Y).sum((0, 1, 2))
    )
    assert_close(gradients.beta, Y.sum((0, 1, 2)))

    trained = jax.tree.map(lambda leaf, gradient: leaf - 0.01 * gradient, layer, gradients)
    with pytest.raises(TypeError, match="gamma_file is required"):
        trained.write_weights(tmp_path / "w")
    trained.replace(edge_mode="zero").write_weights(
        tmp_path / "w", gamma_file=tmp_path / "g", beta_file=tmp_path / "b"
    )
    assert_equal(
        fused(True, kernel_weights=tmp_path / "w", gamma=tmp_path / "g", beta=tmp_path / "b")(X),
        trained(X),
    )


def test_weights_written_as_float16(tmp_path):
    layer = cnn_layer(cnn_descriptor(6, 2), kernel_weights=normal(72), bias_terms=[0.1, 0.2])
    layer.write_weights(tmp_path / "w", tmp_path / "b", data_type="float16")
    source = apple.MPSCNNConvolutionDataSource(
        descriptor=layer.convolution_descriptor,
        weights=tmp_path / "w",
        bias_terms=tmp_path / "b",
        data_type="float16",
    )
    assert_equal(apple.MPSCNNConvolution.from_data_source(source)(X), layer(X))
    with pytest.raises(ValueError, match="beyond"):
        layer.replace(
            kernel_weights=normal(72) * 1e6, kernel_weights_data_type="float32"
        ).write_weights(tmp_path / "w", tmp_path / "b", data_type="float16")
    assert (tmp_path / "w").stat().st_size == 2 * 72


def test_an_8_bit_image():
    pillow, pixels = pytest.importorskip("PIL.Image"), np.arange(256, dtype=np.uint8).reshape(8, 32)
    for image in (pixels, pixels.tolist(), pillow.fromarray(pixels)):
        assert_close(apple.from_unorm8(image), pixels[..., None] / 255, tolerance=2e-7)
    assert apple.from_unorm8(pixels).max() == 1


def test_a_picture_draws_the_offset():
    pool = apple.MPSCNNPoolingMax(kernel_width=2, kernel_height=2, stride_in_pixels_x=2)
    assert "offset" not in pool.picture((4, 6)).caption
    assert "padding top 1, bottom 0, left 1, right 0" in pool.picture((4, 6), (4, 3)).caption
    caption = pool.replace(offset=(1, 2)).picture((4, 6)).caption
    assert "padding top 0, bottom 2, left 0, right 0; offset x 1, y 2" in caption


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: apple.MPSCNNCrossChannelNormalization(alpha=-1), "alpha must be at least 0"),
        (lambda: apple.MPSCNNUpsamplingNearest(integer_scale_factor_x=1.5), "must be an integer"),
        (lambda: LAYERS["prelu"][0](X[..., :4]), "with 6 channels to read, got 4"),
        (
            lambda: apple.MPSCNNBatchNormalization(mean=[0, 1], variance=[1, 1], gamma=[1]),
            "gamma must hold 2",
        ),
        (lambda: apple.MPSCNNAdd()(X, Y[:, :2]), "equal sizes, or size 1"),
        (lambda: apple.MPSCNNAdd(secondary_offset=3), r"secondary_offset must be \(x, y\)"),
        (lambda: fused(False, gamma=np.ones(6)), "trainable=True"),
        (lambda: apple.from_unorm8([[0.5]]), "integers from 0 to 255"),
        (lambda: apple.from_unorm8([[256]]), "got 256"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
