"""The pytest plugin of `make metaljax`, which runs tests with metaljax as JAX's default device."""

import jax
import numpy as np
import pytest

_BEYOND_THE_PLUGIN = {
    "test_64_bit_types_lose_nothing": "Metal has no float64",
    "test_a_few_huge_windows_are_never_copied": "the plugin does not analyse memory",
}


def pytest_sessionstart():
    if jax.default_backend() != "metal":
        raise pytest.UsageError(f"the default device is {jax.devices()[0]}, and not metaljax's")


def pytest_runtest_setup(item):
    if reason := _BEYOND_THE_PLUGIN.get(item.originalname):
        pytest.skip(reason)


@pytest.fixture(autouse=True)
def mlx_convolutions(monkeypatch):
    """The shapes that MLX convolves. One that would corrupt its heap fails the test instead."""
    import mlx.core

    convolve, shapes = mlx.core.conv_general, []

    def checked(x, kernel, *, stride, padding, **options):
        y = convolve(x, kernel, stride=stride, padding=padding, **options)  # lazy
        overruns = np.ceil(np.divide(padding[0], stride)) > y.shape[1:-1]
        assert not overruns.any(), "MLX's CPU convolution writes out of bounds with this padding"
        shapes.append(y.shape)
        return y

    monkeypatch.setattr(mlx.core, "conv_general", checked)
    return shapes
