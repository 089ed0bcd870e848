"""`accelerate` asks for CUDA graphs, and starts cuDNN before XLA can capture one."""

import os
import subprocess
import sys

import jax
import pytest

from jaxpool._jax import cuda_graphs

OPTION = "xla_gpu_enable_command_buffer"
PROGRAM = """
import jax, numpy as np, jaxpool as jp
convolve = lambda x, k: jax.lax.conv(x, k, (1, 1), "VALID")
twice = jp.accelerate(lambda x, k: convolve(convolve(x, k) + 1, k))
print(int(twice(np.ones((4, 16, 9, 9), "float32"), np.ones((16, 16, 3, 3), "float32")).max()))
"""


@pytest.fixture
def convolved(monkeypatch):
    """On a machine that seems to have a GPU, an entry for each convolution that has run."""
    runs, conv = [], jax.lax.conv

    def recorded(*arguments):
        jax.debug.callback(lambda: runs.append(1))
        return conv(*arguments)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax.lax, "conv", recorded)
    monkeypatch.setattr(cuda_graphs, "_COMMANDS", "FUSION")
    monkeypatch.setattr(cuda_graphs, "_are_known", cuda_graphs._are_known.__wrapped__)
    return runs


@pytest.mark.skipif(jax.__version_info__ < (0, 10), reason="an old XLA takes no list of commands")
def test_every_device_has_convolved_before_graphs_are_asked_for(convolved):
    assert cuda_graphs.requested({}) == {"compiler_options": {OPTION: "FUSION"}}
    jax.effects_barrier()
    assert len(convolved) == jax.local_device_count()


def test_a_users_own_request_stands(convolved):
    own = {"compiler_options": {OPTION: ""}}
    assert cuda_graphs.requested(own) == own


def test_commands_that_xla_does_not_know_are_not_asked_for(convolved, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "_COMMANDS", "NO_SUCH_COMMAND")
    assert cuda_graphs.requested({}) == {}


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="it needs cuDNN")
def test_a_first_convolution_can_come_from_the_persistent_cache(tmp_path):
    cache = dict(
        JAX_COMPILATION_CACHE_DIR=str(tmp_path), JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0"
    )
    for _ in range(2):
        printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=os.environ | cache)
        assert int(printed) == 145 * 144
