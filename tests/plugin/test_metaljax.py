"""What only a plugin can show. `make metaljax` runs these, beside a share of the other tests."""

import runpy

import jax
import numpy as np
import pytest

import jaxpool as jp
from jaxpool import apple
from tests.apple.builders import ROOT
from tests.check.test_check import run_check
from tests.support.arrays import assert_close, assert_equal, whole

pytestmark = pytest.mark.skipif(jax.default_backend() != "metal", reason="needs `make metaljax`")


def test_the_self_test_passes():
    done = run_check()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "metal" in done.stdout.partition("| operation")[0]


def test_auto_takes_the_apple_form():
    assert "reduce_window at rank 4" in str(
        jp.explain(lambda x: jp.max_pool(x, 2), np.ones((1,) + (4,) * 3))
    )


def test_mlx_gets_a_wide_convolution_in_pieces(mlx_convolutions):
    x, kernel = whole((1, 3, 2), -3, 3), whole((1, 2, 2**16 + 5), -3, 3, seed=1)
    assert_equal(jp.conv(x, kernel), x @ kernel[0])
    assert [shape[-1] for shape in mlx_convolutions] == [2**16, 5]


def test_depthwise_gradients_take_one_plain_convolution(mlx_convolutions):
    x, kernel = whole((2, 9, 12, 16), -3, 3), whole((3, 3, 1, 16), -3, 3, seed=1)
    gradients = jax.grad(lambda *a: jp.conv(*a, strides=2, padding=1, groups=16).sum(), (0, 1))
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(gradients)(x, kernel)
    for result, wanted in zip(jax.jit(gradients)(x, kernel), expected):
        assert_equal(result, wanted)
    assert len(mlx_convolutions) == 1


def test_the_demo_trains_as_on_the_cpu(mlx_convolutions):
    demo = runpy.run_path(str(ROOT / "examples" / "demo.py"))
    train, loss, new_layer = (demo[name] for name in ("train", "loss", "new_layer"))
    train.__globals__["EPOCHS"] = 2
    digits = demo["load_digits"]()
    data = (digits.images[:256, ..., None] / 16).astype(np.float32), digits.target[:256]

    def losses(platform):
        random = np.random.default_rng(0)
        with jax.default_device(jax.devices(platform)[0]):
            layers = (
                new_layer(random, apple.MPSCNNConvolution, 3, 1, 8, demo["RELU"]),
                new_layer(random, apple.MPSCNNConvolution, 3, 8, 16, demo["RELU"]),
                new_layer(random, apple.MPSCNNFullyConnected, 2, 16, 10),
            )
            found = [jax.jit(loss)(each, *data) for each in (layers, train(layers, *data, random))]
        assert {device.platform for value in found for device in value.devices()} == {platform}
        return found

    expected = losses("cpu")
    assert not mlx_convolutions
    before, after = losses("metal")
    assert mlx_convolutions and after < 0.9 * before
    # Rounding weights to float16 magnifies differences in the order of float32 sums.
    assert_close([before, after], expected, tolerance=1e-3)
