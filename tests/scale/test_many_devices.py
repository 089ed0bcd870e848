"""Meshes of 12 and 16 devices. Each needs a process of its own."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.properties.trials import SPLITS, one_trial
from tests.scale.meshes import mesh_of, split
from tests.support.arrays import assert_equal, whole


def assert_as_on_one_device(fn, x, *weights, idle=1):
    mesh = mesh_of(idle=idle, W=jax.device_count("cpu") // idle)
    rows = split(mesh, "NW")
    sharded = jax.jit(
        lambda x, *weights: fn(jax.lax.with_sharding_constraint(x, rows), *weights),
        in_shardings=split(mesh),
    )
    assert_equal(sharded(x, *weights), jax.jit(fn)(x, *weights))


def check():
    for length, after in [(32, 2), (48, 3), (24, 2)]:
        options = dict(padding=[(0, after)], padding_mode="reflect", layout="NW")
        assert_as_on_one_device(
            lambda x, options=options: jp.sum_pool(x, 3, 1, **options), whole((1, length), 1, 99)
        )
    for length in (6, 8):
        gradient = jax.grad(lambda x, k: (jp.conv_transpose(x, k, None, 2, 1) ** 2).sum(), 1)
        assert_as_on_one_device(gradient, whole((1, length, 2), 1, 3), whole((3, 2, 2), 1, 3))
    ones = np.ones((1, 8, 2), np.float32)
    assert_as_on_one_device(gradient, ones, np.ones((3, 2, 2), np.float32))
    for taps, stride in [(3, 2), (2, 2), (3, 4)]:
        assert_as_on_one_device(
            lambda x, k, stride=stride: jp.conv(x, 2 * k, None, stride, "SAME", lowering="lax"),
            whole((1, 2 * stride, 1), 1, 9),
            np.ones((taps, 1, 1), np.float32),
            idle=2,
        )
    for seed in range(24):
        for trial in one_trial(seed, ["auto", "lax"], SPLITS[1:]):
            trial.check()


@pytest.mark.parametrize("devices", [12, 16])
def test_worked_and_seeded_cases(devices):
    environment = {**os.environ, "JAXPOOL_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    program = f"import tests.conftest, {__name__} as tests; tests.check()"
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=900)
