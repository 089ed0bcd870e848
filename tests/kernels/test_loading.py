"""Importing jaxpool registers the kernels, and one that cannot load leaves XLA's forms."""

import os
import pickle
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import pytest
from jax.experimental import serialize_executable

import jaxpool as jp
from tests.support.arrays import normal

X, KERNEL = normal((2, 9, 8, 16)), normal((2, 3, 16, 8), 1)


def run(program, folder):
    environment = {**os.environ, "XLA_FLAGS": "", "PYTHONPATH": str(folder)}
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True, timeout=600)


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(Path(jp.__file__).parent, tmp_path / "jaxpool")
    return tmp_path


@pytest.mark.skipif(jax.__version_info__ < (0, 7), reason="it loads onto every device")
def test_a_serialized_executable_runs_after_the_import(copy):
    compiled = jax.jit(partial(jp.conv, kernel=KERNEL)).lower(X).compile()
    assert "jaxpool_convolve" in compiled.as_text()
    (copy / "saved").write_bytes(pickle.dumps((serialize_executable.serialize(compiled), X)))
    program = """
import pickle, jaxpool
from jax.experimental.serialize_executable import deserialize_and_load
saved, x = pickle.load(open("saved", "rb"))
print(deserialize_and_load(*saved)(x).item(5))
"""
    assert float(run(program, copy)) == compiled(X).item(5)


CONVOLVE = """
import sys
sys.meta_path[:] = [f for f in sys.meta_path if "ScikitBuild" not in type(f).__name__]
import jaxpool as jp, numpy as np
x, kernel = np.ones((2, 9, 8, 16), "f"), np.ones((2, 3, 16, 8), "f")
print(jp.conv(x, kernel).item(0), jp.explain(jp.conv, x, kernel))
"""
REFUSE = """
import jax
def refuse(*args, **kwargs):
    raise jax.errors.JaxRuntimeError("unsupported API version")
jax.ffi.register_ffi_target = refuse
"""


@pytest.mark.parametrize("broken", ["processor", "[an]*", None])
def test_a_library_that_does_not_load_or_is_refused(copy, broken):
    for library in copy.rglob(f"libjaxpool.{broken}.so"):
        library.write_bytes(b"not a library")
    printed = run(REFUSE * (not broken) + CONVOLVE, copy)
    assert printed.startswith("96.0 ")
    assert "the kernels did not load" in " ".join(printed.split())


def test_a_later_xla_that_refuses_the_version_that_the_handlers_state(copy):
    path = copy / "jaxpool" / "_jax" / "custom_calls.py"
    source = path.read_text().replace("min(version(), NEWEST_VERSION)", "99")
    path.write_text(source.replace("version() <= NEWEST_VERSION", "False"))
    printed = " ".join(run(CONVOLVE, copy).split())
    assert printed.startswith("96.0 ")
    assert "the kernels did not load" in printed
