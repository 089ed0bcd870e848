"""Every class of pooling shape, on ordinary data and on ties, infinities and NaN."""

import numpy as np
import pytest

from tests.conformance.comparisons import Pooling
from tests.support.arrays import assert_equal, normal, sprinkled, whole
from tests.support.variants import is_cuda_form_on_a_cpu

CASES = {
    "3 stride 2": ((2, 17, 22, 32), dict(window=(3, 3), strides=2, padding=1)),
    "3 stride 2 NCHW": ((2, 8, 18, 33), dict(window=(3, 3), strides=2, padding=1, layout="NCHW")),
    "2 tiled": ((2, 16, 21, 32), dict(window=(2, 2))),
    "2 tiled NCHW": ((2, 8, 16, 34), dict(window=(2, 2), layout="NCHW")),
    "3 stride 1": ((2, 9, 12, 64), dict(window=(3, 3), strides=1, padding="SAME")),
    "5 stride 1 NCHW": ((2, 16, 10, 14), dict(window=(5, 5), strides=1, padding=2, layout="NCHW")),
    "13 stride 1": ((1, 14, 15, 32), dict(window=(13, 11), strides=1, padding=(6, 5))),
    "5x3 stride 2": ((2, 11, 14, 20), dict(window=(5, 3), strides=2, padding=(2, 1))),
    "far strides": (
        (2, 3, 2),
        dict(window=(3,), strides=400, dilation=1601, padding=[(3202, 3600)]),
    ),
    "large tiles": ((2, 17, 30, 8), dict(window=(8, 7), ceil_mode=True)),
    "long tiles NCL": ((2, 3, 80), dict(window=(19,), padding=3, layout="NCL")),
    "frames": ((2, 300), dict(window=(41,), strides=16, padding=20, layout="NW")),
    "global": ((1, 64, 65, 4), dict(window=(64, 65))),
    "small global NCHW": ((2, 35, 9, 7), dict(window=(9, 7), layout="NCHW")),
    "rolling": ((4, 1100), dict(window=(256,), strides=1, layout="NW")),
    "causal rolling": ((1, 333, 3), dict(window=(101,), strides=1, padding=[(100, 0)])),
    "long and strided": ((2, 2, 400), dict(window=(45,), strides=7, dilation=2, layout="NCL")),
    "dilated ceil": (
        (2, 9, 11, 3),
        dict(
            window=(2, 3), strides=(3, 2), padding=[(1, 0), (2, 1)], dilation=(3, 2), ceil_mode=True
        ),
    ),
    "reflected ceil": (
        (2, 7, 2, 3),
        dict(
            window=(3, 4),
            strides=2,
            padding=[(1, 3), (9, 2)],
            ceil_mode=True,
            padding_mode="reflect",
        ),
    ),
    "masked": (
        (2, 9, 6, 3),
        dict(window=(5, 3), strides=(2, 1), padding=1, where=whole((2, 9, 6, 1), 0, 4) == 0),
    ),
    "empty windows": (
        (2, 2, 3, 2, 2),
        dict(window=(2, 2), strides=(2, 1), padding=[(3, 4), (2, 3)], dilation=(1, 3)),
    ),
    "3-D": (
        (1, 5, 2, 6, 7),
        dict(window=(2, 3, 2), strides=2, padding="SAME_LOWER", layout="NDCHW"),
    ),
    "far down columns": ((2, 23, 5, 16), dict(window=(11, 1), strides=(4, 1), padding=(3, 0))),
    "odd stride": ((1, 90, 3), dict(window=(39,), strides=19, padding=5)),
    "global NCHW": ((2, 3, 37, 41), dict(window=(37, 41), layout="NCHW")),
    "gaps": ((7,), dict(window=(2,), strides=4, layout="W")),
    "one element": ((1, 1, 1), dict(window=(1, 1))),
    "adaptive": ((2, 13, 5, 3), dict(output_size=(4, 7))),
    "adaptive 3-D": ((2, 6, 7, 4), dict(output_size=(3, 2, 1), layout="CDHW")),
}
_EXPECTED = {}


