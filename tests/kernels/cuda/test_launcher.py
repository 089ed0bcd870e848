"""The launcher, called by XLA's CPU platform, against a stand-in for the CUDA driver."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jaxpool._backends.cuda import machine

pytestmark = pytest.mark.skipif(
    sys.platform != "linux"
    or not shutil.which("g++")
    or bool(machine.register() or machine.gpus()),
    reason="it needs the launcher, g++, and no real driver",
)
SETUP = """
import ctypes, concurrent.futures, jax, numpy as np
from jaxpool._backends.cuda import launcher, machine
from jaxpool._jax import custom_calls
from_host = custom_calls.load(machine.LAUNCHER).jaxpool_launch_from_host
custom_calls.register(machine.TARGET, from_host, "cpu")
machine.toolchain = lambda: None
launcher.compiled = lambda kernel, _: (kernel.name, kernel.name.encode() + bytes(3))
x = np.arange(6, dtype="f")
def add(number, threads=3):
    kernel = launcher.Kernel(str(number), (), 2, threads)
    return jax.jit(lambda x: launcher.call(kernel, [jax.ShapeDtypeStruct((6,), "f")], x)[0])
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("driver.cc")
    subprocess.run(["g++", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder), "JAX_PLATFORMS": "cpu"}

    def run(program):
        command = [sys.executable, "-c", SETUP + program]
        return subprocess.check_output(command, env=environment, text=True, timeout=300).strip()

    return run


def test_threads_and_devices_share_one_load_of_each_kernel(run):
    program = """
def is_right(n):
    given = jax.device_put(x, jax.devices()[n % jax.device_count()])
    return (add(1 + n % 3)(given) == x + 1 + n % 3).all()
with concurrent.futures.ThreadPoolExecutor(8) as threads:
    print(all(threads.map(is_right, range(24))), ctypes.CDLL("libcuda.so.1").loaded())
"""
    assert run(program) == "True 3"


def test_the_drivers_errors_are_raised_and_leave_it_usable(run):
    program = """
for failing in add("no image"), add(1, threads=2048):
    try:
        failing(x).block_until_ready()
    except RuntimeError as error:
        print(error)
print(add(1)(x))
"""
    printed = run(program)
    assert "no image: loading gave CUDA_ERROR_INVALID_IMAGE" in printed
    assert "1: launching gave CUDA_ERROR_INVALID_VALUE" in printed
    assert printed.endswith("[1. 2. 3. 4. 5. 6.]")


def test_a_new_process_runs_a_program_from_the_persistent_cache(run, tmp_path):
    program = f"""
jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
print(np.asarray(add(4)(x))[-1], "/jax/compilation_cache/cache_hits" in events)
"""
    assert [run(program), run(program)] == ["9.0 False", "9.0 True"]
