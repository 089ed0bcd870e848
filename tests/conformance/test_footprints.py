"""Pools with a footprint, variances, and a traced `p`, against NumPy on each window."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.conformance.test_median_pool import derivatives
from tests.conformance.test_transforms import along
from tests.support.apple_subset import assert_legal_under_transforms
from tests.support.arrays import assert_close, assert_equal, normal, sprinkled, whole
from tests.support.reference_filters import sources

DISC = np.add.outer(np.arange(-2, 3) ** 2, np.arange(-2, 3) ** 2) <= 5
CASES = {
    "disc": ((2, 7, 8, 2), dict(window=(5, 5), strides=1, padding="SAME", footprint=DISC)),
    "scattered": (
        (2, 9, 11),
        dict(
            window=(3, 4),
            strides=(2, 1),
            dilation=(1, 2),
            layout="NHW",
            footprint=normal((3, 4)) > 0,
        ),
    ),
    "empty windows": (
        (1, 6, 2),
        dict(window=(4,), strides=1, padding=3, footprint=[1, 0, 0, 1], where=normal((6, 1)) > 0),
    ),
    "copies": (
        (4, 5, 6, 1),
        dict(
            window=(2, 3, 2),
            strides=2,
            padding=1,
            padding_mode="symmetric",
            ceil_mode=True,
            footprint=normal((2, 3, 2)) < 0.5,
        ),
    ),
}
WHOLE_WINDOWS = {
    "square": ((2, 7, 8, 2), dict(window=(3, 4), strides=(1, 2))),
    "long": ((2, 60, 1), dict(window=(23,), strides=2, padding="SAME")),
    "masked": (
        (2, 7, 8, 2),
        dict(window=(3, 2), strides=1, padding=2, where=normal((7, 8, 1)) > 0),
    ),
}
REDUCTIONS = {
    "max": np.max,
    "min": np.min,
    "sum": np.sum,
    "avg": np.mean,
    "median": np.median,
    "var": np.var,
    "l2": np.linalg.norm,
    "lp": partial(np.linalg.norm, ord=3),
}


def windows(shape, footprint=True, where=True, **options):
    """The flat indices of each window's real elements."""
    numbers = np.where(footprint, sources(shape, **options), -1)
    kept = np.append(np.broadcast_to(where, shape), False)
    result = np.empty(numbers.shape[: len(shape)], object)
    for at in np.ndindex(result.shape):
        result[at] = numbers[at][kept[numbers[at]]]
    return result


@np.errstate(invalid="ignore")
def expected(reduce, x, options):
    flat = np.float64(x).ravel()
    return np.vectorize(lambda real: reduce(flat[real]) if len(real) else 0, [float])(
        windows(x.shape, **options)
    )


def pool_of(kind, lowering, options):
    pool = partial(getattr(jp, f"{kind}_pool"), lowering=lowering, **options)
    return partial(pool, p=3) if kind == "lp" else pool


def programs():
    shape, options = CASES["disc"]
    yield pool_of("var", "auto", options), [normal(shape)]


@pytest.mark.parametrize(
    ("kind", "name"),
    [*((k, n) for k in REDUCTIONS for n in CASES), *(("var", n) for n in WHOLE_WINDOWS)],
)
def test_values_and_derivatives(lowering, kind, name):
    shape, options = (CASES | WHOLE_WINDOWS)[name]
    oracle = partial(expected, REDUCTIONS[kind], options=options)
    x, tangent = normal(shape), normal(shape, 1)
    cotangent = normal(oracle(x).shape, 2)
    run = jax.jit(partial(derivatives, pool_of(kind, lowering, options)))
    values, pushed, pulled = run(x, tangent, cotangent)
    (change,) = along(lambda x: [oracle(x)], [x], [tangent])
    assert_close(values, oracle(x))
    assert_close(pushed, change)
    assert np.vdot(pulled, tangent) == pytest.approx((change * cotangent).sum(), 1e-4, 1e-4)
    x = sprinkled(x, np.nan, 0.02)
    assert_close(run(x, tangent, cotangent)[0], oracle(x))


