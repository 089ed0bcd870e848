"""Converted programs compute what the reference does, with Core ML's own operations if it has any.

Converting has a fixed cost, so a model holds several operations.
"""

from collections import Counter
from functools import partial

import jax
import numpy as np
import pytest

import jaxpool as jp
from jaxpool import apple
from tests.apple import builders, test_programs
from tests.conformance import test_convolution
from tests.coreml.interpreter import operations_of, predict
from tests.support import reference, reference_boxes, reference_filters
from tests.support.arrays import assert_close, assert_equal, normal, whole

pytest.importorskip("stablehlo_coreml")

X = normal((2, 9, 12, 4))


def converted(fn, *arrays, **options):
    """The model's results in order, and how often it uses each operation."""
    model = apple.to_coreml(fn, *arrays, **options)
    description = model.get_spec().description
    results = predict(model, {given.name: x for given, x in zip(description.input, arrays)})
    return [results[output.name] for output in description.output], Counter(operations_of(model))


def pooled(kind, x, options):
    adaptive = "output_size" in options
    fn = partial(getattr(jp, f"{'adaptive_' * adaptive}{kind}_pool"), **options)
    return fn, (reference.adaptive_pool if adaptive else reference.pool)(kind, x, **options)


def check_pools(x, cases):
    fns, expected = zip(*(pooled(kind, x, options) for kind, options in cases))
    results, operations = converted(lambda x: [fn(x) for fn in fns], x)
    for case, result, wanted in zip(cases, results, expected, strict=True):
        exact = case[0] in ("max", "min") or x.dtype != np.float32
        (assert_equal if exact else assert_close)(result, wanted.values, str(case))
    return operations


def test_ordinary_pools_are_core_mls_own():
    window = dict(window=(3, 2), strides=(2, 1), padding=[(1, 2), (0, 1)], layout="NCHW")
    cases = [(kind, window) for kind in ("max", "avg", "l2")]
    cases += [("avg", dict(window, count_include_pad=True))]
    cases += [("max", dict(window=(2, 3), ceil_mode=True, layout="NCHW"))]
    cases += [(kind, dict(output_size=(1, 1), layout="NCHW")) for kind in ("max", "avg")]
    assert check_pools(X, cases) == Counter(
        max_pool=2, avg_pool=2, l2_pool=1, reduce_max=1, reduce_mean=1, identity=len(cases)
    )


POOLS = {
    "dilated": ("max avg l2", X, dict(window=(2, 2), strides=1, dilation=(2, 3), padding="SAME")),
    "empty windows": ("min avg", X, dict(window=(2, 3), padding=[(3, 0), (1, 4)])),
    "no batch": ("sum avg", X[0, 0], dict(window=(5,), strides=2, padding=2, ceil_mode=True)),
    "3-D": ("max l2", normal((1, 4, 2, 5, 6)), dict(window=(2, 3, 2), padding=1, layout="NDCHW")),
    "masked": ("max avg", X, dict(window=(2, 3), where=X[:1, ..., :1] > 0)),
    "reflected": ("max", X, dict(window=(2, 3), padding=2, padding_mode="reflect")),
    "norm": ("lp", X[0], dict(window=(2,), p=1)),
    "uneven bins": ("max avg", X, dict(output_size=(4, 5))),
}


@pytest.mark.parametrize("name", POOLS)
def test_other_pools(name):
    kinds, x, options = POOLS[name]
    check_pools(x, [(kind, options) for kind in kinds.split()])


@pytest.mark.parametrize(
    "x", [whole(X.shape, -(2**30), 2**30, dtype=np.int32), X > 1], ids=["int32", "bool"]
)
def test_integers_stay_exact(x):
    check_pools(x, [("max", dict(window=(2, 2), padding=[(2, 0), (0, 1)]))])


def test_indices_of_ties_and_unpooling():
    x = whole(X.shape, -2, 0)
    (small, wanted), (large, tiles) = (
        pooled("max", x, options)
        for options in (dict(window=(2, 2), padding=1), dict(window=(4, 5)))
    )

    def fn(x):
        values, indices = small(x, return_indices=True)
        return indices, large(x, return_indices=True)[1], jp.max_unpool(values, indices, (9, 12))

    results, _ = converted(fn, x)
    assert_equal(results[0], wanted.indices)
    assert_equal(results[1], tiles.indices)
    assert_equal(results[2], wanted.vjp(wanted.values))


