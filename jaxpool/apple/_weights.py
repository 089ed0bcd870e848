"""Weights as people hold them: arrays, lists, or Apple's flat little-endian files."""

import math
import os
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxpool._arguments.arrays import array
from jaxpool._plan.sizes import Shape

Weights: TypeAlias = Any
"""An array, a list, the bytes of a file or its path. Layers hold a float32 `jax.Array`."""

_FILE_TYPES = (bytes, bytearray, memoryview, str, os.PathLike)


def read_weights(
    name: str,
    value: Weights,
    shape: Shape,
    order: str,
    *other_shapes: Shape,
    groups: int = 1,
    stored: Any = np.float32,
) -> Any:
    """`value` as float32 of `shape`, whose axes `order` names. A file holds the type `stored`."""
    count, stored = math.prod(shape), np.dtype(stored)
    needed = f"{name} must hold {count} {stored} values, {order} {shape}"
    if isinstance(value, _FILE_TYPES):
        data = _file_contents(value)
        if len(data) != count * stored.itemsize:
            raise ValueError(
                f"{needed}, in {count * stored.itemsize} bytes; got {len(data)} bytes, which is "
                f"{len(data) / stored.itemsize:.12g} values: "
                + _likely_cause(len(data) / stored.itemsize, shape, groups, stored.itemsize)
            )
        value = np.frombuffer(data, stored.newbyteorder("<"))
    # NumPy arrays stay on the host, where reshaping them compiles nothing.
    if not (isinstance(value, np.ndarray) and value.dtype.kind in "iuf"):
        value = array(name, value)
    if value.size != count:
        cause = _likely_cause(value.size, shape, groups, stored.itemsize)
        raise ValueError(f"{needed}; got {value.size} values in shape {value.shape}: {cause}")
    if value.shape not in ((count,), shape, *other_shapes):
        advice = f"transpose it to {order}" if value.ndim == len(shape) else "flatten it"
        raise ValueError(f"{needed}; got shape {value.shape}: {advice}")
    if stored.kind == "f" and value.dtype in (np.uint8, np.uint16):
        raise TypeError(
            f"{needed}; got type {value.dtype}: view raw float16 bits as float16, and load "
            "quantized weights through an MPSCNNConvolutionDataSource"
        )
    return value.astype(np.float32).reshape(shape)


def read_constants(name: str, value: Weights) -> tuple[float, ...]:
    """One finite number per channel, in a form that a descriptor can hash."""
    if isinstance(value, _FILE_TYPES):
        data = _file_contents(value)
        if len(data) % 4:
            raise ValueError(
                f"{name} must hold float32 values, 4 bytes each; got {len(data)} bytes"
            )
        value = np.frombuffer(data, "<f4")
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        raise TypeError(
            f"{name} is part of a descriptor, so it must be known while tracing; got a traced "
            "array. Only a layer's own arrays, such as kernel_weights, can be traced"
        )
    try:
        values = np.asarray(value, np.float32)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be an array of numbers, got {value!r}") from None
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise ValueError(f"{name} must hold one finite number per channel, got {values!r}")
    # The shortest decimals that give the same float32 keep reprs short.
    return tuple(float(str(entry)) for entry in values)


def on_device(values: Any, device: Any = None) -> Any:
    return None if values is None else jax.device_put(values, device)


def write_floats(path: str | os.PathLike[str], values: Any, dtype: str) -> None:
    Path(path).write_bytes(np.asarray(values, dtype).tobytes())


def _file_contents(value: Any) -> bytes:
    return Path(value).read_bytes() if isinstance(value, (str, os.PathLike)) else bytes(value)


def _likely_cause(got: float, shape: Shape, groups: int, itemsize: int) -> str:
    count = math.prod(shape)
    causes = [
        f"the data may be {kind}"
        + "; load it through an MPSCNNConvolutionDataSource with that data_type" * (size < 8)
        for kind, size in (("uint8", 1), ("float16", 2), ("float32", 4), ("float64", 8))
        if got * itemsize == count * size
    ]
    if groups > 1 and got == count * groups:
        causes.insert(0, f"with groups={groups}, each filter has only its group's input channels")
    if len(shape) > 1 and got == count + shape[0]:
        causes.append("the bias may follow the weights; pass it separately")
    if len(shape) > 1 and 0 < got < count and count % got == 0 and shape[0] % (count // got) == 0:
        causes.append(f"the weights may be for groups={groups * int(count // got)}")
    return "; or ".join(causes) or "check the descriptor's sizes, and that the data is complete"
