"""On a simulated chip with SME, dense products go to XLA, and the rest stays with the kernels."""

import jax
import pytest

import jaxpool as jp
from jaxpool._backends.cpu import library
from tests.support.arrays import assert_close, normal


@pytest.mark.skipif(jax.__version_info__ < (0, 8, 2), reason="its XLA does not use SME")
@pytest.mark.parametrize(("window", "groups"), [(3, 1), (1, 1), (3, 32)])
def test_dense_products_go_to_xla(monkeypatch, window, groups):
    monkeypatch.setattr(library, "has_sme", lambda: True)
    given = normal((3, 17, 19, 32)), normal((window, window, 32 // groups, 32), 1)

    def step(x, kernel, lowering="auto"):
        y, pull_back = jax.vjp(lambda *a: jp.conv(*a, groups=groups, lowering=lowering), x, kernel)
        return y, *pull_back(y)

    report = jp.explain(step, *given)
    assert ("jaxpool_convolve" in report.stablehlo()) == (groups > 1)
    assert all(("SME" in str(row.declined)) == (groups == 1) for row in report)
    for result, wanted in zip(jax.jit(step)(*given), step(*given, "lax")):
        assert_close(result, wanted)
