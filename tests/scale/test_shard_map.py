"""`shard_map`, where each device runs the one-device forms on its own block."""

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.scale.cases import CASES, assert_same, conv
from tests.scale.collectives import collectives
from tests.scale.meshes import compile_training, mesh_of, on_one_device, shard_map, spec, split


def per_device(case, mesh):
    data = spec(mesh, case.layout)
    weights = [spec(mesh)] * len(case.weights)
    return case._replace(
        fn=shard_map(case.fn, mesh=mesh, in_specs=(data, *weights), out_specs=data)
    )


@pytest.mark.parametrize("name", CASES)
def test_gradients_through_shard_map(name):
    case, arguments, expected = on_one_device(name)
    mesh = mesh_of(N=4) if case.weights else mesh_of(N=2, C=2)
    compiled = compile_training(per_device(case, mesh), mesh, arguments)
    assert_same(compiled(*arguments), expected)
    assert {c.kind for c in collectives(compiled)} == ({"all-reduce"} if case.weights else set())


def test_a_long_kernel_gets_transforms_per_device_and_none_when_partitioned():
    case = conv((4000,), (1, 1), layout="NHC")
    x, weights, _ = case.arguments(batch=2, height=12000)
    mesh = mesh_of(N=2)
    mapped = jax.jit(per_device(case, mesh).fn)
    partitioned = jax.jit(case.fn, in_shardings=(split(mesh, "N"), None, None))
    for fn, transforms in ((mapped, True), (partitioned, False)):
        (operation,) = jp.explain(fn, x, *weights, platform="cpu")
        assert (operation.lowering == "blocked FFT") == transforms
    y = np.asarray(mapped(x, *weights))
    expected = np.correlate(np.pad(x[1, :, 0], (1999, 2000)), weights[0].ravel()) + weights[1]
    assert np.linalg.norm(y[1, :, 0] - expected) < 1e-5 * np.linalg.norm(expected)


def test_only_the_weights_vary():
    case, arguments, expected = on_one_device("dense")
    mesh = mesh_of(C=4)
    in_specs = (spec(mesh), spec(mesh, "HWIC"), spec(mesh, "C"))
    fn = shard_map(case.fn, mesh=mesh, in_specs=in_specs, out_specs=spec(mesh, "NHWC"))
    assert_same(jax.jit(case._replace(fn=fn).train)(*arguments), expected)


@pytest.mark.parametrize("name", ["max_small", "avg_small", "dense", "depthwise"])
def test_vmap_inside_and_outside(name):
    case, (x, weights, cotangent), (y, x_gradient, gradients) = on_one_device(name)
    mesh = mesh_of(N=2)
    axes = (0, *[None] * len(weights))
    inner = per_device(case._replace(fn=jax.vmap(case.fn, axes)), mesh)
    outer = case._replace(fn=jax.vmap(inner.fn, axes))

    def doubled(array):
        return array.reshape(2, 2, *array.shape[1:])

    results = jax.jit(outer.train)(doubled(x), weights, doubled(cotangent))
    assert_same(results, (doubled(y), doubled(x_gradient), gradients))


@pytest.mark.skipif(not hasattr(jax, "shard_map"), reason="types here do not say what varies")
@pytest.mark.parametrize("name", ["max_small", "dense"])
def test_gradients_inside_shard_map_are_summed_over_devices(name):
    case, arguments, expected = on_one_device(name)
    mesh = mesh_of(N=4)
    data, whole = spec(mesh, "N"), spec(mesh)
    train = shard_map(
        case.train, mesh=mesh, in_specs=(data, whole, data), out_specs=(data, data, whole)
    )
    assert_same(jax.jit(train)(*arguments), expected)


@pytest.mark.parametrize("name", ["max_tiled", "dense"])
def test_without_jit(name):
    case, (x, weights, _), (expected, *_) = on_one_device(name)
    np.testing.assert_array_equal(per_device(case, mesh_of(N=4)).fn(x, *weights), expected)