def with_nan(shape, seed):
    return sprinkled(normal(shape, seed), np.nan, 0.002, seed)


def inputs(kind, shape):
    """Data by name, each with the maker of its tangent and cotangent."""
    yield "ordinary", normal(shape), normal
    if kind in ("max", "min"):
        worst = -np.inf if kind == "max" else np.inf
        yield "ties", whole(shape, -2, -1), with_nan
        yield "infinities", sprinkled(sprinkled(normal(shape), -worst, 0.01), worst, 0.7, 1), normal
        yield "all worst", np.full(shape, worst, np.float32), normal
        yield "NaN", sprinkled(sprinkled(whole(shape, 0, 3), np.inf, 0.01), np.nan, 0.02, 1), normal
    elif kind in ("sum", "avg"):
        yield "non-finite", sprinkled(with_nan(shape, 0), np.inf, 0.002, 1), with_nan
    else:
        yield "zeros", sprinkled(normal(shape), 0, 0.7), normal


def check(variant, lowering, kind, case, **more):
    shape, options = CASES[case]
    pooling = Pooling(kind, lowering, **options, **more)
    key = kind, case, *more.items()
    if key not in _EXPECTED:
        _EXPECTED[key] = {name: pooling.expected(*given) for name, *given in inputs(kind, shape)}
    for name, (arguments, expected) in _EXPECTED[key].items():
        if name != "NaN" or keeps_nan(variant, arguments[0]):
            pooling.check(arguments, expected, f"of {name}")
    return pooling


def keeps_nan(variant, x):
    """XLA's own max on a CPU may lose NaN from 4,096 elements up, which a GPU's does not."""
    return x.size < 4096 or not is_cuda_form_on_a_cpu(variant)


@pytest.mark.parametrize("case", CASES)
def test_max(variant, lowering, case):
    check(variant, lowering, "max", case)


@pytest.mark.parametrize("case", ["3 stride 2", "large tiles", "causal rolling", "empty windows"])
def test_min(variant, lowering, case):
    check(variant, lowering, "min", case)


@pytest.mark.parametrize("case", CASES)
def test_average(variant, lowering, case):
    pooling = check(variant, lowering, "avg", case)

    # A difference of running sums would let one huge value swamp the windows after it.
    (ones, *vectors), expected = pooling.expected(np.ones(CASES[case][0], np.float32))
    spiked = ones.copy()
    spiked.flat[0] = 1e30
    unaffected = pooling.reference(spiked).values == expected["values"]
    values = np.asarray(pooling.run(spiked, *vectors)["values"])
    np.testing.assert_allclose(values[unaffected], expected["values"][unaffected], rtol=1e-5)


@pytest.mark.parametrize("case", ["dilated ceil", "3-D"])
def test_average_that_counts_padding(variant, lowering, case):
    check(variant, lowering, "avg", case, count_include_pad=True)


def test_sum(variant, lowering):
    check(variant, lowering, "sum", "empty windows")


def test_l2(variant, lowering):
    check(variant, lowering, "l2", "dilated ceil")


@pytest.mark.parametrize(
    ("p", "case"),
    [(0.5, "gaps"), (1, "gaps"), (1.5, "empty windows"), (3, "long and strided"), (np.inf, "gaps")],
)
def test_lp(variant, lowering, p, case):
    check(variant, lowering, "lp", case, p=p)


def test_nan_marks_only_its_own_window_in_a_large_input(variant, lowering):
    if not keeps_nan(variant, x := normal((1, 64, 64, 4))):
        pytest.skip("this form inherits the CPU back end's handling of NaN")
    x[0, 20, 41, 2] = np.nan
    for window in [(2, 2), (64, 64)]:
        pooling = Pooling("max", lowering, window=window)
        assert_equal(pooling.fn(x), pooling.reference(x).values)
