"""Signal and image filters on the CPU: `python -m benchmarks.filters [SECTION ...]`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.signal
import numpy as np
import scipy.signal
from jax import lax
from scipy import ndimage

import jaxpool as jp
from benchmarks.races import Row, compiled, main, normal, plain, with_gradients

_MOST_PRODUCTS_FOR_LAX = 10**8
"""Beyond this, lax takes a hundred times as long as a transform."""


def _same(x: jax.Array, kernel: jax.Array, **options: Any) -> jax.Array:
    return jp.conv(x, kernel, padding="SAME", groups=x.shape[-1], **options)


def lengths() -> Iterator[Row]:
    """One channel, forward, against lax and `fftconvolve`."""
    signals = [((8, 16384), (n,)) for n in (3, 17, 65, 129, 257, 385, 513, 1025, 4097)]
    images = [((4, 256, 256), (n, n)) for n in (3, 7, 11, 15, 17, 19, 21, 25, 33, 65, 129)]
    for shape, window in signals + images:
        x, kernel = normal(*shape, 1), normal(*window, 1, 1)
        transform = jax.vmap(partial(jax.scipy.signal.fftconvolve, mode="same"), (0, None))
        sides = {
            "jaxpool": compiled(_same, x, kernel),
            "fftconvolve": compiled(transform, x[..., 0], kernel[..., 0, 0]),
        }
        if x.size * kernel.size <= _MOST_PRODUCTS_FOR_LAX:
            sides["lax"] = compiled(partial(_same, lowering="lax"), x, kernel)
        yield f"{window} on {shape}", sides


def modes() -> Iterator[Row]:
    """With gradients, against `jnp.pad` and then the plain call."""
    x = normal(8, 56, 56, 64)
    operations: list[tuple[str, Callable[..., Any], tuple[jax.Array, ...]]] = [
        ("dense 3x3", jp.conv, (normal(3, 3, 64, 64),)),
        ("depthwise 3x3", partial(jp.conv, groups=64), (normal(3, 3, 1, 64),)),
        ("max 3x3, stride 2", partial(jp.max_pool, window=3, strides=2), ()),
    ]

    def padded(fn: Callable[..., Any], mode: str, x: jax.Array, *weights: jax.Array) -> Any:
        return fn(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), mode), *weights)

    for name, fn, weights in operations:
        for mode in ("reflect", "edge", "wrap"):
            both = {
                "jaxpool": partial(fn, padding=1, padding_mode=mode),
                "jnp.pad": partial(padded, fn, mode),
            }
            yield f"{name}, {mode}", {k: with_gradients(f, x, *weights) for k, f in both.items()}


def stock() -> Iterator[Row]:
    """JAX's own functions with gradients, under `accelerate` and alone."""
    patches = partial(lax.conv_general_dilated_patches, padding="VALID")
    calls = {
        "convolve, 101 taps": (jnp.convolve, normal(65536), normal(101)),
        "convolve2d, 11x11": (jax.scipy.signal.convolve2d, normal(256, 256), normal(11, 11)),
        "3x3 patches": (lambda x: patches(x, (3, 3), (1, 1)), normal(4, 3, 128, 128)),
        "8x8 patches, stride 8": (lambda x: patches(x, (8, 8), (8, 8)), normal(4, 3, 64, 64)),
    }
    for name, (fn, *arrays) in calls.items():
        both = {"accelerated": jp.accelerate(fn), "stock": fn}
        yield name, {key: with_gradients(f, *arrays) for key, f in both.items()}


def _disc(radius: int) -> np.ndarray:
    squares = np.arange(-radius, radius + 1) ** 2
    return np.add.outer(squares, squares) <= radius**2


def scipys() -> Iterator[Row]:
    """Forward, on 1024x1024 pixels. SciPy's variance is two running means, which lose digits."""
    x = np.asarray(normal(1024, 1024))
    same = dict(strides=1, padding="SAME", padding_mode="symmetric", layout="HW")

    def row(label: str, ours: Callable[..., Any], theirs: Callable[..., Any], x: Any = x) -> Row:
        return label, {"jaxpool": compiled(ours, x), "SciPy": plain(theirs, x)}

    def variance(size: int, x: Any) -> Any:
        return ndimage.uniform_filter(x * x, size) - ndimage.uniform_filter(x, size) ** 2

    for sigma in (0.5, 2, 16):
        blur = partial(jp.gaussian_blur, sigma=sigma, layout="HW")
        yield row(f"Gaussian, sigma {sigma}", blur, partial(ndimage.gaussian_filter, sigma=sigma))
    for radius in (1, 3, 10):
        options = dict(window=2 * radius + 1, footprint=(disc := _disc(radius)), **same)
        maximum, median = (
            partial(f, footprint=disc) for f in (ndimage.maximum_filter, ndimage.median_filter)
        )
        yield row(f"max, disc of radius {radius}", partial(jp.max_pool, **options), maximum)
        total = partial(ndimage.correlate, weights=disc.astype(np.float32))
        yield row(f"sum, disc of radius {radius}", partial(jp.sum_pool, **options), total)
        yield row(
            f"median, disc of radius {radius}, 256x256",
            partial(jp.median_pool, **options),
            median,
            x[:256, :256].copy(),
        )
    for size in (3, 7, 15, 51):
        yield row(
            f"variance, {size}x{size}",
            partial(jp.var_pool, window=size, **same),
            partial(variance, size),
        )


def segments() -> Iterator[Row]:
    """With gradients, in segments of about 100, against the plain convolution."""
    ids = np.cumsum(np.random.default_rng(0).random((4, 2048)) < 0.01, 1, np.int32)
    for channels, taps, groups in [
        (768, 4, 768),
        (256, 31, 256),
        (256, 3, 1),
        (64, 9, 1),
        (256, 5, 8),
    ]:
        conv = partial(jp.conv, padding="CAUSAL", groups=groups)
        arrays = normal(*ids.shape, channels), normal(taps, channels // groups, channels)
        both = {"segments": partial(conv, segment_ids=ids), "plain": conv}
        yield (
            f"{channels} channels, {taps} taps, {groups} groups",
            {k: with_gradients(f, *arrays) for k, f in both.items()},
        )


def ratios() -> Iterator[Row]:
    """Resampling 3 s of stereo by lax's convolution under `accelerate`, forward."""
    x = normal(2, 1, 132_300)
    for up, down in [(160, 441), (147, 160), (3, 2), (2, 3)]:
        kernel, edge = normal(1, 1, 20 * max(up, down) + 1), 20 * max(up, down)
        conv = partial(
            lax.conv_general_dilated,
            window_strides=(down,),
            padding=[(edge, edge)],
            lhs_dilation=(up,),
        )
        theirs = plain(scipy.signal.upfirdn, np.asarray(kernel)[0, 0], np.asarray(x), up, down)
        yield f"{up}/{down}", {"jaxpool": compiled(jp.accelerate(conv), x, kernel), "SciPy": theirs}


if __name__ == "__main__":
    main(lengths, modes, stock, scipys, segments, ratios)
