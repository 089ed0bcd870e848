"""NVRTC compiles the kernels of the conformance cases, and ptxas assembles them, with no GPU."""

import re
import subprocess
from functools import partial
from itertools import cycle
from pathlib import Path

import jax
import pytest

import jaxpool as jp
from jaxpool._backends.cuda import launcher as cuda
from jaxpool._backends.cuda import machine, nvrtc
from tests.conformance import test_convolution, test_pooling, test_resize
from tests.conformance.comparisons import Pooling
from tests.support.variants import allow_cuda_kernels

pytestmark = pytest.mark.slow
NVIDIA = pytest.importorskip("nvidia")
OLDEST = machine.Toolchain(nvrtc.newest(13), "compute_80")
ARCHITECTURES = (80, 86, 89, 90, 100, 120)


def steps():
    for kind in ("max", "avg"):
        for shape, options in test_pooling.CASES.values():
            pool = Pooling(kind, "auto", **options).fn
            yield pool, [shape]
    for case in test_convolution.CASES.values():
        if case.groups == case.features:
            yield case.function("auto"), case.shapes[:2]
    for name in ("doubled", "a photograph", "one wider, one narrower"):
        shape, options = test_resize.CASES[name]
        yield partial(jp.resize, **options), [shape]
    for channels in 64, 72, 128:  # one for each type
        yield partial(jp.conv, dilation=2), [(8, 33, 33, channels), (3, 3, channels, 128)]
    for axes in (0, 1, 2), (1, 2), 3:
        yield partial(normed, axes), [(8, 64, 64, 48), (3, 3, 48, 48)]


def normed(axes, x, kernel):
    y = jax.nn.gelu(jax.nn.standardize(jp.conv(x, kernel, padding="SAME"), axes), False)
    return jax.nn.relu6(y) + jax.nn.softplus(x) * jax.nn.silu(jax.numpy.tanh(y))


@pytest.fixture(scope="module")
def kernels():
    """Each with its element's type."""
    found = {cuda.Kernel("trial", (), 1, 32): "int32"}
    with pytest.MonkeyPatch.context() as patch:
        allow_cuda_kernels(patch, however_slow=True)
        for (fn, shapes), dtype in zip(steps(), cycle(["float32", "bfloat16", "float16"])):

            def step(*arrays, fn=fn):
                y, pull_back = jax.vjp(fn, *arrays)
                return y, pull_back(fn(*arrays))

            patch.setattr(cuda, "compiled", lambda k, _, d=dtype: (found.setdefault(k, d), ""))
            arrays = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
            jp.accelerate(step).trace(*arrays).lower(lowering_platforms=("cuda",))
    assert {k.name for k in found} == {file.stem for file in cuda.FOLDER.glob("*.cu")}
    return found


def test_every_kernel_compiles_and_keeps_its_arrays_in_registers(kernels):
    for kernel in kernels:
        entry, image = cuda.compiled(kernel, OLDEST)
        ptx = image.decode()
        assert f".entry {entry}(" in ptx
        assert ".local" not in ptx, kernel
        assert sum(map(int, re.findall(r"\.shared .*\[(\d+)\]", ptx))) <= 48 * 1024, kernel


def test_every_kernel_assembles_in_every_type_for_every_architecture(kernels, tmp_path):
    ptxas = next(path for folder in NVIDIA.__path__ for path in Path(folder).glob("*/bin/ptxas"))
    source, image = tmp_path / "kernel.ptx", tmp_path / "kernel.cubin"
    for kernel in {(k.name, dtype): k for k, dtype in kernels.items()}.values():
        for number in ARCHITECTURES:
            # The sources differ only from sm_90 on.
            toolchain = OLDEST._replace(architecture=f"compute_{80 if number < 90 else 90}")
            entry, ptx = cuda.compiled(kernel, toolchain)
            source.write_bytes(ptx.rstrip(b"\0"))
            subprocess.run([ptxas, f"-arch=sm_{number}", "-O1", source, "-o", image], check=True)
            assert entry.encode() in image.read_bytes()


def test_a_driver_gets_no_compiler_of_a_later_major_version():
    assert nvrtc.newest(11) is None
    assert (compiler := nvrtc.newest(12)) is None or compiler.version[0] == 12


def test_a_failure_shows_the_compilers_words():
    with pytest.raises(RuntimeError, match=r'(?s)JAXPOOL_KERNELS=0.*"Element" is undefined'):
        cuda.compiled(cuda.Kernel("sum", (), 1, 32), OLDEST)
