"""`resize` and `grid_sample` give the values of JAX and of PyTorch, on seeded sizes."""

from random import Random

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.support.arrays import assert_close, assert_equal, normal

JAX_METHODS = [name.lower() for name in jax.image.ResizeMethod.__members__ if "_" not in name]


@pytest.mark.parametrize("method", JAX_METHODS)
@pytest.mark.parametrize("antialias", [True, False])
def test_jax(method, antialias):
    random = Random(f"{method} {antialias}")
    for _ in range(3):
        sizes, size = ([random.randint(1, 30) for _ in range(2)] for _ in range(2))
        x = normal((2, *sizes, 3))
        expected = jax.image.resize(x, (2, *size, 3), method, antialias)
        assert_close(jp.resize(x, size, method, antialias=antialias), expected)


@pytest.mark.parametrize(
    ("size", "outputs"), [(2, 41), (14, 41), (84, 47), (110, 61), (26, 97), (6, 55)]
)
def test_jax_breaks_ties_as_float32_rounds(size, outputs):
    x = np.arange(size)
    assert_equal(
        jp.resize(x, outputs, "nearest", layout="W"), jax.image.resize(x, (outputs,), "nearest")
    )


@pytest.mark.parametrize(
    "mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "lanczos", "area"]
)
@pytest.mark.parametrize("seed", range(3))
def test_pytorch(mode, seed):
    torch, random = pytest.importorskip("torch"), Random(f"{mode} {seed}")
    for _ in range(8):
        x, options = normal((1, 2, random.randint(4, 45), random.randint(4, 45))), {}
        if mode in ("bilinear", "bicubic"):
            options = dict(align_corners=random.random() < 0.4, antialias=random.random() < 0.5)
        options |= dict(antialias=True) if mode == "lanczos" else {}
        size, scale = [random.randint(2, 50) for _ in range(2)], None
        if random.random() < 0.5:
            size, scale = None, [random.choice([0.3, 0.5, 1, 1.1, 1.5, 2, 2.7]) for _ in range(2)]
        expected = torch.nn.functional.interpolate(
            torch.from_numpy(x), size, scale, mode, **options
        )
        result = jp.resize(x, size, mode, scale=scale, convention="torch", layout="NCHW", **options)
        assert_close(result, expected, f"{x.shape} {size} {scale} {options}")


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_pytorchs_grid_sample(mode, padding_mode, align_corners):
    torch = pytest.importorskip("torch")
    options = dict(padding_mode=padding_mode, align_corners=align_corners)
    for sizes in [(5, 9), (3, 1, 4)][: 2 - (mode == "bicubic")]:
        args = normal((2, 3, *sizes)), normal((2, *(4,) * len(sizes), len(sizes)), 1)
        args[1][0] = (
            np.round(args[1][0] * 4) / 4 if len(sizes) == 2 and mode == "nearest" else args[1][0]
        )
        tensors = [torch.tensor(a, requires_grad=True) for a in args]
        expected = torch.nn.functional.grid_sample(*tensors, mode, **options)
        expected.backward(expected)
        layout = "NC" + "DHW"[-len(sizes) :]
        y, pull_back = jax.vjp(
            lambda *a, layout=layout: jp.grid_sample(*a, mode, layout=layout, **options), *args
        )
        for result, wanted in zip(
            (y, *pull_back(y)), (expected.detach(), *(t.grad for t in tensors))
        ):
            assert_close(result, wanted)
