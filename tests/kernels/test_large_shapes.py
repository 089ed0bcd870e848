"""Shapes that take several blocks, panels, bands and threads, and Winograd's rules."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.conformance.comparisons import ConvolutionCase as Case
from tests.conformance.comparisons import Pooling, assert_convolution_close
from tests.support import reference_sampling as reference
from tests.support.arrays import assert_close, normal, sprinkled, whole

NCHW = ("NCHW", "OIHW")
CONVOLUTIONS = {
    "deep": Case((2, 17, 19, 130), (3, 2), 150, dict(strides=(1, 2), padding=1)),
    "wide pointwise": Case((3, 23, 17, 512), (1, 1), 275, {}, layouts=NCHW),
    "pointwise planes": Case((3, 23, 27, 130), (1, 1), 75, {}, layouts=NCHW),
    "stem": Case((2, 70, 61, 3), (7, 5), 40, dict(strides=2, padding=(3, 2))),
    "few outputs": Case((2, 40, 37, 48), (3, 5), 3, dict(padding="SAME")),
    "depthwise planes": Case(
        (2, 75, 66, 37), (3, 5), 37, dict(groups=37, strides=(2, 1), padding=2), layouts=NCHW
    ),
    "long depthwise": Case((1, 3000, 20), (9,), 40, dict(groups=20, padding=[(8, 0)])),
    "groups of 3 to 5": Case((3, 30, 27, 33), (3, 3), 55, dict(groups=11, padding=1)),
}
WINOGRAD = {
    "plain": Case((3, 23, 30, 72), (3, 3), 88, dict(padding=1)),
    "many weights": Case((2, 15, 16, 210), (3, 3), 170, dict(padding=1)),
    "grouped, dilated": Case(
        (2, 26, 31, 48), (3, 3), 64, dict(groups=2, dilation=(2, 1)), layouts=NCHW
    ),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(instruction_set, name):
    case = CONVOLUTIONS[name]
    arguments = case.arguments()
    assert_convolution_close(case.compiled("auto")(*arguments), case.expected(*arguments))


@pytest.mark.parametrize(
    ("shape", "layout"), [((2, 19, 70, 45), "NCHW"), ((1, 9, 600, 21), "NHWC")]
)
def test_pooling(instruction_set, shape, layout):
    pooling = Pooling("min", "auto", window=(3, 3), strides=(2, 1), padding=1, layout=layout)
    pooling.check(*pooling.expected(sprinkled(whole(shape, 0, 5), np.nan, 0.01)))


@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_sampling_many_channels(instruction_set, layout, method):
    x, grid = sprinkled(normal((2, 9, 11, 21)), np.nan, 0.002), normal((2, 7, 5, 2), 1)
    order = ["NHWC".index(axis) for axis in layout]
    fn = partial(jp.grid_sample, method=method, layout=layout)
    wanted = reference.grid_sample(x, grid, method).transpose(order)
    assert_close(fn(x.transpose(order), grid), wanted)

    def gradients(lowering):
        y, pull_back = jax.vjp(partial(fn, lowering=lowering), x.transpose(order), grid)
        return pull_back(normal(y.shape, 5))

    for found, composed in zip(gradients("auto"), gradients("lax")):
        assert_close(found, composed, tolerance=1e-4)


@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.parametrize("size", [(13, 40), (3, 7)])
def test_resizing_many_channels(instruction_set, size, method):
    x = sprinkled(normal((2, 6, 19, 70)), np.nan, 0.002)
    fn = partial(jp.resize, size=size, method=method, antialias=False)
    wanted, (y, pull_back) = reference.resize(x, size, method, antialias=False), jax.vjp(fn, x)
    assert_close(y, wanted.values)
    assert_close(*pull_back(normal(y.shape)), wanted.vjp(normal(y.shape)))


@pytest.mark.parametrize("name", WINOGRAD)
def test_winograd_is_accurate_and_contains_what_is_not_finite(instruction_set, name):
    case = WINOGRAD[name]
    run, arguments = case.compiled("auto"), case.arguments()
    assert {row.lowering for row in jp.explain(run, *arguments)} == {"Winograd kernel"}
    for result, wanted in zip(run(*arguments), case.expected(*arguments)):
        assert np.linalg.norm(result - wanted) <= 1e-5 * np.linalg.norm(wanted)

    arguments[0][1, 9, 14, 5], arguments[3][0, 12, 7, 3] = np.nan, np.inf
    assert_convolution_close(run(*arguments), case.expected(*arguments))


def test_the_highest_precision_gets_direct_sums():
    case = WINOGRAD["plain"]
    (operation,) = jp.explain(case.function("auto", precision="highest"), *case.arguments()[:2])
    assert operation.lowering == "direct kernel"


def test_winograd_does_not_overflow_where_direct_sums_fit():
    case = WINOGRAD["plain"]
    x, kernel = np.float32(5e37) * normal(case.shapes[0]), normal(case.shapes[1], 1) / 1000
    assert np.isfinite(case.function("auto")(x, kernel)).all()
