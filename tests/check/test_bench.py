"""The report of `python -m jaxpool bench`. CI runs the whole command on the built wheel."""

import jax
import pytest

import jaxpool as jp
from jaxpool._check import bench
from jaxpool._check.workloads import WORKLOADS


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_workload_is_accelerated(name):
    fn, image, kernels = WORKLOADS[name]
    report = jp.explain(fn, *(jax.ShapeDtypeStruct(s, "float32") for s in ((1, *image), *kernels)))
    assert report.operations
    assert not report.skipped


def test_losses_and_errors_are_marked():
    text = "\n".join(bench.table({"a": [0.008, 0.001], "b": [0.001, 0.002], "c": ["refused", 1.0]}))
    assert "| a | 8.00 | 1.00 | 8.00x |" in text
    assert "| b | 1.00 | 2.00 | 0.50x **loss** |" in text
    assert "| c | ERROR | 1000.00 |  |" in text
    assert text.endswith("Geometric mean 2.00x. The worst is 0.50x: b.\n\n- c: refused")


def test_a_side_that_fails_leaves_the_other_its_time(monkeypatch):
    monkeypatch.setattr(bench, "_ROUND_SECONDS", 1e-9)
    monkeypatch.setattr(jp, "accelerate", lambda _: lambda *arrays: 1 / 0)
    stock, ours = bench.race("pointwise")
    assert isinstance(stock, float)
    assert ours.startswith("ZeroDivisionError")
