"""MPSGraph's convolutions and their gradient operations under JAX's transformations and ours."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

import jaxpool as jp
from jaxpool import apple
from tests.apple import loops
from tests.apple.builders import graph_geometry
from tests.apple.convolutions import (
    DEPTHWISE,
    DEPTHWISE_VOLUME,
    ONE_OF_EACH,
    PLAIN,
    TRANSPOSED,
    VOLUME,
)
from tests.support.apple_subset import assert_legal_under_transforms, violations
from tests.support.arrays import assert_close, assert_equal, normal, whole
from tests.support.stablehlo import named

small = functools.partial(whole, low=-3, high=3)
"""Sums of their products are exact, in any order."""


def assert_all_equal(actual, expected):
    jax.tree.map(assert_equal, actual, expected)


@pytest.mark.parametrize("case", [TRANSPOSED, DEPTHWISE, VOLUME, DEPTHWISE_VOLUME], ids=str)
def test_to_lax_gives_the_convolution_and_its_two_adjoints(case):
    x, w, g = case.tensors(small)
    stock = jax.jit(jp.to_lax(case.all_three)).trace(x, w, g)
    assert "jaxpool_" not in str(stock.jaxpr)
    y, dx, dw = stock.lower().compile()(x, w, g)
    assert_equal(y, case.forward(x, w, g.shape))
    assert np.vdot(y, g) == np.vdot(dx, x) == np.vdot(dw, w) != 0


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=str)
def test_explain_names_all_three(case):
    tensors = case.tensors()
    rows = jp.explain(case.all_three, *tensors).operations
    roles = "", " input gradient", " kernel gradient"
    assert [row.name for row in rows] == [case.name + role for role in roles]
    assert [row.output_shape for row in rows[:2]] == [tensors[2].shape, tensors[0].shape]


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=str)
def test_all_three_stay_inside_apples_subset(case):
    assert violations(case.all_three, *case.tensors()) == []


@pytest.mark.parametrize("case", [TRANSPOSED, VOLUME, DEPTHWISE_VOLUME], ids=str)
def test_they_stay_inside_it_under_transformations(case):
    """The derivatives of one of the three are the other two."""
    x, w, g = case.tensors()
    assert_legal_under_transforms(lambda g, x: case.call("_weights_gradient", g, x, w.shape), g, x)


@pytest.mark.parametrize("case", [TRANSPOSED, DEPTHWISE_VOLUME], ids=str)
def test_derivatives_of_the_gradient_operations(case):
    x, w, g = case.tensors(small)

    def data_gradient(g, w):
        return case.call("_data_gradient", g, w, x.shape)

    def weights_gradient(g, x):
        return case.call("_weights_gradient", g, x, w.shape)

    def product(x, w):
        return (case.forward(x, w, g.shape) * g).sum()

    @jax.jit
    def run(x, w, g):
        y, dx, dw = case.all_three(x, w, g)
        return {
            "vjp of data": (jax.vjp(jax.checkpoint(data_gradient), g, w)[1](x), (y, dw)),
            "vjp of weights": (jax.vjp(weights_gradient, g, x)[1](w), (y, dx)),
            "jvp": (jax.jvp(weights_gradient, (g, x), (g, x))[1], 2 * dw),
            "transpose": (jax.linear_transpose(lambda g: weights_gradient(g, x), g)(w), (y,)),
            "hessian": (jax.jvp(jax.grad(product, (0, 1)), (x, w), (x, w))[1], (dx, dw)),
        }

    for actual, expected in run(x, w, g).values():
        assert_all_equal(actual, expected)


@pytest.mark.parametrize(
    ("case", "axes"), [(DEPTHWISE_VOLUME, (2, None, None)), (TRANSPOSED, (None, 4, 0))], ids=str
)
def test_vmap_equals_scan(case, axes):
    pairs = [small((2, *tensor.shape), seed=9) for tensor in case.tensors()]
    given = [p[0] if axis is None else np.moveaxis(p, 0, axis) for p, axis in zip(pairs, axes)]
    stacked = [p[[0, 0]] if axis is None else p for p, axis in zip(pairs, axes)]
    scanned = jax.lax.map(lambda tensors: case.all_three(*tensors), stacked)
    assert_all_equal(jax.jit(jax.vmap(case.all_three, axes))(*given), scanned)


def test_without_jit_and_with_shapes_as_people_type_them():
    x, w, g = DEPTHWISE.tensors(small)
    expected = jax.jit(DEPTHWISE.all_three)(x, w, g)[2]
    with jax.disable_jit():
        for shape in (list(w.shape), np.array(w.shape), jnp.array(w.shape)):
            assert_equal(DEPTHWISE.call("_weights_gradient", g.tolist(), x, shape), expected)


def test_an_empty_batch_gives_a_weights_gradient_of_zeros():
    x, w, g = VOLUME.tensors()
    y, dx, dw = jax.jit(VOLUME.all_three)(x[:0], w, g[:0])
    assert (y.shape, dx.shape) == (g[:0].shape, x[:0].shape)
    assert_equal(dw, np.zeros(w.shape))


@pytest.mark.parametrize(
    ("given", "forward", "gradients"),
    [
        ((np.int8, np.int8, np.int8), np.int32, np.float32),
        ((np.uint8, np.float16, np.float16), np.float16, np.float16),
        ((jnp.bfloat16, np.float32, jnp.bfloat16), np.float32, (np.float32, jnp.bfloat16)),
    ],
)
def test_result_types(given, forward, gradients):
    tensors = [tensor.astype(dtype) for tensor, dtype in zip(TRANSPOSED.tensors(), given)]
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        results = jax.eval_shape(TRANSPOSED.all_three, *tensors)
    assert [y.dtype for y in results] == [forward, *np.broadcast_to(gradients, 2)]


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float8_e5m2])
def test_a_weights_gradient_adds_up_in_float32(dtype):
    d = apple.MPSGraphConvolution2DOpDescriptor(data_layout="NHWC", weights_layout="HWIO")
    ones = np.ones((4, 16, 32, 1), dtype)
    total = apple.convolution_2d_weights_gradient(ones, ones, (1, 1, 1, 1), d)
    assert (total.item(), total.dtype) == (2048, dtype)


@pytest.mark.parametrize("precision", ["highest", "bfloat16"])
def test_the_precision_is_the_one_set_while_tracing(precision):
    def run(*tensors):
        with jax.default_matmul_precision(precision):
            return PLAIN._replace(lowering="lax").all_three(*tensors)

    found = [op.text("precision_config") for op in named("convolution", run, *PLAIN.tensors())]
    assert ["HIGHEST" in text for text in found] == [precision == "highest"] * 3


@pytest.mark.parametrize("style", ["explicit", "tf_valid", "tf_same", "onnx_same_lower"])
def test_a_transposed_convolution_takes_exactly_the_sizes_that_give_its_source(style):
    d = apple.MPSGraphConvolution2DOpDescriptor(
        **graph_geometry((1, 3), (1, 2), (0, 0, 1, 2)),
        padding_style=style,
        data_layout="NCHW",
        weights_layout="OIHW",
    )
    source, weights = normal((1, 2, 1, 3)), normal((2, 5, 1, 2))

    def transposed(width):
        return apple.convolution_transpose_2d(source, weights, (1, 5, 1, width), d)

    fit = [n for n in range(20) if loops.graph_geometry(n, 2, 3, 2, style, (1, 2))[1] == 3]
    for width in fit:
        assert jax.eval_shape(functools.partial(transposed, width)).shape == (1, 5, 1, width)
    for width in (0, fit[0] - 1, fit[-1] + 1):
        with pytest.raises(ValueError, match=f"must have size {fit[0]} to {fit[-1]} along axis W"):
            transposed(width)


def test_exports_with_symbolic_sizes():
    case = TRANSPOSED._replace(style="tf_same")
    x, w, _ = case.tensors()

    def upsample(x):
        n, _, height, width = x.shape
        y = case.forward(x, w, (n, 4, 2 * height, width))
        return case.all_three(x, w, y)

    shape = jax.ShapeDtypeStruct(export.symbolic_shape("n, 6, h, w"), np.float32)
    exported = export.export(jax.jit(upsample))(shape)
    jax.tree.map(assert_close, exported.call(x), jax.jit(upsample)(x))
