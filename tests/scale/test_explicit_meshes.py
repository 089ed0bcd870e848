"""Explicit meshes, where a result's sharding is part of its type."""

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.scale.cases import CASES, CONVOLUTIONS, assert_same
from tests.scale.collectives import collectives
from tests.scale.meshes import mesh_of, needs_explicit_meshes, on_one_device, spec, split

pytestmark = needs_explicit_meshes


def placed(case, arguments, mesh, weights=None):
    data = split(mesh, case.layout)
    return jax.device_put(arguments, (data, weights or split(mesh), data))


def assert_sharded_alike(actual, expected):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert a.sharding.is_equivalent_to(b.sharding, a.ndim)


@pytest.mark.parametrize("name", CASES)
def test_sharded_batch_and_channels(name):
    case, arguments, expected = on_one_device(name)
    mesh = mesh_of(explicit=True, **({"N": 2, "C": 2} if case.channels % 2 == 0 else {"N": 4}))
    x, weights, cotangent = placed(case, arguments, mesh)
    with jax.set_mesh(mesh):
        compiled = jax.jit(case.train).lower(x, weights, cotangent).compile()
        results = compiled(x, weights, cotangent)
    assert_same(results, expected)
    assert_sharded_alike(results, (cotangent, x, weights))
    if name not in CONVOLUTIONS:
        assert collectives(compiled) == []


@pytest.mark.parametrize("name", ["dense", "depthwise", "grouped"])
def test_a_weight_gradient_is_sharded_like_its_weight(name):
    case, arguments, expected = on_one_device(name)
    mesh = mesh_of(explicit=True, N=2, C=2)
    x, weights, cotangent = placed(case, arguments, mesh, (split(mesh, "HWIC"), split(mesh, "C")))
    with jax.set_mesh(mesh):
        results = jax.jit(case.train)(x, weights, cotangent)
    assert_same(results, expected)
    assert_sharded_alike(results, (cotangent, x, weights))


@pytest.mark.parametrize("name", ["max_small", "avg_small", "dense", "depthwise", "unpool"])
def test_per_example_gradients(name):
    case, arguments, expected = on_one_device(name)
    mesh = mesh_of(explicit=True, N=4)
    arguments = placed(case, arguments, mesh)
    with jax.set_mesh(mesh):
        compiled = jax.jit(jax.vmap(case.train, (0, None, 0))).lower(*arguments).compile()
        y, x_gradient, gradients = results = compiled(*arguments)
    assert_same((y, x_gradient, tuple(np.sum(np.asarray(g), 0) for g in gradients)), expected)
    assert {result.sharding.spec[0] for result in jax.tree.leaves(results)} == {"N"}
    assert collectives(compiled) == []


@pytest.mark.parametrize("name", ["max_tiled", "dense"])
def test_eager_calls_with_no_mesh_set(name):
    case, arguments, (expected, *_) = on_one_device(name)
    x, weights, cotangent = placed(case, arguments, mesh_of(explicit=True, N=4))
    y = case.fn(x, *weights)
    assert_same(y, expected)
    assert_sharded_alike(y, cotangent)


@pytest.mark.parametrize("name", ["max_small", "avg_small", "l2", "dense", "transposed", "unpool"])
def test_a_sharded_windowed_axis_is_refused_with_advice(name):
    case = CASES[name]
    mesh = mesh_of(explicit=True, H=4)
    x, weights, _ = placed(case, case.arguments(), mesh)
    advice = r"windowed axis 1 is sharded over explicit mesh axis 'H'.*auto_axes"
    with jax.set_mesh(mesh), pytest.raises(ValueError, match=advice):
        case.fn(x, *weights)


def test_the_advice_works():
    case, arguments, expected = on_one_device("dense")
    mesh = mesh_of(explicit=True, H=4)
    arguments = placed(case, arguments, mesh)
    automatic = jax.sharding.auto_axes(case.fn, out_sharding=spec(mesh, "NHWC"))
    with jax.set_mesh(mesh):
        compiled = jax.jit(case._replace(fn=automatic).train).lower(*arguments).compile()
        assert_same(compiled(*arguments), expected)
    assert {c.kind for c in collectives(compiled)} == {"collective-permute", "all-reduce"}


def test_indices_and_second_derivatives():
    def fn(x):
        def cubes(x):
            return (jp.lp_pool(jp.max_pool(x, 2, 1), 2, p=3) ** 3).sum()

        indices = jp.min_pool(x, 3, 2, 1, return_indices=True)[1]
        return indices, jax.jvp(jax.grad(cubes), (x,), (x,))[1]

    x = CASES["max_small"].arguments(height=6)[0]
    mesh = mesh_of(explicit=True, N=2, C=2)
    with jax.set_mesh(mesh):
        results = jax.jit(fn)(jax.device_put(x, split(mesh, "NHWC")))
    assert_same(results, jax.jit(fn)(x))


@pytest.mark.parametrize("groups", [1, 4])
def test_the_gradient_of_a_kernel_that_was_never_placed(groups):
    x, kernel = np.ones((2, 6, 5, 8), np.float32), np.ones((3, 2, 8 // groups, 8), np.float32)
    gradient = jax.grad(lambda k, x, b: jp.conv(x, k, b, groups=groups).sum(), (0, 2))
    expected = gradient(kernel, x, x[0, 0, 0])
    sharded = jax.device_put(x, split(mesh_of(explicit=True, C=4), "NHWC"))
    assert_same(jax.jit(gradient)(kernel, sharded, x[0, 0, 0]), expected)
