"""Networks hold Core ML's own operations, with a transpose at each end at most."""

from collections import Counter
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from jaxpool import apple
from tests.apple.builders import cnn_descriptor, cnn_layer, prelu
from tests.coreml.interpreter import operations_of, predict
from tests.coreml.test_interface import names
from tests.coreml.test_values import converted
from tests.support.arrays import assert_close, normal, whole

X = normal((1, 6, 10, 4))


def conv(inputs=4, outputs=4, neuron=None, **others):
    layer = cnn_layer(cnn_descriptor(inputs, outputs, neuron=neuron), **others)
    return jax.tree.map(lambda leaf: leaf / 8, layer)


def lean(fn, *arrays, tolerance=1e-5):
    """What the model holds besides a transpose at each end, once its values are checked."""
    results, operations = converted(fn, *arrays)
    for result, wanted in zip(results, jax.tree.leaves(jax.jit(fn)(*arrays)), strict=True):
        assert_close(result, wanted, tolerance=tolerance)
    assert operations.pop("transpose", 0) <= 2, operations
    return +(operations - Counter(identity=len(results)))


def in_turn(*layers):
    def fn(x):
        for layer in layers:
            x = layer(x)
        return x

    return fn


def test_neurons():
    neuron = apple.MPSNNNeuronDescriptor
    neurons = {
        "leaky_relu": neuron("relu", a=0.1),
        "prelu": prelu(0.1, 0.2, 0.3, 0.4),
        "sigmoid": neuron("sigmoid"),
        "sigmoid_hard": neuron("hard_sigmoid", a=0.3, b=0.4),
        "scaled_tanh": neuron("tanh", a=2, b=0.5),
        "softplus": neuron("soft_plus", a=1, b=1),
        "softsign": neuron("soft_sign"),
        "elu": neuron("elu", a=0.7),
        "clamped_relu": neuron("relun", a=0.2, b=0.9),
        "gelu": neuron("gelu"),
        "linear_activation": neuron("linear", a=2, b=1),
        "abs": neuron("absolute"),
    }
    fused = [conv(neuron=each) for each in neurons.values()]
    alone = [apple.MPSCNNNeuron(neuron_descriptor=each) for each in neurons.values()]
    assert lean(in_turn(*fused, *alone), X) == dict.fromkeys(neurons, 2) | {"conv": len(neurons)}


def test_the_other_layers():
    statistics = dict(mean=[0, 1, 2, 3], variance=[1, 2, 3, 4], gamma=[2, 1, 3, 1])
    scaled = dict(integer_scale_factor_x=2, integer_scale_factor_y=1)
    layers = [
        conv(),
        apple.MPSCNNBatchNormalization(**statistics),
        apple.MPSCNNUpsamplingNearest(**scaled),
        lambda x: apple.MPSCNNAdd()(x, conv()(x)),
        apple.MPSCNNCrossChannelNormalization(kernel_size=3, beta=0.75),
        apple.MPSCNNUpsamplingBilinear(align_corners=True, **scaled),
        apple.MPSCNNSoftMax(),
    ]
    own = (
        "upsample_nearest_neighbor",
        "add",
        "local_response_norm",
        "upsample_bilinear",
        "softmax",
    )
    assert lean(in_turn(*layers), X) == dict.fromkeys(own, 1) | {"conv": 2}
    others = apple.MPSCNNCrossChannelNormalization(kernel_size=2), apple.MPSCNNLogSoftMax()
    assert "reduce_log_sum_exp" in lean(in_turn(conv(), *others, conv()), X)


def test_layers_that_write_to_one_image_are_concatenated():
    def inception(x):
        y = jnp.zeros((*x.shape[:3], 12))
        for first in (4, 0, 8):
            y = conv(bias_terms=normal(4, first), destination_feature_channel_offset=first).encode(
                x, y
            )
        return conv(12)(y)

    assert lean(inception, X) == {"conv": 4, "concat": 1}


def test_a_clip_rectangle():
    layer = conv(clip_rect=((2, 1), (5, 3)), destination_feature_channel_offset=4)
    assert "select" not in lean(lambda x: layer.encode(x, conv(4, 12)(x)), X)


RESIZINGS = {
    "upsample_nearest_neighbor": partial(jax.image.resize, shape=(1, 12, 30, 4), method="nearest"),
    "upsample_bilinear": partial(jax.image.resize, shape=(1, 6, 20, 4), method="linear"),
    "resize_bilinear": partial(jp.resize, size=(4, 13), convention="torch"),
    "gather": partial(jp.resize, size=(4, 13), method="nearest"),
    "matmul": partial(jax.image.resize, shape=(1, 4, 13, 4), method="cubic"),
}


