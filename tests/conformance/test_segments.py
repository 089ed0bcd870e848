"""Convolution within segments, against the reference on each segment alone."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.conformance.comparisons import ConvolutionCase, assert_convolution_close
from tests.support.apple_subset import assert_legal_under_transforms
from tests.support.arrays import assert_close, normal, whole

CASES = {
    "depthwise": ConvolutionCase((2, 60, 20), (4,), 20, dict(groups=20, padding="CAUSAL")),
    "dense": ConvolutionCase((3, 41, 20), (3,), 24, dict(padding="SAME", dilation=3)),
    "one channel": ConvolutionCase((2, 300, 1), (40,), 1, dict(padding=[(30, 9)])),
    "channels first": ConvolutionCase(
        (2, 30, 4), (2,), 6, dict(groups=2, padding="SAME"), False, ("NCL", "OIL")
    ),
}


def ids_for(case, recurring=False):
    ids = np.cumsum(whole(case.shape[:2], 0, 6) == 0, 1, dtype=np.int32)
    return ids % 2 if recurring else ids


def trained(case, lowering, ids, *args):
    y, pull_back = jax.vjp(case.function(lowering, segment_ids=ids), *args[:3])
    return y, *pull_back(args[3])


def programs():
    for case in CASES.values():
        yield partial(trained, case, "auto"), [ids_for(case), *case.arguments()]


def expected(case, ids, x, kernel, bias, cotangent):
    totals = [0, 0, 0, 0]
    for own in (ids[..., None] == number for number in np.unique(ids)):
        y, dx, *others = case.expected(
            np.where(own, x, 0), kernel, bias, np.where(own, cotangent, 0)
        )
        parts = np.where(own, y, 0), np.where(own, dx, 0), *others
        totals = [total + part for total, part in zip(totals, parts)]
    return totals


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(lowering, name):
    case = CASES[name]
    run, args = jax.jit(partial(trained, case, lowering)), case.arguments()
    for ids in (ids_for(case), ids_for(case, recurring=True), ids_for(case) * 0):
        assert_convolution_close(run(ids, *args), expected(case, ids, *args))
    args[0][0, 11] = args[3][1, 12] = np.nan
    assert_convolution_close(
        [*run(ids_for(case), *args)[:2], 0, 0], [*expected(case, ids_for(case), *args)[:2], 0, 0]
    )


@pytest.mark.parametrize("axes", [(0, None, None), (None, 0, None), (None, None, 0), (0, 0, 0)])
def test_vmap(lowering, axes):
    case = CASES["channels first"]
    x, kernel, bias, cotangent = case.arguments()
    pairs = [(a, a[::-1] if axis == 0 else a) for a, axis in zip((ids_for(case), x, kernel), axes)]
    args = [np.stack(pair) if axis == 0 else pair[0] for pair, axis in zip(pairs, axes)]
    results = jax.jit(jax.vmap(lambda *a: trained(case, lowering, *a, bias, cotangent), axes))(
        *args
    )
    for n, one in enumerate(zip(*pairs)):
        assert_convolution_close([r[n] for r in results], expected(case, *one, bias, cotangent))


def test_a_plain_kernel():
    y = jp.conv([1, 2, 3, 4], [1, 10], padding="CAUSAL", segment_ids=[7, 7, 8, 8], layout="W")
    assert_close(y, [10, 21, 30, 43])


def test_it_stays_inside_apples_subset():
    def fn(x, kernel, ids):
        return jp.conv(x, kernel, padding="CAUSAL", groups=2, segment_ids=ids)

    assert_legal_under_transforms(
        fn, normal((2, 9, 2)), normal((3, 1, 2)), np.ones((2, 9), np.int32)
    )