def test_unfold_fold_medians_and_blur():
    windows = dict(window=(2, 3), strides=(2, 1), padding=1, dilation=(1, 2))
    patches = reference_filters.unfold(X, **windows)
    placing = {name: value for name, value in windows.items() if name != "window"}

    def fn(x):
        unfolded = jp.unfold(x, **windows)  # of six axes
        filters = jp.median_pool(x, (1, 3)), jp.median_pool(x, (9, 11)), jp.blur_pool(x, (3, 2), 2)
        return unfolded.reshape(2, -1), jp.fold(unfolded, (9, 12), **placing), *filters

    expected = [
        patches.reshape(2, -1),
        reference_filters.fold(patches, X.shape, **windows),
        *(reference_filters.median_pool(X, window).values for window in [(1, 3), (9, 11)]),
        reference_filters.blur_pool(X, (3, 2), (2, 2)).values,
    ]
    for pair in zip(converted(fn, X)[0], expected, strict=True):
        assert_close(*pair)


def test_roi_align():
    boxes = np.array([[[-1, 1, 7, 6.5], [2.2, 1, 11, 8]]] * 2, np.float32)
    (result,), _ = converted(partial(jp.roi_align, output_size=(2, 3), sampling_ratio=3), X, boxes)
    assert_close(result, reference_boxes.roi_align(X, boxes, (2, 3), sampling_ratio=3))


CONVOLUTIONS = {
    "conv": ["dense NCHW", "dilated by 2", "depthwise 1-D causal", "3-D grouped"],
    "conv_transpose": [
        *("transposed 3 stride 2", "transposed grouped dilated"),
        *("transposed depthwise", "transposed 3-D 4"),
    ],
}


@pytest.mark.parametrize("operation", CONVOLUTIONS)
def test_a_convolution_with_its_bias_is_one_of_core_mls(operation):
    cases = [test_convolution.CASES[name] for name in CONVOLUTIONS[operation]]
    inputs, kernels, biases, _ = zip(*(case.arguments() for case in cases))

    def fn(*inputs):
        return [c.function("auto")(*given) for c, *given in zip(cases, inputs, kernels, biases)]

    results, operations = converted(fn, *inputs)
    for case, result, x, kernel, bias in zip(cases, results, inputs, kernels, biases, strict=True):
        assert_close(result, case.reference.forward(x, kernel) + bias, str(case))
    assert operations[operation] == len(cases)
    assert set(operations) <= {operation, "transpose", "identity"}


def test_kernels_that_are_inputs_mapped_or_integers():
    kernel, bias = whole((3, 2, 4, 2), -9, 9), whole((2,), -9, 9)
    x = whole(X.shape, -9, 9, seed=1)

    def fn(x, kernel):
        mapped = jax.vmap(partial(jp.conv, x))(jax.numpy.stack([kernel, 2 * kernel]))
        return (
            jp.conv(x, kernel, bias),
            mapped[1],
            jp.conv(*(a.astype("int8") for a in (x, kernel))),
        )

    sums = reference.Convolution((9, 12), (3, 2)).forward(x, kernel)
    for result, wanted in zip(converted(fn, x, kernel)[0], (sums + bias, 2 * sums, sums)):
        assert_equal(result, wanted)


def test_steps_on_more_than_five_axes():
    def fn(x):
        wide = x.reshape(2, 3, 3, 4, 3, 4).transpose(4, 0, 5, 2, 3, 1)[:, ::-1, 1::2]
        spaced = jax.lax.pad(wide, 7.0, [(0, 0, 0)] * 4 + [(1, -1, 2), (0, 1, 0)])
        joined = jax.numpy.concatenate([spaced, spaced * wide[..., :1, :1]], 1)
        return joined.max((1, 3)), jax.vmap(partial(jp.max_pool, window=(1, 2, 2)))(wide)[0]

    for result, wanted in zip(converted(fn, X)[0], jax.jit(fn)(X), strict=True):
        assert_equal(result, wanted)


