"""`resize` in every lowering, against the reference."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from tests.conformance.test_median_pool import derivatives
from tests.support import reference_sampling as reference
from tests.support.apple_subset import assert_legal_under_transforms
from tests.support.arrays import assert_close, assert_equal, normal, sprinkled, whole

CASES = {
    "doubled": ((2, 5, 7, 19), dict(size=(10, 14))),
    "repeated": ((2, 3, 5, 4), dict(size=(15, 8), method="nearest", layout="NCHW")),
    "nearest, uneven": ((2, 37, 5, 3), dict(size=(16, 8), method="nearest")),
    "shrunk": ((3, 41, 90, 3), dict(size=(7, 4), method="cubic")),
    "a photograph": ((1, 45, 260, 3), dict(size=(20, 50), method="cubic")),
    "aliased": ((2, 23, 41, 1), dict(size=(5, 9), antialias=False)),
    "zeros within": ((1, 18, 4, 40), dict(size=(6, 12), method="lanczos3")),
    "one wider, one narrower": ((9, 3, 50), dict(size=(13, 19), method="lanczos5", layout="HCW")),
    "area": ((2, 7, 12, 2), dict(size=(3, 17), method="area")),
    "volume": ((1, 3, 4, 5, 2), dict(size=(4, 9, 2))),
    "long": ((2, 4801), dict(size=(9602,), method="cubic", layout="NW")),
    "long, by a ratio": ((5, 4800), dict(size=(4410,), layout="NW")),
    "long and steep": ((4900, 1), dict(size=(70,))),
}


def programs():
    for shape, options in CASES.values():
        yield partial(jp.resize, **options), [normal(shape)]


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(lowering, name):
    shape, options = CASES[name]
    run = jax.jit(partial(derivatives, partial(jp.resize, lowering=lowering, **options)))
    x = sprinkled(sprinkled(normal(shape), np.nan, 0), -np.inf, 0, 1)
    resized, tangent = reference.resize(x, **options), normal(shape, 1)
    cotangent = sprinkled(normal(resized.values.shape, 2), np.nan, 0)
    expected = resized.values, resized.jvp(tangent), resized.vjp(cotangent)
    for result, wanted in zip(run(x, tangent, cotangent), expected):
        assert_close(result, wanted)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, jnp.bfloat16, jnp.float8_e4m3fn])
@pytest.mark.parametrize("size", [(6, 20), (64, 3)])
def test_nearest_copies_any_type(lowering, dtype, size):
    x = whole((1, 3, 5, 2), 0, 2**30 if dtype is np.int32 else 2, dtype=dtype)
    result = jp.resize(x, size, "nearest", lowering=lowering)
    assert result.dtype == dtype
    assert_equal(result, reference.resize(x, size, "nearest").values)


def test_the_area_of_equal_whole_numbers_is_that_number(lowering):
    result = jp.resize(np.full((1, 41, 33, 1), 255, np.uint8), (6, 7), "area", lowering=lowering)
    assert result.dtype == np.float32
    assert_equal(result, np.full((1, 6, 7, 1), 255))


@pytest.mark.parametrize("name", ["doubled", "repeated", "shrunk", "volume", "long, by a ratio"])
def test_it_stays_inside_apples_subset(name):
    shape, options = CASES[name]
    assert_legal_under_transforms(
        partial(jp.resize, **options), normal(shape), indexed="long" in name
    )


@pytest.mark.parametrize(
    "options", [dict(scale=2), dict(scale=160 / 441), dict(scale=3, method="nearest")]
)
def test_a_long_signal_needs_no_long_table(lowering, options):
    x = jax.ShapeDtypeStruct((441 * 20_000,), np.float32)
    fn = jax.grad(lambda x: (jp.resize(x, layout="W", lowering=lowering, **options) ** 2).sum())
    assert len(jax.jit(fn).lower(x).as_text()) < 2**20
