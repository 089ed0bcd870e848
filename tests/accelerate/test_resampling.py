"""`jax.image.resize`, patches, and convolutions with both strides and `lhs_dilation`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxpool as jp
from tests.support.arrays import assert_close, normal


def trained(fn):
    def run(*args):
        y, pull_back = jax.vjp(fn, *args)
        return y, *pull_back(y)

    return run


def assert_replaced(fn, args, names, gone):
    """In either order of differentiating and accelerating."""
    expected = jax.jit(trained(fn))(*args)
    for run in (jp.accelerate(trained(fn)), trained(jp.accelerate(fn))):
        for result, wanted in zip(run(*args), expected, strict=True):
            assert_close(result, wanted)
    report = jp.explain(trained(fn), *args)
    assert {operation.name for operation in report} == set(names)
    assert not report.skipped
    assert gone not in jp.accelerate(trained(fn)).lower(*args).as_text()


@pytest.mark.parametrize("method", jax.image.ResizeMethod)
@pytest.mark.parametrize("antialias", [True, False])
def test_resize(method, antialias):
    fn = partial(jax.image.resize, shape=(2, 8, 5, 3), method=method, antialias=antialias)
    assert_replaced(fn, [normal((2, 4, 13, 3))], ["resize", "resize gradient"], "dot_general")
    assert len(jp.explain(fn, normal((2, 4, 13, 3)))) == 1


@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.parametrize("around", [jax.jit, jax.checkpoint, lambda f: jax.vmap(f, 1, 1)])
def test_resize_within_other_transformations(method, around):
    def fn(x):
        return jnp.sin(jax.image.resize(x, (2 * len(x), *x.shape[1:-1], 6), method))

    assert_replaced(
        around(fn), [normal((5, 3, 4, 3))], ["resize", "resize gradient"], "dot_general"
    )


def test_a_resizing_whose_matrix_would_not_fit():
    x = jnp.zeros(480_000).at[7].set(np.nan)
    y = jp.accelerate(lambda x: jax.image.resize(x, (960_000,), "linear"))(x)
    assert np.flatnonzero(np.isnan(y)).tolist() == [13, 14, 15, 16]


def test_another_function_of_the_same_name_is_left():
    @jax.jit
    def _resize(x):
        return x @ jnp.tri(4, 8)

    assert not jp.explain(_resize, normal((3, 4)))


@pytest.mark.parametrize("numbers", [None, ("NHWC", "HWIO", "NHWC"), ("CNWH", "OIHW", "NHCW")])
@pytest.mark.parametrize("strides", [(1, 1), (2, 1)])
def test_patches(numbers, strides):
    fn = partial(
        lax.conv_general_dilated_patches,
        filter_shape=(2, 3),
        window_strides=strides,
        padding="SAME",
        rhs_dilation=(1, 2),
        dimension_numbers=numbers,
    )
    assert_replaced(fn, [normal((3, 4, 5, 6))], ["unfold", "fold"], "convolution")


RESAMPLINGS = {
    "audio": (
        (2, 1, 700),
        (1, 1, 301),
        dict(window_strides=(44,), lhs_dilation=(15,), padding=[(150, 150)]),
    ),
    "a filter each": (
        (2, 3, 90),
        (3, 1, 9),
        dict(
            window_strides=(10,),
            lhs_dilation=(22,),
            padding=[(-3, 20)],
            rhs_dilation=(2,),
            feature_group_count=3,
        ),
    ),
    "channels": (
        (2, 4, 20),
        (6, 2, 5),
        dict(window_strides=(2,), lhs_dilation=(3,), padding=[(4, 1)], feature_group_count=2),
    ),
    "image": (
        (2, 3, 7, 6),
        (4, 3, 2, 5),
        dict(
            window_strides=(2, 4),
            lhs_dilation=(3, 2),
            padding=[(1, 2), (0, 3)],
            rhs_dilation=(1, 3),
        ),
    ),
}


@pytest.mark.parametrize("name", RESAMPLINGS)
def test_resampling(name):
    x, kernel, options = RESAMPLINGS[name]
    fn, args = partial(lax.conv_general_dilated, **options), (normal(x), normal(kernel, 1))
    expected = jax.jit(trained(fn))(*args)
    for run in (jp.accelerate(trained(fn)), trained(jp.accelerate(fn))):
        for result, wanted in zip(run(*args), expected, strict=True):
            assert_close(result, wanted)
    assert not jp.explain(trained(fn), *args).skipped
    args[0][0, 0, 3] = np.nan
    assert_close(jp.accelerate(fn)(*args), fn(*args))