LAYERS = {
    "MPSGraph": ["avg gradient", "depthwise"],
    "ML Compute": ["mlc pooling", "mlc transposed"],
    "MPSCNN convolution": [
        *("cnn encode", "cnn sub-pixel", "cnn transposed"),
    ],
    "MPSCNN pooling": ["cnn max", "cnn average"],
    "neurons": ["neurons"],
}


@pytest.mark.parametrize("family", LAYERS)
def test_apples_layers_agree_with_jax(family):
    """`tests/apple` holds JAX's results to the references. A first array is an input here."""
    programs = [test_programs.PROGRAMS[name]() for name in LAYERS[family]]
    inputs = [next(x for x in program if isinstance(x, np.ndarray)) for program in programs]

    def fn(*traced):
        return [
            run(*(x if argument is given else argument for argument in arguments))
            for (run, *arguments), given, x in zip(programs, inputs, traced)
        ]

    expected = jax.tree.leaves(jax.jit(fn)(*inputs))
    for number, pair in enumerate(zip(converted(fn, *inputs)[0], expected, strict=True)):
        assert_close(*pair, f"result {number}")


def test_a_network_stays_channels_first_with_its_biases_and_relus_fused():
    relu = apple.MPSNNNeuronDescriptor("relu", a=0)
    layer = builders.cnn_layer(builders.cnn_descriptor(4, 4, neuron=relu), bias_terms=[1, 2, 3, 4])

    def fn(x):
        return jp.avg_pool(layer(jp.max_pool(layer(x), 2)), 2)

    (result,), operations = converted(fn, X)
    assert_close(result, jax.jit(fn)(X))
    assert operations == Counter(transpose=2, conv=2, relu=2, max_pool=1, avg_pool=1, identity=1)


def test_a_float16_average_does_not_overflow_on_the_way():
    x = np.full((1, 40, 41, 1), 1000, np.float32)
    fn = partial(jp.adaptive_avg_pool, output_size=(2, 3))
    (result,), operations = converted(fn, x, compute_precision=np.float16)
    assert operations["cast"]
    assert_close(result, x[:, :2, :3], tolerance=2e-3)


def test_float16_keeps_positions():
    rows = np.broadcast_to(np.arange(3000, dtype=np.float32)[:, None, None], (1, 3000, 20, 1))
    boxes = np.float32([[[10, 180, 15, 190], [2, 2900.25, 9, 2911]]])
    tied = whole((1, 64, 64, 16), 1, 3)

    def fn(rows, boxes, tied):
        values, indices = jp.max_pool(tied, 2, return_indices=True)
        return (
            [jp.roi_align(rows, boxes, 1, sampling_ratio=ratio) for ratio in (0, 1, 3)],
            jp.max_unpool(values, indices, (64, 64)),
            jp.adaptive_max_pool(tied, (5, 3), return_indices=True),
        )

    results, _ = converted(fn, rows, boxes, tied, compute_precision="float16")
    for result, wanted in zip(results, jax.tree.leaves(fn(rows, boxes, tied)), strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-6)


def test_float16_keeps_integers():
    x, kernel = whole((1, 12, 11, 2), 49_000, 51_000, dtype=np.int32), whole((3, 3, 2, 2), -9, 9)
    kept = np.ones((1, 300, 300, 1), bool)

    def fn(x, kept):
        return (
            [jp.median_pool(x, window, 1) for window in (3, 9)],
            [pool(x, 2, 1, 1) for pool in (jp.max_pool, jp.sum_pool)],
            jp.conv(x, kernel.astype(np.int8), padding="SAME"),
            jp.avg_pool(x, 2),
            jp.avg_pool(kept * np.float32(3), 300, where=kept),
            jp.unfold(x[0], (2, 2), padding=1) // 7,
        )

    results, _ = converted(fn, x, kept, compute_precision="float16")
    for result, wanted in zip(results, jax.tree.leaves(fn(x, kept)), strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-7)
