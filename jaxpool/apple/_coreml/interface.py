"""What a model takes and gives: which arguments are weights, names, images and class labels."""

import inspect
import numbers
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._arguments.values import choice, is_sequence
from jaxpool._calls import nnx
from jaxpool._plan.sizes import is_static
from jaxpool.apple._checks import finite
from jaxpool.apple._record import Record


def holds_weights(value: Any) -> bool:
    """An Apple layer, an NNX or Equinox module, or the variables or training state of Flax."""
    equinox = sys.modules.get("equinox")
    if isinstance(value, (Record, equinox.Module) if equinox else Record):
        return True
    has_params = "params" in value if isinstance(value, Mapping) else hasattr(value, "apply_fn")
    return has_params or nnx.is_node(value) or nnx.is_state(value)


def parameter_names(fn: Callable[..., Any], count: int) -> list[str]:
    names: list[str] = []
    for parameter in inspect.signature(fn).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            names.append(parameter.name)
    return names + [f"input_{place}" for place in range(len(names), count)]


def identifiers(names: Iterable[str]) -> list[str]:
    """Distinct names that Core ML and Swift take: `batch['image']` gives `batch_image`."""
    taken: list[str] = []
    for name in names:
        name = "_".join(re.findall(r"[A-Za-z0-9]+", name))
        name = name if name[:1].isalpha() else f"value_{name}"
        while name in taken:
            name += "_"
        taken.append(name)
    return taken


def check_inputs(inputs: dict[str, Any]) -> None:
    if not inputs:
        raise ValueError("args holds no array, and a Core ML model needs an input")
    for name, array in inputs.items():
        if not is_static(*array.shape) or 0 in array.shape:
            raise ValueError(
                f"input {name} has shape {array.shape}; to_coreml needs fixed sizes of at least 1"
            )


class Image(NamedTuple):
    """An input that Core ML gives as `scale * pixels + bias`, channels first, to an `array`."""

    array: Any
    scale: float
    bias: list[float]
    color_layout: str

    @property
    def is_channels_last(self) -> bool:
        return self.array.shape[-1] in (1, 3)

    @property
    def type(self) -> jax.ShapeDtypeStruct:
        shape = self.array.shape[-3:]
        shape = (shape[2], *shape[:2]) if self.is_channels_last else shape
        return jax.ShapeDtypeStruct((1, *shape), np.float32)

    def as_argument(self, planes: Array) -> Array:
        pixels = jnp.moveaxis(planes, 1, -1) if self.is_channels_last else planes
        return pixels.reshape(self.array.shape).astype(
            jax.dtypes.canonicalize_dtype(self.array.dtype)
        )


def read_images(images: Any, inputs: dict[str, Any]) -> dict[str, Image]:
    if not isinstance(images, Mapping):
        if not (images is None or isinstance(images, str) or is_sequence(images)):
            raise TypeError(f"images must map input names to their options, got {images!r}")
        images = dict.fromkeys([images] if isinstance(images, str) else images or ())
    if unknown := [name for name in images if name not in inputs]:
        raise ValueError(f"images names {unknown[0]!r}, but the inputs are {', '.join(inputs)}")
    return {name: _image(name, inputs[name], options or {}) for name, options in images.items()}


def _image(name: str, array: Any, options: Any) -> Image:
    if not isinstance(options, Mapping) or options.keys() - {"scale", "bias", "color_layout"}:
        raise ValueError(
            f"image {name} takes a dict of scale, bias and color_layout, got {options!r}"
        )
    shape = array.shape
    if (
        len(shape) not in (3, 4)
        or shape[:-3] not in ((), (1,))
        or not {shape[-1], shape[-3]} & {1, 3}
    ):
        raise ValueError(
            f"image {name} must be one image of 1 or 3 channels, such as (1, height, width, 3), "
            f"got shape {shape}"
        )
    image = Image(array, finite("scale", options.get("scale", 1)), [], "")
    channels, bias = image.type.shape[1], options.get("bias", 0)
    biases = [finite("bias", value) for value in (bias if is_sequence(bias) else [bias] * channels)]
    if len(biases) != channels:
        raise ValueError(f"bias must be a number, or {channels} for image {name}, got {bias!r}")
    if not jnp.issubdtype(array.dtype, jnp.floating) and (image.scale != 1 or any(biases)):
        raise TypeError(
            f"image {name} has a scale or a bias, so it must be floats, got {array.dtype}"
        )
    layouts = {"rgb": "RGB", "bgr": "BGR"} if channels == 3 else {"grayscale": "G", "g": "G"}
    layout = choice("color_layout", options.get("color_layout", next(iter(layouts))), layouts)
    return image._replace(bias=biases, color_layout=layout)


class Classifier(NamedTuple):
    """`output` is the place of the probabilities among the results."""

    labels: list[Any]
    output: int


def read_labels(value: Any, results: list[Any]) -> Classifier:
    labels = [] if isinstance(value, (str, bytes)) or not np.iterable(value) else list(value)
    if labels and all(isinstance(label, numbers.Integral) for label in labels):
        labels = list(map(int, labels))
    elif labels and all(isinstance(label, str) for label in labels):
        labels = list(map(str, labels))
    else:
        raise TypeError(f"class_labels must be a list of strings or of integers, got {value!r}")
    if len(set(labels)) < len(labels):
        twice = next(label for label in labels if labels.count(label) > 1)
        raise ValueError(f"class_labels must differ, but {twice!r} comes twice")
    fitting = [n for n, x in enumerate(results) if x.size == len(labels) == max(x.shape, default=1)]
    if len(fitting) != 1:
        raise ValueError(
            f"with {len(labels)} class_labels, fn must return one array of that many probabilities "
            f"for one image, got shapes {', '.join(str(x.shape) for x in results)}"
        )
    return Classifier(labels, fitting[0])
