"""`None` in an adaptive size, and global pooling of sizes that an export leaves open."""

import jax
import numpy as np
import pytest
from jax import export

import jaxpool as jp
from tests.support import reference
from tests.support.arrays import assert_close, assert_equal, sprinkled, whole


def results(x, output_size):
    def gradient(pool):
        return jax.grad(lambda x: pool(x, output_size).sum())(x)

    maxima = jp.adaptive_max_pool(x, output_size, return_indices=True)
    means = jp.adaptive_avg_pool(x, output_size)
    return *maxima, gradient(jp.adaptive_max_pool), means, gradient(jp.adaptive_avg_pool)


def check(fn, x, output_size):
    counts = [n if count is None else count for n, count in zip(x.shape[1:], output_size)]
    top, mean = (reference.adaptive_pool(kind, x, counts) for kind in ("max", "avg"))
    ones = np.ones(top.values.shape)
    expected = (top.values, top.indices, top.vjp(ones), mean.values, mean.vjp(ones))
    for compare, result, wanted in zip([assert_equal] * 3 + [assert_close] * 2, fn(x), expected):
        compare(result, wanted)


def test_none_keeps_an_axis():
    check(jax.jit(lambda x: results(x, [None, 3])), whole((2, 4, 7, 3), 0, 2), (None, 3))


@pytest.mark.parametrize(
    ("shape", "output_size"),
    [("b, h, w, 3", (1, 1)), ("b, h, w, 3", (1, None)), ("b, 5, w, 3", (2, 1))],
)
def test_symbolic_sizes(shape, output_size):
    symbolic = jax.ShapeDtypeStruct(export.symbolic_shape(shape), np.float32)
    exported = export.export(jax.jit(lambda x: results(x, output_size)))(symbolic)
    check(exported.call, whole((2, 5, 4, 3), 0, 2), output_size)
    check(exported.call, sprinkled(whole((1, 5, 900, 3), 0, 2), np.nan, 1e-4), output_size)


@pytest.mark.parametrize("pool", [jp.adaptive_avg_pool, jp.adaptive_max_pool])
def test_too_many_uneven_bins_are_refused_and_even_ones_need_no_table(pool):
    with pytest.raises(ValueError, match="into 1000000000 uneven bins; the limit"):
        pool(np.ones(10), 10**9, layout="W")
    x = jax.ShapeDtypeStruct((2 * 10**9,), np.float32)
    assert len(str(jax.jit(lambda x: pool(x, 10**9, layout="W")).lower(x).as_text())) < 10**4
