"""NVRTC compiles the kernels of the conformance cases, which takes no GPU."""

import re
from itertools import cycle

import jax
import pytest

from jaxpool._backends.cuda import launcher as cuda
from tests.conformance import test_convolution, test_pooling
from tests.conformance.comparisons import Pooling
from tests.support.variants import allow_cuda_kernels

pytestmark = [
    pytest.mark.slow,
]
pytest.importorskip("nvidia")


def steps():
    for kind in ("max", "avg"):
        for shape, options in test_pooling.CASES.values():
            pool = Pooling(kind, "auto", **options).fn
            yield pool, [shape]
    for case in test_convolution.CASES.values():
        if case.groups == case.features:
            yield case.function("auto"), case.shapes[:2]


def test_every_kernel_compiles_and_keeps_its_arrays_in_registers(monkeypatch):
    allow_cuda_kernels(monkeypatch, however_slow=True)
    kernels, compiled = {}, cuda.compiled
    monkeypatch.setattr(cuda, "compiled", lambda k: kernels.setdefault(k, (k.name, "")))
    for (fn, shapes), dtype in zip(steps(), cycle(["float32", "bfloat16", "float16"])):

        def step(*arrays, fn=fn):
            y, pull_back = jax.vjp(fn, *arrays)
            return y, pull_back(fn(*arrays))

        arrays = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
        jax.jit(step).trace(*arrays).lower(lowering_platforms=("cuda",))

    assert {k.name for k in kernels} == {file.stem for file in cuda.FOLDER.glob("*.cu")}
    for kernel in kernels:
        entry, ptx = compiled(kernel)
        assert f".entry {entry}(" in ptx
        assert ".local" not in ptx, kernel
        assert sum(map(int, re.findall(r"\.shared .*\[(\d+)\]", ptx))) <= 48 * 1024, kernel


def test_a_failure_shows_the_compilers_words():
    with pytest.raises(RuntimeError, match=r'(?s)JAXPOOL_KERNELS=0.*"Element" is undefined'):
        cuda.compiled(cuda.Kernel("sum", (), 1, 32))
