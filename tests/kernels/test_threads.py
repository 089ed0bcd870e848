"""Results do not depend on which thread computes what, or on what else is running."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.support.arrays import assert_close, assert_equal, normal

X = normal((4, 40, 36, 3))
KERNELS = [normal(shape, 1) for shape in [(3, 3, 3, 32), (3, 3, 32, 32), (3, 3, 1, 32)]]


@jax.jit
@jax.grad
def gradients(arrays):
    x, stem, dense, depthwise = arrays
    y = jp.conv(jp.conv(x, stem), dense)
    return jp.max_pool(jp.conv(y, depthwise, groups=32), 3, 2).sum()


def test_concurrent_calls_give_the_same_bits():
    inputs = [[X * scale, *KERNELS] for scale in (1, 2, 3, 5)]
    expected = [jax.device_get(gradients(arrays)) for arrays in inputs]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda arrays: jax.device_get(gradients(arrays)), inputs * 10))
    for results, wanted in zip(found, expected * 10):
        for result, array in zip(results, wanted, strict=True):
            assert_equal(result, array)


def test_every_thread_treats_subnormals_alike():
    x = np.full((16, 64, 64, 32), 1e-20, np.float32)
    y = jp.conv(x, np.full((3, 3, 1, 32), 1e-20, np.float32), groups=32)
    assert len(np.unique(np.asarray(y).view(np.uint32))) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="it sets the affinity")
def test_one_core(tmp_path):
    program = f"""
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from {__name__} import *
np.savez({str(tmp_path / "found.npz")!r}, *gradients([X, *KERNELS]))
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=600)
    for result, wanted in zip(
        np.load(tmp_path / "found.npz").values(), gradients([X, *KERNELS]), strict=True
    ):
        assert_close(result, wanted)
