"""The rows of whole networks."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from benchmarks import models
from benchmarks.case import Case, Scale
from benchmarks.layers import FlaxLayers, Layers, Tensor, TorchLayers, Weight


class Network(NamedTuple):
    name: str
    model: Callable[[Layers, Tensor, models.Stages], Tensor]
    stages: models.Stages
    training_batch: int
    training_side: int
    inference_side: int
    quick_stages: int = 1


NETWORKS = [
    Network("MobileNetV2", models.mobilenet_v2, models.MOBILENET_V2, 8, 224, 224),
    Network("MobileNetV3-Small", models.mobilenet_v3, models.MOBILENET_V3, 16, 224, 224),
    Network("ResNet-18", models.resnet, models.RESNET_18, 8, 224, 224),
    Network("shortened ConvNeXt", models.convnext, models.CONVNEXT, 8, 128, 224),
    Network("shortened RegNet", models.regnet, models.REGNET, 8, 160, 224),
    Network("U-Net", models.unet, models.UNET, 4, 128, 128, quick_stages=2),
    Network("diffusion U-Net", models.diffusion, models.DIFFUSION, 4, 64, 64, quick_stages=2),
]


def cases(scale: Scale) -> Iterator[Case]:
    for training in (True, False):
        yield from (network_case(scale, network, training) for network in NETWORKS)


def network_case(scale: Scale, network: Network, training: bool) -> Case:
    batch = scale.batch(network.training_batch) if training else 1
    side = 32 if scale.quick else network.training_side if training else network.inference_side
    images = (batch, side, side, 3)
    stages = network.stages[: network.quick_stages] if scale.quick else network.stages
    weights: list[Weight] = []

    def record(weight: Weight) -> jax.Array:
        weights.append(weight)
        return jnp.zeros(weight.shape)

    output = jax.eval_shape(
        lambda: network.model(FlaxLayers(record, training), jnp.zeros(images), stages)
    )

    def run(kind: type[Layers], x: Tensor, *values: Tensor) -> Tensor:
        remaining = iter(values)
        return network.model(kind(lambda _: next(remaining), training), x, stages)

    def stock(x: jax.Array, *values: jax.Array) -> jax.Array:
        return run(FlaxLayers, jax.lax.stop_gradient(x), *values)

    return Case(
        group="network training" if training else "network inference",
        name=f"{network.name}; {batch}x3x{side}",
        shapes=[images, *(weight.shape for weight in weights)],
        ours=lambda _, *arrays: stock(*arrays),
        lax=stock,
        torch=partial(run, TorchLayers),
        to_torch=[(0, 3, 1, 2), *(weight.to_torch for weight in weights)],
        from_torch=(0, 2, 3, 1) if output.ndim == 4 else (0, 1),
        train=training,
        dtype="bfloat16" if scale.gpu else "float32",
        distributions=[(0, 1), *((weight.mean, weight.spread) for weight in weights)],
        network=True,
    )
