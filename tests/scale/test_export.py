"""`jax.export`: symbolic sizes, three platforms, and nothing but standard StableHLO."""

import functools
import os
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax import export

import jaxpool as jp
from tests.scale.cases import CASES, assert_same
from tests.scale.meshes import mesh_of, split

pytest.importorskip("flatbuffers", reason="JAX serializes exports with it")

ALL_PLATFORMS = ("cpu", "cuda", "METAL")
# Two runs of each export, so that no size was fixed in it by accident.
SIZES = ({"batch": 3, "height": 26, "width": 7}, {"batch": 1, "height": 33, "width": 12})


def symbolic_arguments(case, spatial):
    b, h, w = export.symbolic_shape("b, h, w")
    shape = case.shape(b, *((h, w) if spatial else (26, 7)))
    return [jax.ShapeDtypeStruct(s, np.float32) for s in (shape, *case.weights)]


def values_and_gradients(case, x, *weights):
    y = case.fn(x, *weights)
    return case.train(x, weights, jax.numpy.round(y) + 1)


def round_trip(fn, arguments, platforms, vjp_order=0):
    exported = export.export(jax.jit(fn), platforms=platforms)(*arguments)
    assert_standard(exported.mlir_module())
    return export.deserialize(exported.serialize(vjp_order))


def assert_standard(module):
    assert set(re.findall(r'[\s"](\w+)\.\w+[\s("]', re.sub(r"loc\(.*", "", module))) <= {
        "stablehlo",
        "func",
        "jax",
        "mhlo",
    }
    assert not re.findall(r'= "?mhlo\.', module)
    # JAX checks symbolic shapes with this call, and takes it out before compiling.
    assert set(re.findall(r"custom_call @(\w+)", module)) <= {"shape_assertion"}


def on_cpu(arrays):
    return jax.device_put(arrays, jax.devices("cpu")[0])


@functools.cache
def with_static_sizes(name, **sizes):
    x, weights, _ = CASES[name].arguments(**sizes)
    arguments = on_cpu((x, *weights))
    return arguments, jax.jit(functools.partial(values_and_gradients, CASES[name]))(*arguments)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("spatial", [False, True], ids=["batch", "spatial"])
def test_symbolic_sizes(name, spatial):
    case = CASES[name]
    fn = functools.partial(values_and_gradients, case)
    symbolic = symbolic_arguments(case, spatial)
    if spatial and name.startswith("adaptive"):
        with pytest.raises(ValueError, match="must be 1 or None along an axis of symbolic size"):
            export.export(jax.jit(fn))(*symbolic)
        return
    arguments, expected = with_static_sizes(name, **SIZES[0])
    # With METAL among the platforms Apple's forms are used; each of the others has its own.
    for platforms in (("cpu",), ALL_PLATFORMS):
        assert_same(round_trip(fn, symbolic, platforms).call(*arguments), expected)
    assert round_trip(fn, symbolic, ("cuda",)).platforms == ("cuda",)


@pytest.mark.parametrize("name", ["max_small", "avg_ceil", "dense_strided_nchw", "transposed"])
@pytest.mark.parametrize("platforms", [("cpu", "cuda"), ALL_PLATFORMS], ids="+".join)
def test_a_loaded_function_has_a_gradient_at_every_size(name, platforms):
    case = CASES[name]
    loaded = round_trip(case.fn, symbolic_arguments(case, True), platforms, vjp_order=1)
    for sizes in SIZES:
        arguments, expected = with_static_sizes(name, **sizes)
        results = jax.jit(functools.partial(values_and_gradients, case._replace(fn=loaded.call)))
        assert_same(results(*arguments), expected)


def symbolic_length(fn, platforms):
    signal = jax.ShapeDtypeStruct(export.symbolic_shape("n"), np.float32)
    loaded = round_trip(fn, [signal], platforms)
    return lambda values: loaded.call(on_cpu(np.array(values, np.float32))).tolist()


