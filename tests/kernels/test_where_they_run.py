"""Which programs get the kernels, and that `explain` says why the others do not."""

from functools import partial

import jax
import numpy as np
import pytest
from jax import export

import jaxpool as jp
from tests.scale.meshes import mesh_of, shard_map, spec, split
from tests.support.arrays import assert_close, normal

X, KERNEL = normal((4, 12, 10, 16)), normal((3, 3, 16, 24), 1)


def network(x, kernel, lowering="auto"):
    def loss(x, kernel):
        y = jp.conv(x, kernel, padding=1, lowering=lowering)
        return jp.max_pool(y, 3, 2, lowering=lowering).sum()

    return jax.grad(loss)(x, kernel)


def assert_declined(report, objection):
    assert "@jaxpool_" not in report.stablehlo()
    for operation in report:
        given = [reason for method, reason in operation.declined if method.endswith(" kernel")]
        assert given and objection in given[0]


def test_each_instruction_set_has_its_own_calls(instruction_set):
    report = jp.explain(network, X, KERNEL)
    assert all(operation.lowering.endswith(" kernel") for operation in report)
    assert f"@jaxpool_convolve_{instruction_set}" in report.stablehlo()


def test_the_xla_lowering():
    assert_declined(jp.explain(network, X, KERNEL, lowering="XLA"), 'lowering="xla"')


@pytest.mark.parametrize("setting", ["0", " Off", "false"])
def test_the_environment_turns_them_off(setting, monkeypatch):
    monkeypatch.setenv("JAXPOOL_KERNELS", setting)
    assert_declined(jp.explain(network, X, KERNEL), "JAXPOOL_KERNELS")


def test_an_unknown_setting_is_refused(monkeypatch):
    monkeypatch.setenv("JAXPOOL_KERNELS", "sse")
    with pytest.raises(ValueError, match=r"JAXPOOL_KERNELS must be one of 0, 1, .*, got 'sse'"):
        jax.jit(partial(network))(X, KERNEL)


def test_a_partitioned_program():
    mesh = mesh_of(N=4)
    sharded = jax.jit(network, in_shardings=(split(mesh, "N"), split(mesh)))
    assert_declined(jp.explain(sharded, X, KERNEL), "partitions")


def test_shard_map_gets_them():
    mesh = mesh_of(N=4)
    specs = dict(in_specs=(spec(mesh, "N"), spec(mesh)), out_specs=spec(mesh, "N"))
    mapped = jax.jit(shard_map(network, mesh=mesh, **specs))
    report = jp.explain(mapped, X, KERNEL)
    assert all(operation.lowering.endswith(" kernel") for operation in report)
    assert "@jaxpool_convolve" in report.stablehlo()
    assert_close(mapped(X, KERNEL), network(X, KERNEL, "lax"))


def test_an_export_has_none_even_after_the_function_ran_on_them():
    jitted = jax.jit(network)
    expected = jitted(X, KERNEL)
    exported = export.export(jitted)(X, KERNEL)
    assert "custom_call" not in exported.mlir_module()
    assert_close(exported.call(X, KERNEL), expected)


def test_strides_whose_offsets_would_overflow():
    far = partial(jp.conv, X, KERNEL, strides=10**8, dilation=10**8, padding=2 * 10**8)
    assert_declined(jp.explain(far), "far beyond")


def test_narrow_integers_are_convolved_as_floats():
    (operation,) = jp.explain(jp.conv, X.astype(np.int8), KERNEL.astype(np.int8))
    assert operation.lowering == "direct kernel on digits"
    assert_declined(jp.explain(jp.conv, X.astype(np.int32), KERNEL.astype(np.int32)), "floats")
