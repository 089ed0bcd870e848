"""`median_pool`. Each case runs under the lowerings that give it different programs."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from jaxpool._backends.xla.median import network
from jaxpool._plan.staging import SPELLED_TAPS
from tests.conformance.test_program_size import MOST_LINES, WINDOWS, training_lines
from tests.support import reference_filters as reference
from tests.support.apple_subset import assert_legal_under_transforms
from tests.support.arrays import assert_equal, normal, sprinkled, whole

CASES = {
    "odd": ((2, 7, 6, 3), dict(window=(3, 3), strides=1)),
    "even": ((2, 3, 7, 8), dict(window=(2, 3), ceil_mode=True, layout="NCHW")),
    "empty windows": ((2, 5, 2), dict(window=(3,), strides=1, dilation=2, padding=6)),
    "masked": (
        (2, 7, 3),
        dict(window=(4,), strides=1, padding="REFLECT", where=normal((7, 3)) > 0),
    ),
    "large tiles": ((2, 17, 20, 1), dict(window=(8, 9), padding="SAME")),
    "rolling": ((4, 320), dict(window=(51,), strides=1, layout="NL")),
    "large, masked": (
        (40, 30, 4),
        dict(window=(8, 7), strides=(2, 1), dilation=(1, 2), where=normal((40, 1, 4)) > 0.8),
    ),
}
HUGE_SHAPE, HUGE = (330, 421, 2), dict(window=(311, 201), strides=(1, 3), dilation=(1, 2))
UNDER_LAX = ["odd", "masked", "large tiles"]


def derivatives(fn, x, tangent, cotangent):
    values, push_forward = jax.linearize(fn, x)
    return values, push_forward(tangent), *jax.linear_transpose(push_forward, x)(cotangent)


def programs():
    for shape, options in CASES.values():
        loss = jax.grad(lambda x, options=options: jp.median_pool(x, **options).sum())
        yield loss, (np.zeros(shape, np.float32),)
    yield jax.grad(lambda x: jp.median_pool(x, **HUGE).sum()), (np.zeros(HUGE_SHAPE, np.float32),)


@pytest.mark.parametrize(
    ("name", "lowering"),
    [*itertools.product(CASES, ["auto"]), *itertools.product(UNDER_LAX, ["lax"])],
)
def test_values_and_derivatives(name, lowering):
    shape, options = CASES[name]
    run = jax.jit(partial(derivatives, partial(jp.median_pool, lowering=lowering, **options)))
    tied = whole(shape, -2, 2) * np.sign(normal(shape))  # with both zeros
    infinite = sprinkled(sprinkled(tied, np.inf, 0.6), -np.inf, 0.4, seed=1)
    with_nan = sprinkled(sprinkled(tied, np.nan, 0.003), -np.float32(np.nan), 0.003, seed=1)
    for x in (whole(shape, -(10**6), 10**6), tied, infinite, with_nan):
        pooled = reference.median_pool(x, **options)
        tangent, cotangent = whole(shape, 1, 99), whole(pooled.values.shape, 1, 99)
        expected = pooled.values, pooled.jvp(tangent), pooled.vjp(cotangent)
        for result, wanted in zip(run(x, tangent, cotangent), expected, strict=True):
            assert_equal(result, wanted)


@pytest.mark.parametrize("lowering", ["auto", "lax"])
def test_a_few_huge_windows_are_never_copied(lowering):
    x = np.random.default_rng(0).permutation(np.prod(HUGE_SHAPE)).reshape(HUGE_SHAPE).astype("f")
    median = partial(jp.median_pool, lowering=lowering, **HUGE)
    run = jax.jit(lambda x: jax.jvp(median, (x,), (-x,))).lower(x).compile()
    assert run.memory_analysis().temp_size_in_bytes < 8 * x.nbytes
    windows = np.lib.stride_tricks.sliding_window_view(x, (311, 401), (0, 1))[:, ::3, :, :, ::2]
    expected = np.median(windows, (-2, -1))
    assert_equal(run(x), [expected, -expected])


def test_every_network_finds_the_middle():
    """A network that is right for all inputs of zeros and ones is right for all inputs."""
    for count in range(1, SPELLED_TAPS + 1):
        random = np.random.default_rng(count)
        if count <= 16:
            wires = np.array(list(np.ndindex((2,) * count))).T
        else:
            wires = random.permuted(np.tile(np.arange(count)[:, None], 2000), axis=0)
        ranks = (max(count // 2 - 1, 0), count // 2)
        expected = np.sort(wires, 0)[ranks,]
        for low, high, _ in network._selection(count, ranks):
            wires[low], wires[high] = np.sort(wires[[low, high]], 0)
        assert_equal(wires[ranks,], expected)


@pytest.mark.parametrize(("mode", "theirs"), [("reflect", "mirror"), ("edge", "nearest")])
def test_against_scipy_on_an_image_large_enough_to_vectorise(mode, theirs):
    x = normal((70, 90))
    expected = pytest.importorskip("scipy.ndimage").median_filter(x, (3, 5), mode=theirs)
    median = partial(jp.median_pool, window=(3, 5), strides=1, padding="SAME", padding_mode=mode)
    assert_equal(median(x, layout="HW"), expected)
    x[20, 30] = np.nan
    assert np.isnan(median(x, layout="HW")).sum() == 15


@pytest.mark.parametrize(
    ("values", "dtype", "median", "result"),
    [
        ([255, 254], np.uint8, 254.5, np.float32),
        ([True, False], bool, 0.5, np.float32),
        ([60000, 64000], np.float16, 62000, np.float16),
        ([2.0**127, 1.5 * 2.0**127], np.float32, 1.25 * 2.0**127, np.float32),
        ([-(2.0**127), -1.5 * 2.0**127], np.float32, -1.25 * 2.0**127, np.float32),
        ([2.0**-126, 2.0**-126], np.float32, 2.0**-126, np.float32),
        ([2.0**-126, 1.5 * 2.0**-126], np.float32, 1.25 * 2.0**-126, np.float32),
    ],
)
def test_types_and_extremes(values, dtype, median, result):
    pooled = jp.median_pool(np.array(values, dtype), 2, layout="W")
    assert (pooled.dtype, pooled.item()) == (result, result(median))


@pytest.mark.parametrize("window", [3, 51])
def test_vmap_over_only_the_mask(window):
    x, masks = whole((60, 2), -9, 9), normal((60, 3, 1)) > 0

    def gradient(where):
        return jax.grad(lambda x: jp.median_pool(x, (window,), 2, where=where).sum())(x)

    for n, result in enumerate(jax.jit(jax.vmap(gradient, 1))(masks)):
        pooled = reference.median_pool(x, (window,), 2, masks[:, n])
        assert_equal(result, pooled.vjp(np.ones(pooled.values.shape)))


def test_a_hessian_under_checkpoint():
    loss = jax.checkpoint(lambda x: jnp.square(jp.median_pool(x, 4, layout="W")).sum())
    slopes = np.array([0, 0.5, 0, 0.5])
    hessian = jax.jit(jax.hessian(loss))(np.array([9, 2, 1, 4], np.float32))
    assert_equal(hessian, 2 * np.outer(slopes, slopes))


@pytest.mark.parametrize("window", [2, 8])
def test_an_empty_batch(window):
    x = np.ones((0, 9, 9, 2), np.float32)
    assert jax.jit(jax.grad(lambda x: jp.median_pool(x, window, 1).sum()))(x).shape == x.shape


@pytest.mark.parametrize("name", ["rolling", "square", "tiles"])
def test_the_program_stays_small(name):
    shape, options = WINDOWS[name]
    assert training_lines(partial(jp.median_pool, **options), shape) < MOST_LINES


def test_small_windows_stay_inside_apples_subset():
    x, mask = np.ones((2, 5, 4, 3), np.float32), np.ones((2, 5, 4, 1), bool)
    assert_legal_under_transforms(lambda x, m: jp.median_pool(x, (2, 1), 1, 1, where=m), x, mask)


def test_complex_numbers_are_refused():
    with pytest.raises(TypeError, match="x has type complex64"):
        jp.median_pool(np.ones(3, np.complex64), 3, layout="W")
