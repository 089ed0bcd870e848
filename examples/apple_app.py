"""Take an iOS app's digit classifier to JAX, fine-tune it, and ship it for Core ML.

The weights are those of the MNIST example of Forge (github.com/hollance/Forge, MIT, by Matthijs
Hollemans). It needs the coreml extra, Optax and scikit-learn.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import jaxpool as jp
from jaxpool import apple

RELU = apple.MPSNNNeuronDescriptor("relu", a=0)
LAYERS = {  # kind, inputs, outputs, kernel size, neuron
    "conv1": (apple.MPSCNNConvolution, 1, 20, 5, RELU),
    "conv2": (apple.MPSCNNConvolution, 20, 50, 5, RELU),
    "fc1": (apple.MPSCNNFullyConnected, 50, 320, 7, RELU),
    "fc2": (apple.MPSCNNFullyConnected, 320, 10, 1, None),
}
POOL = apple.MPSCNNPoolingMax(
    kernel_width=2,
    kernel_height=2,
    stride_in_pixels_x=2,
    stride_in_pixels_y=2,
    offset=(1, 1),
    edge_mode="clamp",
)


def load(folder):
    def layer(name, kind, inputs, outputs, size, neuron):
        descriptor = apple.MPSCNNConvolutionDescriptor(
            kernel_width=size,
            kernel_height=size,
            input_feature_channels=inputs,
            output_feature_channels=outputs,
            fused_neuron_descriptor=neuron,
        )
        weights, bias = folder / f"{name}_W.bin", folder / f"{name}_b.bin"
        return kind(convolution_descriptor=descriptor, kernel_weights=weights, bias_terms=bias)

    return {name: layer(name, *shape) for name, shape in LAYERS.items()}


def logits(layers, x):
    """`x` holds 28 by 28 images, white on black, from 0 to 255."""
    for name in ("conv1", "conv2"):
        x = layers[name](x)
        x = POOL.encode(x, jnp.zeros(POOL.output_shape(x.shape), x.dtype))
    return layers["fc2"](layers["fc1"](x))


def classify(layers, image):
    return apple.MPSCNNSoftMax()(logits(layers, image))


def other_handwriting():
    """scikit-learn's digits, drawn at MNIST's size, which the network has never seen."""
    digits = load_digits()
    images = jp.resize(digits.images * (255 / 16), 20, layout="NHW")
    return jnp.pad(images, ((0, 0), (4, 4), (4, 4)))[..., None], digits.target


def fine_tune(layers, images, labels, steps):
    """The new layers, and each step's loss."""
    optimizer, random = optax.adam(1e-4), np.random.default_rng(0)

    def loss_of(layers, images, labels):
        scores = apple.MPSCNNLogSoftMax()(logits(layers, images))
        return -jnp.take_along_axis(scores[:, 0, 0], labels[:, None], 1).mean()

    @jax.jit
    def step(layers, state, batch):
        loss, gradients = jax.value_and_grad(loss_of)(
            layers, images[batch], jnp.asarray(labels)[batch]
        )
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(layers, updates), state, loss

    state, losses = optimizer.init(layers), []
    for _ in range(steps):
        layers, state, loss = step(layers, state, random.choice(len(labels), 64))
        losses.append(float(loss))
    return layers, losses


def accuracy(layers, images, labels):
    return np.mean(jax.jit(classify)(layers, images).argmax(-1).ravel() == labels)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="the folder of conv1_W.bin and the others")
    parser.add_argument(
        "--output", type=Path, default="build/digits", help="by default %(default)s"
    )
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args(arguments)

    layers, (images, labels) = load(options.weights), other_handwriting()
    held_out = images[1500:], labels[1500:]
    print(f"the app's weights read {accuracy(layers, *held_out):.1%} of the held-out digits")
    layers, losses = fine_tune(layers, images[:1500], labels[:1500], options.steps)
    print(f"after {options.steps} steps they read {accuracy(layers, *held_out):.1%}")

    options.output.mkdir(parents=True, exist_ok=True)
    for name, layer in layers.items():
        layer.write_weights(options.output / f"{name}_W.bin", options.output / f"{name}_b.bin")
    model = apple.to_coreml(
        classify,
        layers,
        images[:1],
        images={"image": {}},
        class_labels=range(10),
        compute_precision="float16",
    )
    model.save(str(options.output / "Digits.mlpackage"))
    print(f"wrote the weights and Digits.mlpackage to {options.output}")
    return losses


if __name__ == "__main__":
    main()
