import pytest

from jaxpool import _fusion
from jaxpool._fusion import between, memory
from tests.kernels.conftest import on_a_cpu_with_kernels  # noqa: F401


@pytest.fixture
def always_an_arena(monkeypatch):
    """Small programs are treated as large ones are."""
    monkeypatch.setattr(_fusion, "_WORTH_AN_ARENA", 0)
    for module in between, memory:
        monkeypatch.setattr(module, "_FEWEST_ELEMENTS", 1)
