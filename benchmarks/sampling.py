"""Resizing and sampling: `python -m benchmarks.sampling [SECTION ...]`.

A CPU's peer is PyTorch in its better memory format, and a GPU's is stock JAX.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

import jaxpool as jp
from benchmarks.races import GPU, Row, main, normal, plain, with_gradients
from benchmarks.timing import Side

BATCH, DTYPE = (16, jnp.bfloat16) if GPU else (1, jnp.float32)
RESIZINGS = [  # NHWC shape, size, PyTorch's mode, antialias, our layout
    ((2, 64, 64, 128), (128, 128), "nearest", False, "NHWC"),
    ((2, 64, 64, 128), (128, 128), "nearest", False, "NCHW"),
    ((2, 64, 64, 128), (128, 128), "bilinear", False, "NHWC"),
    ((2, 64, 64, 128), (128, 128), "bilinear", False, "NCHW"),
    ((2, 33, 33, 256), (65, 65), "bilinear", False, "NHWC"),
    ((1, 64, 128, 19), (512, 1024), "bilinear", False, "NHWC"),
    ((2, 128, 128, 64), (64, 64), "bilinear", False, "NHWC"),
    ((2, 128, 128, 3), (512, 512), "bicubic", False, "NCHW"),
    ((1, 1080, 1920, 3), (224, 224), "bilinear", True, "NHWC"),
    ((1, 1080, 1920, 3), (224, 224), "bicubic", True, "NCHW"),
    ((1, 16, 32, 32, 32), (32, 64, 64), "trilinear", False, "NDHWC"),
    ((2, 48_000, 1), (96_000,), "linear", False, "NWC"),
    ((2, 4096, 128), (16_384,), "nearest", False, "NCW"),
]
WARPS = [  # NHWC shape, PyTorch's mode, our layout
    ((2, 96, 96, 64), "bilinear", "NHWC"),
    ((2, 96, 96, 64), "bilinear", "NCHW"),
    ((2, 256, 256, 3), "bilinear", "NHWC"),
    ((2, 256, 256, 3), "bilinear", "NCHW"),
    ((2, 256, 256, 1), "bilinear", "NHWC"),
    ((2, 256, 256, 3), "nearest", "NHWC"),
    ((2, 128, 128, 16), "bicubic", "NHWC"),
    ((1, 48, 48, 48, 4), "bilinear", "NDHWC"),
]


def _in_layout(x: jax.Array, layout: str) -> jax.Array:
    return x if layout.endswith("C") else jnp.moveaxis(x, -1, 1)


def _pytorch(
    name: str, options: dict[str, Any], x: jax.Array, *others: jax.Array
) -> dict[str, Side]:
    import torch

    fn = partial(getattr(torch.nn.functional, name), **options)
    last, *rest = (torch.tensor(np.asarray(a), requires_grad=True) for a in (x, *others))

    def side(x: Any) -> Side:
        tensors = x.detach().requires_grad_(), *rest
        cotangent = torch.randn_like(fn(*tensors))
        return plain(lambda: torch.autograd.grad(fn(*tensors), tensors, cotangent))

    return {
        "PyTorch": side(last.movedim(-1, 1).contiguous()),
        "channels last": side(last.movedim(-1, 1)),
    }


def _label(shape: tuple[int, ...], *words: Any) -> str:
    return " ".join(("x".join(map(str, shape)), *map(str, words)))


def resize() -> Iterator[Row]:
    """With the gradient."""
    for (batch, *shape), size, mode, antialias, layout in RESIZINGS:
        x = normal(BATCH * batch, *shape, dtype=DTYPE)
        options = dict(antialias=antialias, convention="jax" if GPU else "torch", layout=layout)
        ours, given = partial(jp.resize, size=size, method=mode, **options), _in_layout(x, layout)
        sides = {"jaxpool": with_gradients(ours, given)}
        if not GPU:
            sides |= _pytorch("interpolate", dict(size=size, mode=mode, antialias=antialias), x)
        elif max(size) < 2**16:  # its matrix must fit
            full = jax.eval_shape(ours, given).shape
            sides["stock"] = with_gradients(
                partial(jax.image.resize, shape=full, method=mode, antialias=antialias), given
            )
        if len(sides) > 1:
            yield _label(x.shape, mode, size[-1], layout, *["antialiased"] * antialias), sides


def _stock_warp(order: int, x: jax.Array, grid: jax.Array) -> jax.Array:
    def one(plane: jax.Array, grid: jax.Array) -> jax.Array:
        places = [((grid[..., -1 - n] + 1) * size - 1) / 2 for n, size in enumerate(plane.shape)]
        return map_coordinates(plane, places, order)

    return jax.vmap(jax.vmap(one, (-1, None), -1))(x, grid)


def grid_sample() -> Iterator[Row]:
    """With both gradients, on a grid that is a few pixels off the image's own."""
    for (batch, *sizes, channels), mode, layout in WARPS:
        x = normal(BATCH * batch, *sizes, channels, dtype=DTYPE)
        own = np.stack(
            np.meshgrid(*(np.linspace(-1, 1, n) for n in sizes), indexing="ij")[::-1], -1
        )
        grid = own.astype(np.float32) + normal(len(x), *own.shape) * (4 / sizes[0])
        ours: Callable[..., Any] = partial(jp.grid_sample, method=mode, layout=layout)
        sides = {"jaxpool": with_gradients(ours, _in_layout(x, layout), grid)}
        if not GPU:
            sides |= _pytorch("grid_sample", dict(mode=mode, align_corners=False), x, grid)
        elif mode != "bicubic" and layout.endswith("C"):
            sides["stock"] = with_gradients(partial(_stock_warp, int(mode != "nearest")), x, grid)
        if len(sides) > 1:
            yield _label(x.shape, mode, layout), sides


if __name__ == "__main__":
    main(resize, grid_sample)
