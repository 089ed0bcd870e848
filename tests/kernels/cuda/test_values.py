"""The kernels against the reference: on a GPU, or else emulated with every access checked.

Whole numbers make ties, and sums that every type holds exactly.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from tests.conformance.comparisons import ConvolutionCase
from tests.support import reference, reference_sampling
from tests.support.arrays import assert_close, assert_equal, normal, sprinkled, whole

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("launched")]
F32, BF16, F16 = np.float32, jnp.bfloat16, np.float16


def with_gradient(fn):
    @jax.jit
    def run(x, g):
        y, pull_back = jax.vjp(fn, x)
        return y, *pull_back(g)

    return run


@pytest.mark.parametrize(
    ("kind", "dtype", "shape", "options"),
    [
        ("max", BF16, (2, 9, 12, 8), dict(window=(3, 3), strides=2, padding=1)),
        ("min", F16, (2, 11, 7, 3), dict(window=(2, 4), strides=(3, 1), padding=[(2, 3), (1, 4)])),
        ("max", BF16, (2, 3, 7, 12), dict(window=(3, 3), strides=1, padding=1, layout="NCHW")),
        ("min", F32, (3, 2, 9, 13), dict(window=(2, 3), strides=2, ceil_mode=True, layout="NCHW")),
        ("max", F32, (2, 45, 6), dict(window=(9,), strides=1, padding=4)),
        ("max", F16, (6, 38), dict(window=(5,), strides=4, layout="NW")),
    ],
)
def test_winners(launched, kind, dtype, shape, options):
    run = with_gradient(partial(getattr(jp, f"{kind}_pool"), **options))
    worst, ties = -np.inf if kind == "max" else np.inf, whole(shape, -2, 0)
    for x in ties, sprinkled(sprinkled(ties, worst, 0.8), np.nan, 0.05, 1):
        expected = reference.pool(kind, x, **options)
        g = whole(expected.values.shape, 1, 9, 2)
        values, gradient = run(x.astype(dtype), g.astype(dtype))
        assert_equal(values, expected.values)
        assert_equal(gradient, expected.vjp(g))
    assert launched == ["winner", "scatter"]


@pytest.mark.parametrize(
    ("name", "kind", "dtype", "shape", "options"),
    [
        ("extreme", "min", BF16, (1, 35, 9, 6), dict(window=(13, 4), strides=1, padding="SAME")),
        ("extreme", "max", F32, (2, 2, 9, 16), dict(window=(5, 5), strides=1, layout="NCHW")),
        ("rolling", "max", BF16, (2, 4100), dict(window=(181,), strides=1, layout="NW")),
        ("rolling", "min", F32, (2, 300, 19), dict(window=(17,), strides=1, padding=[(16, 0)])),
    ],
)
def test_extremes(launched, name, kind, dtype, shape, options):
    x = sprinkled(normal(shape), np.nan, 0.001).astype(dtype)
    values = getattr(jp, f"{kind}_pool")(x, **options)
    assert_equal(values, reference.pool(kind, x, **options).values)
    assert launched == [name]


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "options"),
    [
        ("sum", BF16, (2, 9, 10, 4), dict(window=(3, 4), strides=(2, 1), padding="SAME")),
        (
            "sum",
            F32,
            (2, 3, 10, 7),
            dict(window=(3, 3), strides=(1, 2), padding=1, count_include_pad=True, layout="NCHW"),
        ),
        ("rolling", F32, (2, 400, 3), dict(window=(110,), strides=1, padding=[(70, 9)])),
    ],
)
def test_means(launched, name, dtype, shape, options):
    x = sprinkled(normal(shape), np.inf, 0).astype(dtype)
    expected = reference.pool("avg", x, **options)
    g = normal(expected.values.shape, 1).astype(dtype)
    values, gradient = with_gradient(partial(jp.avg_pool, **options))(x, g)
    tolerance = max(float(jnp.finfo(dtype).eps) / 2, 1e-6)
    assert_close(values, expected.values, tolerance=tolerance)
    assert_close(gradient, expected.vjp(g), tolerance=tolerance)
    assert launched == [name, name]


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_planes_after_a_convolution(launched, kind):
    options = dict(window=(2, 4), strides=(2, 1), padding=[(0, 0), (0, 0)], layout="NCHW")
    x, copy = whole((2, 6, 7, 9), -2, 2), np.eye(6, dtype=F32).reshape(6, 6, 1, 1)

    def network(x):
        return getattr(jp, f"{kind}_pool")(jax.lax.conv(x, copy, (1, 1), "VALID"), **options)

    expected = reference.pool(kind, x, **options)
    g = whole(expected.values.shape, 1, 9, 2)
    values, gradient = with_gradient(network)(x, g)
    assert_equal(values, expected.values)
    assert_equal(gradient, expected.vjp(g))
    assert len(launched) == 2


PLANES = dict(layouts=("NCHW", "OIHW"))


@pytest.mark.parametrize(
    ("dtype", "shape", "window", "features", "options"),
    [
        (BF16, (2, 9, 10, 72), (2, 1), 136, dict(dilation=(3, 1), padding=[(2, 1), (0, 1)])),
        (F16, (3, 8, 17, 8), (2, 3), 24, dict(dilation=2, strides=(1, 2), padding=1)),
        (BF16, (1, 7, 6, 16), (1, 2), 128, dict(PLANES, dilation=4, padding="SAME")),
        (F16, (3, 361, 40), (2,), 8, dict(dilation=16, padding=[(16, 0)])),
    ],
)
def test_dilated_kernel_gradients(launched, dtype, shape, window, features, options):
    options = dict(options)
    case = ConvolutionCase(shape, window, features, options, layouts=options.pop("layouts", None))
    x, *others = case.arguments(lambda shape, seed: whole(shape, -1, 1, seed, dtype))
    run = case.compiled("auto")
    for given in x, sprinkled(x, np.nan, 0):
        assert_equal(run(given, *others)[2], case.expected(given, *others)[2])
    assert launched == ["dense_gradient"]


@pytest.mark.parametrize(
    ("dtype", "shape", "window", "options"),
    [
        (BF16, (2, 19, 9, 72), (3, 3), dict(padding=1)),
        (F16, (2, 12, 15, 7), (5, 4), dict(strides=(2, 3), padding=[(0, 3), (2, 1)])),
        (F32, (3, 34, 10, 35), (7, 7), dict(padding=3)),
        (F32, (2, 70, 6), (3,), dict(dilation=4, strides=2, padding=[(8, 0)])),
        (BF16, (2, 11, 16, 6), (7, 7), dict(strides=2, padding=3)),
        (BF16, (1, 12, 14, 34), (9, 7), dict(padding="SAME")),
        (BF16, (3, 9, 16, 5), (3, 3), dict(PLANES, padding=1)),
        (F16, (2, 11, 35, 3), (5, 4), dict(PLANES, strides=(1, 2), padding=[(0, 3), (2, 1)])),
        (F32, (5, 60, 22, 2), (2, 3), dict(PLANES, dilation=(3, 2), padding=2)),
        (F32, (2, 9, 10, 4), (3, 2), dict(PLANES, strides=2)),
    ],
)
def test_depthwise(launched, dtype, shape, window, options):
    options = dict(options, groups=shape[-1])
    layouts = options.pop("layouts", None)
    case = ConvolutionCase(shape, window, shape[-1], options, layouts=layouts)
    x, kernel, bias, g = case.arguments(lambda shape, seed: whole(shape, -1, 1, seed, dtype))
    run = case.compiled("auto")
    for result, exact in zip(run(x, kernel, bias, g), case.expected(x, kernel, bias, g)):
        assert_equal(result, exact)
    assert sorted(launched) == ["depthwise", "depthwise", "filter_gradient"]

    # The last input is beside the outputs that a tile lacks, and must reach only its own taps.
    x[(-1,) * x.ndim] = np.nan
    for result, exact in zip(run(x, kernel, bias, g), case.expected(x, kernel, bias, g)):
        assert_equal(result, exact)


@pytest.mark.parametrize(
    ("dtype", "shape", "options", "kernels"),
    [
        (F32, (2, 11, 30, 12), dict(size=(4, 7), method="cubic"), {"resize_tiles", "resize"}),
        (BF16, (2, 4, 9, 16), dict(size=(13, 5), method="lanczos3", layout="NCHW"), {"resize"}),
        (F16, (3, 5, 6, 3), dict(size=(11, 13)), {"resize"}),
        (BF16, (2, 9, 24), dict(size=(4,), method="nearest"), {"resize"}),
        (BF16, (2, 70, 1101, 1), dict(size=(23, 131), method="cubic"), {"resize_tiles"}),
        (F16, (1, 37, 61, 3), dict(size=(75, 90), method="lanczos3"), {"resize_tiles"}),
        (BF16, (1, 9, 14, 96), dict(size=(21, 9), antialias=False), {"resize_tiles"}),
        (F32, (1, 30, 150, 2), dict(size=(9, 30), antialias=False), {"resize_tiles"}),
        (F16, (1, 5, 20, 18, 6), dict(size=(3, 30, 25)), {"resize_tiles", "resize"}),
    ],
)
def test_resizing(launched, dtype, shape, options, kernels):
    x = sprinkled(whole(shape, -4, 4), np.nan, 0)
    expected = reference_sampling.resize(x, **options)
    g = whole(expected.values.shape, 1, 9, 2)
    results = with_gradient(partial(jp.resize, **options))(x.astype(dtype), g.astype(dtype))
    for result, wanted in zip(results, (expected.values, expected.vjp(g))):
        assert result.dtype == dtype
        assert_close(result, wanted, tolerance=max(1e-5, float(jnp.finfo(dtype).eps) / 2))
    assert set(launched) == kernels
