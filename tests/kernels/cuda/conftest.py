import platform
import shutil

import jax
import pytest

from jaxpool._backends.cuda import launcher as cuda
from jaxpool._backends.cuda import machine, sliding
from jaxpool._fusion import on_gpu
from tests.support.variants import lowering_of

_EMULATES = not machine.gpus() and platform.system() == "Linux" and shutil.which("g++")


@pytest.fixture(autouse=True)
def on_a_cpu_with_kernels():
    """These tests need none of the CPU's kernels."""


@pytest.fixture(autouse=True, scope="module")
def fresh_programs():
    """Programs chosen under patches must not be shared with other tests."""
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.fixture
def launched(monkeypatch):
    """The names of the kernels that the test has lowered. Small arrays are treated as large."""
    if cuda.absence() and not _EMULATES:
        pytest.skip("no GPU, and no emulation")
    monkeypatch.setattr(sliding, "_ENOUGH_THREADS", 0)
    monkeypatch.setattr(on_gpu, "REACH", on_gpu.REACH._replace(sizes=range(1024, 2**31)))
    with lowering_of("cuda-kernels"), pytest.MonkeyPatch.context() as patch:
        names, call = [], cuda.call
        patch.setattr(cuda, "call", lambda k, *rest: names.append(k.name) or call(k, *rest))
        yield names
