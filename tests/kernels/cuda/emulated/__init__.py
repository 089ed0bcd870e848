"""The CUDA kernels on a CPU: their own sources, built by g++ with checks of every memory access."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np

from jaxpool._backends.cuda import launcher as cuda

_HERE = Path(__file__).parent
_COMPILE = ["g++", "-std=c++17", "-w", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
_SCRATCH = tempfile.TemporaryDirectory(prefix="jaxpool-")


def call(kernel, results, *arrays):
    """In place of `cuda.call`."""
    run = functools.partial(_launch, _program(kernel), kernel, results)
    return jax.pure_callback(run, results, *arrays)


def _launch(program, kernel, results, *arrays):
    # No result may depend on what its memory held.
    poisoned = [np.full(result.shape, 123, result.dtype) for result in results]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(n)) for n in range(len(arrays) + len(results))]
        for file, array in zip(files, [*arrays, *poisoned]):
            file.write_bytes(np.asarray(array).tobytes())
        _run(program, kernel.blocks, kernel.threads, *files)
        written = zip(files[len(arrays) :], results)
        return [np.fromfile(file, result.dtype).reshape(result.shape) for file, result in written]


@functools.cache
def _sources():
    folder = Path(_SCRATCH.name, "sources")
    shutil.copytree(cuda.FOLDER, folder)
    shutil.copy(_HERE / "hardware.cuh", folder)
    _run(*_COMPILE, "-c", _HERE / "launch.cc", "-o", folder / "launch.o")
    return folder


@functools.cache
def _program(kernel):
    program = _sources() / f"kernel{abs(hash(kernel))}"
    source = program.with_suffix(".cc")
    source.write_text(kernel.source("entry"))
    _run(*_COMPILE, source, _sources() / "launch.o", "-o", program)
    return program


def _run(*command):
    options = {"ASAN_OPTIONS": "detect_leaks=0", "PATH": str(Path(shutil.which("g++")).parent)}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=options)
    assert done.returncode == 0, done.stderr
