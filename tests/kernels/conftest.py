import jax
import pytest

from jaxpool._backends.cpu import library as cpu


@pytest.fixture(autouse=True)
def on_a_cpu_with_kernels():
    if absence := cpu.kernels().absence:
        pytest.skip(absence)
    if jax.default_backend() != "cpu":
        pytest.skip("the default device is not a CPU")


@pytest.fixture(params=cpu.instruction_sets())
def instruction_set(request, monkeypatch):
    """It holds for functions that are first compiled in the test."""
    monkeypatch.setenv("JAXPOOL_KERNELS", request.param)
    return request.param