@pytest.mark.parametrize("platforms", [("cpu",), ALL_PLATFORMS], ids="+".join)
def test_a_strided_convolution_has_an_input_gradient_at_any_length(platforms):
    kernel = np.array([1, 10, 100], np.float32).reshape(3, 1, 1)
    gradient = jax.grad(lambda x: jp.conv(x[:, None], kernel, strides=2).sum())
    run = symbolic_length(gradient, platforms)
    assert run([0] * 5) == [1, 10, 101, 10, 100]
    assert run([0] * 6) == [1, 10, 101, 10, 100, 0]


@pytest.mark.parametrize("platforms", [("cpu",), ALL_PLATFORMS], ids="+".join)
def test_ceil_mode_adds_no_window_at_any_length(platforms):
    run = symbolic_length(lambda x: jp.max_pool(x, 2, 2, ceil_mode=True, layout="W"), platforms)
    assert run([1, 2, 3, 4]) == [2, 4]
    assert run([1, 2, 3, 4, 5]) == [2, 4, 5]


_WITHOUT_JAXPOOL = """
import pathlib, sys
sys.modules["jaxpool"] = None
import jax.export, numpy as np
loaded = jax.export.deserialize(bytearray(pathlib.Path("model").read_bytes()))
np.savez("results", *jax.tree.leaves(loaded.call(*np.load("arguments.npz").values())))
"""


def test_an_export_runs_without_jaxpool(tmp_path):
    dense = CASES["dense"]
    case = dense._replace(fn=lambda *a: jp.avg_pool(jp.max_pool(dense.fn(*a), 3, 2, "SAME"), 2))
    fn = functools.partial(values_and_gradients, case)
    x, weights, _ = case.arguments(**SIZES[0])
    exported = export.export(jax.jit(fn), platforms=ALL_PLATFORMS)(*symbolic_arguments(case, True))
    (tmp_path / "model").write_bytes(exported.serialize())
    np.savez(tmp_path / "arguments", x, *weights)
    environment = {**os.environ, "JAX_PLATFORMS": "cpu"}
    subprocess.run(
        [sys.executable, "-c", _WITHOUT_JAXPOOL], cwd=tmp_path, env=environment, check=True
    )
    with np.load(tmp_path / "results.npz") as results:
        assert_same(list(results.values()), jax.tree.leaves(jax.jit(fn)(x, *weights)))


ON_A_MESH = ["max_small", "avg_ceil", "dense_strided_nchw", "depthwise", "grouped", "transposed"]


@pytest.mark.parametrize("name", ON_A_MESH)
@pytest.mark.parametrize("platforms", [("cpu",), ALL_PLATFORMS], ids="+".join)
@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
def test_an_export_for_one_device_runs_on_a_mesh(name, platforms, symbolic):
    case = CASES[name]
    (x, *weights), expected = with_static_sizes(name, batch=2, height=2, width=8)
    static = [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in (x, *weights)]
    arguments = symbolic_arguments(case, True) if symbolic else static
    loaded = round_trip(functools.partial(values_and_gradients, case), arguments, platforms)
    for letter in "HW":
        mesh = mesh_of(idle=2, **{letter: 2})
        shardings = (split(mesh, case.layout), *[split(mesh)] * len(weights))
        assert_same(jax.jit(loaded.call)(*jax.device_put((x, *weights), shardings)), expected)


@pytest.mark.parametrize("platforms", [("cpu",), ("cpu", "cuda"), ALL_PLATFORMS], ids="+".join)
@pytest.mark.parametrize("window", [2, 32])
def test_nan_is_kept_on_a_cpu_whatever_else_is_among_the_platforms(platforms, window):
    x = np.ones((2, 32, 32, 8), np.float32)
    x[1, 5, 9, 3] = np.nan
    loaded = round_trip(functools.partial(jp.max_pool, window=window), [x], platforms)
    assert np.isnan(loaded.call(on_cpu(x))).sum() == 1
