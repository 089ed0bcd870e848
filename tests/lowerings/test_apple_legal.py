"""Every functional operation stays inside Apple's subset, and ordinary ones arrive natively."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from tests.support.apple_subset import assert_legal_under_transforms, violations
from tests.support.arrays import assert_equal, whole
from tests.support.stablehlo import lowered, named, operations

PLUGINS = ["METAL", "metal", "mps", "mtl", "iree_metal"]


def array(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


WINDOWS = {
    "1-D": ((2, 11, 3), dict(window=(3,), strides=2, padding="SAME")),
    "2-D": ((2, 9, 12, 3), dict(window=(3, 2), strides=(2, 1), padding=1, ceil_mode=True)),
    "dilated": ((2, 3, 9, 12), dict(window=(2, 3), strides=1, dilation=(3, 2), layout="NCHW")),
    "3-D": ((2, 5, 6, 7, 3), dict(window=(2, 3, 2), strides=2, padding="SAME_LOWER")),
    "empty windows": ((2, 2, 4, 5, 3), dict(window=(2, 2), padding=[(3, 0), (2, 4)])),
    "whole axis": ((2, 7, 9, 3), dict(window=(7, 3), strides=1, padding=[0, 1])),
    "large tiles": ((2, 16, 21, 3), dict(window=(8, 7))),
    "long": ((2, 300, 3), dict(window=(70,), strides=1, padding=[(69, 0)])),
}
POOLS = {
    "max": jp.max_pool,
    "min with indices": partial(jp.min_pool, return_indices=True),
    "avg": jp.avg_pool,
}


@pytest.mark.parametrize("case", WINDOWS)
@pytest.mark.parametrize("pool", POOLS)
def test_pooling(pool, case):
    shape, options = WINDOWS[case]
    assert_legal_under_transforms(partial(POOLS[pool], **options), array(*shape))


@pytest.mark.parametrize(
    ("pool", "case"),
    [
        (jp.sum_pool, "3-D"),
        (partial(jp.avg_pool, count_include_pad=True), "2-D"),
        (jp.l2_pool, "2-D"),
        (partial(jp.lp_pool, p=0.7), "3-D"),
        (partial(jp.lp_pool, p=1), "dilated"),
        (partial(jp.lp_pool, p=3), "1-D"),
        (partial(jp.lp_pool, p=np.inf), "1-D"),
    ],
)
def test_sums_and_norms(pool, case):
    shape, options = WINDOWS[case]
    assert_legal_under_transforms(partial(pool, **options), array(*shape))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.float16, jnp.bfloat16])
@pytest.mark.parametrize("case", ["2-D", "large tiles"])
def test_pooling_other_types(dtype, case):
    shape, options = WINDOWS[case]
    assert_legal_under_transforms(
        lambda x: [pool(x, **options) for pool in (*POOLS.values(), jp.sum_pool)],
        array(*shape, dtype=dtype),
    )


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((2, 5, 3), (8,)),
        ((2, 9, 8, 3), (4, 2)),
        ((2, 9, 8, 3), (1, 1)),
        ((2, 5, 4, 7, 3), (2, 2, 3)),
    ],
)
def test_adaptive_pooling(shape, size):
    assert_legal_under_transforms(
        lambda x: (
            jp.adaptive_avg_pool(x, size),
            jp.adaptive_max_pool(x, size, return_indices=True),
        ),
        array(*shape),
    )


@pytest.mark.parametrize("sizes", [(4,), (4, 5), (3, 4, 5)])
def test_unpooling_needs_only_flat_indexing(sizes):
    unpool = partial(jp.max_unpool, output_size=tuple(2 * size for size in sizes))
    args = array(2, *sizes, 3), array(2, *sizes, 3, dtype=np.int32)
    assert_legal_under_transforms(unpool, *args, indexed=True)


CONVOLUTIONS = {
    "1-D": ((12,), (3,), dict(strides=2)),
    "1-D grouped": ((12,), (3,), dict(groups=2, padding=[(4, 0)], dilation=2)),
    "2-D": ((8, 11), (3, 2), dict(strides=(2, 3), padding="SAME")),
    "2-D grouped": ((8, 11), (3, 2), dict(groups=2, strides=2, dilation=(1, 2))),
    "depthwise": ((8, 11), (3, 5), dict(groups=4, padding=(3, 1))),
    "pointwise": ((8, 11), (1, 1), dict(strides=2)),
    "3-D": ((5, 6, 7), (2, 3, 2), dict(padding=1)),
    "3-D grouped": ((5, 6, 7), (2, 3, 2), dict(groups=2, strides=2)),
    "4-D": ((3, 4, 5, 4), (2, 2, 3, 2), {}),
}


def convolution(op, case, dtype=np.float32):
    sizes, window, options = CONVOLUTIONS[case]
    groups = options.get("groups", 1)
    channels = (4 // groups, 8) if op is jp.conv else (4, 8 // groups)
    shapes = (2, *sizes, 4), (*window, *channels), (8,)
    return partial(op, **options), *(array(*shape, dtype=dtype) for shape in shapes)


@pytest.mark.parametrize("case", CONVOLUTIONS)
@pytest.mark.parametrize("op", [jp.conv, jp.conv_transpose])
def test_convolution_with_bias(op, case):
    assert_legal_under_transforms(*convolution(op, case))


@pytest.mark.parametrize("dtype", [np.int8, jnp.bfloat16])
@pytest.mark.parametrize("op", [jp.conv, jp.conv_transpose])
def test_convolution_of_other_types(op, dtype):
    assert_legal_under_transforms(*convolution(op, "2-D grouped", dtype))


WIDE = {  # groups, each group's inputs and outputs, and how many copies `vmap` maps
    "outputs": (1, 2, 2**16 + 3, 1),
    "inputs": (1, 2**16 + 3, 2, 1),
    "many groups": (30_000, 3, 5, 1),
    "wide groups": (2, 1, 2**16 + 1, 1),
    "mapped": (1, 3, 4, 25_000),
}


@pytest.mark.parametrize("case", WIDE)
def test_convolution_is_split_beyond_65536_channels(case):
    groups, inputs, outputs, copies = WIDE[case]
    shapes = (1, 2, groups * inputs), (1, inputs, groups * outputs), (1, 2, groups * outputs)
    x, kernel, g = (whole((copies, *shape), -3, 3, seed) for seed, shape in enumerate(shapes))

    @jax.vmap
    def forms(x, kernel, g):
        y, pull_back = jax.vjp(partial(jp.conv, groups=groups, lowering="apple"), x, kernel)
        return y, *pull_back(g)

    assert violations(forms, x, kernel, g) == []
    results = jax.jit(forms)(x, kernel, g)
    x, kernel, g = (a.reshape(copies, -1, groups, a.shape[-1] // groups) for a in (x, kernel, g))
    expected = (
        np.einsum("cwgi,cigo->cwgo", x, kernel),
        np.einsum("cwgo,cigo->cwgi", g, kernel),
        np.einsum("cwgi,cwgo->cigo", x, g),
    )
    for result, wanted in zip(results, expected):
        assert_equal(result, wanted.reshape(result.shape))


def test_65536_channels_stay_one_convolution():
    args = array(1, 4, 4, 2), array(3, 3, 2, 2**16)
    assert len(named("convolution", jp.conv, *args, platform="METAL")) == 1


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, **how: jp.max_pool(x[..., :1], 2, **how),
        lambda x, **how: jp.avg_pool(x[..., 1:2], (1, 3), 2, dilation=2, **how),
        lambda x, **how: jp.max_pool(x[..., :1], 1, 2, **how),
        lambda x, **how: jax.grad(lambda x: jp.sum_pool(x, 3, 1, 2, **how).sum())(x),
    ],
    ids=["one channel", "one more window", "one tap", "a broadcast gradient"],
)
def test_windows_over_the_views_that_jax_mps_refuses_are_padded(fn):
    x = whole((2, 6, 8, 3), -9, 9)
    windows = named("reduce_window", fn, x, platform="METAL")
    assert all(any(op.integers("padding")) for op in windows)
    assert violations(fn, x) == []
    assert_equal(*(jax.jit(partial(fn, lowering=way))(x) for way in ("apple", "lax")))


def test_other_unpadded_windows_stay_unpadded():
    (op,) = named(
        "reduce_window", partial(jp.avg_pool, window=2), array(2, 6, 8, 3), platform="mps"
    )
    assert not any(op.integers("padding"))


@pytest.mark.parametrize("pool", [jp.max_pool, jp.min_pool, jp.avg_pool, jp.sum_pool])
@pytest.mark.parametrize("batch", [(), (2,), (5, 2)])
def test_ordinary_pooling_is_one_native_reduce_window(pool, batch):
    fn = partial(pool, window=(3, 2), strides=(2, 1), padding=[(1, 2), (0, 1)], dilation=(1, 2))
    ops = operations(fn, array(*batch, 10, 12, 3), platform="METAL")
    (op,) = (op for op in ops if op.name == "reduce_window")
    assert op.shape()[1:] == (10, 12, 3)
    assert op.integers("window_dimensions") == (1, 3, 2, 1)
    assert op.integers("window_strides") == (1, 2, 1, 1)
    assert op.integers("window_dilations") == (1, 1, 2, 1)
    assert op.integers("padding") == (0, 0, 1, 2, 0, 1, 0, 0)
    assert not {"slice", "pad"} & {op.name for op in ops}


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_ordinary_convolution_is_one_native_convolution(groups):
    fn = partial(jp.conv, strides=(2, 1), padding=[(1, 2), (0, 1)], dilation=(1, 2), groups=groups)
    args = array(2, 10, 12, 4), array(3, 2, 4 // groups, 8)
    ops = operations(fn, *args, platform="METAL")
    (op,) = (op for op in ops if op.name == "convolution")
    assert op.integers("window_strides") == (2, 1)
    assert op.integers("rhs_dilation") == (1, 2)
    assert op.integers("padding") == (1, 2, 0, 1)
    assert op.integers("feature_group_count") == (groups,)
    assert not {"slice", "pad"} & {op.name for op in ops}

    gradients = jax.grad(lambda *args: fn(*args).sum(), (0, 1))
    assert len(named("convolution", gradients, *args, platform="METAL")) >= 2


def training_step(lowering):
    def loss(x, kernel):
        y = jp.conv(x, kernel, groups=4, lowering=lowering)
        return jax.vmap(partial(jp.max_pool, window=2, lowering=lowering))(y[None]).ravel().sum()

    return jax.value_and_grad(loss, (0, 1)), array(2, 10, 12, 4), array(3, 2, 1, 4)


@pytest.mark.parametrize("platform", PLUGINS)
def test_auto_is_the_apple_form_for_every_plugin(platform):
    auto = lowered(*training_step("auto"), platform=platform).as_text()
    assert auto == lowered(*training_step("apple"), platform=platform).as_text()
    assert auto != lowered(*training_step("lax"), platform=platform).as_text()


def test_the_apple_form_is_legal_with_a_cpus_search_for_nan():
    for window in (2, (10, 12)):
        pool = partial(jp.max_pool, window=window, return_indices=True, lowering="apple")
        assert violations(pool, array(2, 10, 12, 4), platform="cpu") == []


def test_lax_is_not_rerouted_for_apple():
    assert "reduce_window has rank 5" in violations(*training_step("lax"))