@pytest.mark.parametrize("operation", RESIZINGS)
def test_resizing(operation):
    assert lean(in_turn(conv(), RESIZINGS[operation], conv()), X).keys() == {"conv", operation}


def test_filters_and_samples():
    ids, grid = whole((1, 10), 0, 1, dtype=np.int32), normal((1, 3, 4, 2))

    def fn(x):
        packed = jp.conv(x[:, 0], normal(3), padding="SAME", segment_ids=ids, layout="NWC")
        cornered = jp.max_pool(x, 2, footprint=[[1, 0], [1, 1]])
        return (
            jp.var_pool(x, 2),
            jp.gaussian_blur(x, 0.6),
            jp.grid_sample(x, grid),
            packed,
            cornered,
        )

    for result, wanted in zip(converted(fn, X)[0], jax.jit(fn)(X), strict=True):
        assert_close(result, wanted)


def test_an_nnx_model_becomes_weights():
    nnx = pytest.importorskip("flax.nnx")

    class Model(nnx.Module):
        def __init__(self, rngs):
            self.first, self.second = (nnx.Conv(4, 4, (3, 3), rngs=rngs) for _ in range(2))
            self.norm, self.gate = nnx.BatchNorm(4, rngs=rngs), nnx.Linear(4, 4, rngs=rngs)
            self.last = nnx.Linear(3 * 5 * 8, 5, rngs=rngs)

        def __call__(self, x):
            y = nnx.relu(self.norm(self.first(x)))
            y = nnx.silu(self.second(y)) * nnx.sigmoid(self.gate(y.mean((1, 2))))[:, None, None]
            y = nnx.max_pool(jnp.concatenate([nnx.leaky_relu(y), x], -1), (2, 2), (2, 2))
            return nnx.softmax(self.last(y.reshape(1, -1)))

    model = Model(nnx.Rngs(0))
    model.eval()
    package = apple.to_coreml(lambda model, image: model(image), model, X)
    assert names(package) == [["image"], ["output"]]
    assert_close(predict(package, {"image": X})["output"], model(X))
    operations = Counter(operations_of(package))
    assert operations["transpose"] <= 2
    assert operations.keys() >= {
        "relu",
        "silu",
        "sigmoid",
        "leaky_relu",
        "concat",
        "softmax",
        "max_pool",
    }


def test_equinox_and_linen_models_become_weights():
    eqx, nn = pytest.importorskip("equinox"), pytest.importorskip("flax.linen")
    first, second = eqx.nn.Conv2d(6, 2, 3, key=jax.random.key(0)), nn.Conv(2, (2, 2))
    variables = second.init(jax.random.key(0), X)

    def fn(first, variables, x):
        return first(x[0]), second.apply(variables, x)

    package = apple.to_coreml(fn, first, variables, X)
    assert names(package)[0] == ["x"]
    for result, wanted in zip(predict(package, {"x": X}).values(), fn(first, variables, X)):
        assert_close(result, wanted)


def test_an_image_classifier():
    pixels, labels = whole((1, 6, 10, 3), 0, 255), np.array(["a", "b", "c", "d"])
    options = dict(scale=1 / 128, bias=[-1, 0, 0.5], color_layout="bgr")

    def fn(image, shift):
        return jax.nn.softmax(conv(3)(image).mean((1, 2)) + shift), shift * 2

    shift = np.float32([0.5])
    package = apple.to_coreml(fn, pixels, shift, images={"image": options}, class_labels=labels)
    description = package.get_spec().description
    kind = description.input[0].type.imageType
    assert (kind.height, kind.width, kind.ColorSpace.Name(kind.colorSpace)) == (6, 10, "BGR")
    assert "transpose" not in operations_of(package)
    results = predict(package, {"image": pixels.transpose(0, 3, 1, 2), "shift": shift})
    (expected,), _ = fn(pixels / 128 + np.float32(options["bias"]), shift)
    assert results[description.predictedFeatureName] == labels[expected.argmax()]
    assert_close(list(results[description.predictedProbabilitiesName].values()), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(images={"photo": {}}), "images names 'photo', but the inputs are x"),
        (dict(images="x"), "1 or 3 channels"),
        (dict(images={"x": {"mean": 1}}), "scale, bias and color_layout"),
        (dict(class_labels=["a", "b"]), "one array of that many probabilities"),
        (dict(class_labels=["a", 1]), "strings or of integers"),
        (dict(class_labels=[1, 1]), "1 comes twice"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        apple.to_coreml(lambda x: x, X, **options)
