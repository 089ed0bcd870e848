"""Filters as SciPy has them, and the everyday forms of padding and kernels."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy import ndimage

import jaxpool as jp
from tests.support.apple_subset import assert_legal_under_transforms
from tests.support.arrays import assert_close, assert_equal, normal, sprinkled

IMAGE = normal((13, 9))
MODES = dict(
    symmetric="reflect", reflect="mirror", edge="nearest", wrap="wrap", constant="constant"
)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("sigma", "truncate"), [(0.5, 4), ((1.7, 0), 2.5), ((0.1, 9), 4)])
def test_gaussian_blur(mode, sigma, truncate):
    x = sprinkled(IMAGE, np.nan, 0)
    result = jp.gaussian_blur(x, sigma, truncate=truncate, padding_mode=mode, layout="HW")
    assert_close(
        result, ndimage.gaussian_filter(np.float64(x), sigma, mode=MODES[mode], truncate=truncate)
    )


def test_a_blur_keeps_batch_and_channels_apart():
    x = normal((2, 7, 8, 3))
    assert_close(jp.gaussian_blur(x, 1.5), ndimage.gaussian_filter(x, (0, 1.5, 1.5, 0)))
    assert_legal_under_transforms(partial(jp.gaussian_blur, sigma=1.5), x)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(jp.max_pool, ndimage.maximum_filter), (jp.median_pool, ndimage.median_filter)],
)
def test_footprints(ours, theirs):
    footprint = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 1]])
    result = ours(IMAGE, 3, 1, "SAME", padding_mode="symmetric", footprint=footprint, layout="HW")
    assert_equal(result, theirs(IMAGE, footprint=footprint))


@pytest.mark.parametrize("edges", [(2, 1), (30, 41)])
def test_symmetric_padding(edges):
    x, pool = (
        normal(4),
        partial(jp.max_pool, window=1, padding=[edges], padding_mode="symmetric", layout="W"),
    )
    places = np.pad(np.arange(4), edges, "symmetric")
    assert_equal(pool(x, return_indices=True), (x[places], places))
    assert_equal(jax.grad(lambda x: pool(x).sum())(x), np.bincount(places))


def test_padding_for_each_axis():
    padded = np.pad(np.pad(IMAGE, [(1, 1), (0, 0)], "edge"), [(0, 0), (1, 1)], "wrap")
    expected, pool = (
        jp.sum_pool(padded, 3, 1, layout="HW"),
        partial(jp.sum_pool, IMAGE, 3, 1, layout="HW"),
    )
    assert_close(pool("SAME", padding_mode=("edge", "wrap")), expected)
    assert_close(pool([1, "circular"], padding_mode=["edge", "constant"]), expected)
    assert_close(pool(("VALID", "CIRCULAR")), expected[1:-1])
    mean = jp.avg_pool(
        np.ones((2, 2)),
        3,
        1,
        1,
        padding_mode=("wrap", "zeros"),
        count_include_pad=True,
        layout="HW",
    )
    assert_close(mean, np.full((2, 2), 2 / 3))


@pytest.mark.parametrize(
    ("layout", "shape"),
    [("HW", (6, 7)), ("NHW", (2, 6, 7)), ("NHWC", (2, 6, 7, 3)), ("NCHW", (2, 3, 6, 7))],
)
def test_a_plain_kernel_filters_every_channel_alike(layout, shape):
    x, kernel = normal(shape), normal((3, 5), 1)
    axes = [n for n, letter in enumerate(layout) if letter not in "HW"]
    conv = partial(jp.conv, x, padding="SAME", padding_mode="symmetric", layout=layout)
    assert_close(conv(kernel), ndimage.correlate(x, np.expand_dims(kernel, axes)))
    assert_equal(conv(kernel.T, kernel_layout="WH"), conv(kernel))
    assert_close(jax.grad(lambda k: conv(k).sum())(kernel)[1, 2], x.sum(), tolerance=1e-4)


def test_a_plain_kernel_transposed():
    assert jp.conv_transpose([1, 2], [1, 10, 100], strides=2, layout="W").tolist() == [
        1,
        10,
        102,
        20,
        200,
    ]


X = np.ones((1, 4, 6, 2), np.float32)
SIGNALS = dict(x=np.ones((2, 5, 1)), kernel=np.ones((3, 1, 1)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jp.resize(X), "either size or scale"),
        (lambda: jp.resize(X, (1, 8, 12, 2)), "only those of the windowed axes"),
        (lambda: jp.resize(X, 2, "quintic"), 'method must be one of .*"cubic"'),
        (lambda: jp.resize(X, scale=0.1), "leaves nothing of size 4"),
        (lambda: jp.resize(X, scale=np.nan), "scale must be finite"),
        (lambda: jp.resize(X, 2, "nearest", align_corners=True), "methods that interpolate"),
        (lambda: jp.resize(X, (1, 10**9 + 7)), "which is the limit"),
        (lambda: jp.grid_sample(X, np.ones((1, 2, 4, 6))), "2 or 3 coordinates"),
        (lambda: jp.grid_sample(X, np.ones((3, 4, 6, 2))), r"shape \(1, H, W, 2\)"),
        (lambda: jp.grid_sample(X, X, padding_mode="wrap"), '"zeros", "border", "reflection"'),
        (lambda: jp.gaussian_blur(X, -1), "sigma must be finite and at least 0"),
        (lambda: jp.gaussian_blur(X, 1e9), "the limit is"),
        (lambda: jp.max_pool(X, 2, footprint=np.ones((3, 3))), r"window's shape \(2, 2\)"),
        (lambda: jp.max_pool(X, 2, footprint=np.zeros((2, 2))), "keeps no tap"),
        (lambda: jp.max_pool(X, 2, footprint=np.eye(2) / 2), "must be booleans"),
        (
            lambda: jax.jit(lambda f: jp.max_pool(X, 2, footprint=f))(np.eye(2)),
            "known while tracing",
        ),
        (lambda: jp.var_pool(X, 2, ddof=-1), "ddof must be at least 0"),
        (lambda: jp.max_pool(X, 2, padding_mode=["wrap"]), "each of the 2 windowed axes"),
        (lambda: jp.conv(X, np.ones((2, 2)), groups=2, layout="NHWC"), "takes no groups"),
        (lambda: jp.conv(**SIGNALS, segment_ids=np.ones((2, 5), int)), "keeps its length"),
        (
            lambda: jp.conv(**SIGNALS, padding=1, segment_ids=np.ones((5, 2), int)),
            r"shape \(2, 5\)",
        ),
        (lambda: jp.conv(**SIGNALS, padding=1, segment_ids=np.ones((2, 5))), "must be integers"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