@pytest.mark.parametrize("name", ["disc", "scattered", "empty windows"])
@pytest.mark.parametrize("lowest", [-np.inf, np.iinfo(np.int32).min])
def test_the_first_of_tied_elements_wins(lowering, name, lowest):
    shape, options = CASES[name]
    x = sprinkled(
        whole(shape, 0, 1, dtype=np.float32 if lowest == -np.inf else np.int32), lowest, 0.7
    )
    found = np.vectorize(lambda real: real[x.ravel()[real].argmax()] if len(real) else -1)(
        windows(shape, **options)
    )
    channels = 1 if "layout" in options else shape[-1]
    values, indices = jp.max_pool(x, return_indices=True, lowering=lowering, **options)
    assert_equal(values, np.where(found < 0, 0, x.ravel()[found]))
    assert_equal(indices, np.where(found < 0, -1, found % x[0].size // channels))


def test_a_large_footprint_for_a_median(lowering):
    options = dict(window=(11, 9), strides=1, padding="SAME", footprint=normal((11, 9)) > -0.5)
    x = whole((1, 34, 33, 1), 0, 99)
    assert_equal(jp.median_pool(x, lowering=lowering, **options), expected(np.median, x, options))


def test_left_out_taps_count_as_padding_does():
    options = dict(window=3, strides=1, padding=1, footprint=[1, 0, 1], layout="W")
    assert_equal(jp.avg_pool([3, 6, 9], **options), [6, 6, 6])
    assert_equal(jp.avg_pool([3, 6, 9], count_include_pad=True, **options), [2, 4, 2])


@pytest.mark.parametrize("name", ["disc", *WHOLE_WINDOWS])
def test_a_variance_under_a_large_offset(lowering, name):
    shape, options = (CASES | WHOLE_WINDOWS)[name]
    pool = jax.jit(partial(jp.var_pool, ddof=1, lowering=lowering, **options))
    x = sprinkled(normal(shape) + 1e6, 3e9, 0)
    wanted = expected(lambda real: np.var(real, ddof=1) if len(real) > 1 else 0, x, options)
    np.testing.assert_allclose(pool(x), wanted, rtol=1e-5)
    assert not pool(np.full(shape, 1234.567, np.float32)).any()


def test_the_second_derivative_of_equal_elements():
    hessian = jax.hessian(lambda x: jp.var_pool(x, 2, layout="W")[0])(np.ones(2, np.float32))
    assert_equal(hessian, [[0.5, -0.5], [-0.5, 0.5]])


@pytest.mark.parametrize("name", ["disc", "long", "masked"])
def test_a_traced_p(lowering, name):
    shape, options = (CASES | WHOLE_WINDOWS)[name]
    x = sprinkled(normal(shape), 0, 0.2)
    run = jax.jit(
        lambda p: jax.jvp(lambda p: jp.lp_pool(x, p=p, lowering=lowering, **options), (p,), (1.0,))
    )

    def oracle(p):
        return expected(partial(np.linalg.norm, ord=p), x, options)

    for p in (0.5, 1.0, 3.0, 40.0):
        values, slope = run(p)
        assert_close(values, oracle(p))
        assert_close(slope, along(lambda p: [oracle(p)], [p], [1.0])[0], tolerance=1e-4)
    assert_close(run(np.inf)[0], oracle(np.inf))
    assert np.isnan(run(-1.0)[0]).all()


@pytest.mark.parametrize("kind", ["max", "avg", "var", "lp"])
def test_they_stay_inside_apples_subset(kind):
    options = dict(window=(2, 2), strides=1, padding=1, footprint=[[1, 1], [0, 1]])
    assert_legal_under_transforms(pool_of(kind, "auto", options), normal((2, 4, 5, 2)))


def test_a_traced_p_stays_inside_apples_subset():
    assert_legal_under_transforms(
        lambda x, p: jp.lp_pool(x, 2, p=p), normal((2, 4, 5, 2)), np.float32(3)
    )
