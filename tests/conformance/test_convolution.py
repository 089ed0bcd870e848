"""Every class of convolution shape: values, gradients, and where NaN and infinity may go."""

import jax
import numpy as np
import pytest

from tests.conformance.comparisons import ConvolutionCase as Case
from tests.conformance.comparisons import assert_convolution_close
from tests.support.variants import is_cuda_form_on_a_cpu

CASES = {
    "dense": Case((2, 9, 12, 32), (3, 3), 32, dict(padding="SAME")),
    "dense in tiles": Case((3, 15, 16, 24), (3, 3), 32, dict(padding=1)),
    "few outputs": Case((2, 9, 7, 20), (3, 2), 2, dict(padding=(2, 0), dilation=(1, 2))),
    "strided volume": Case((2, 5, 6, 7, 6), (2, 3, 2), 5, dict(strides=(1, 2, 1))),
    "dense stride 2": Case((2, 10, 13, 32), (3, 3), 16, dict(strides=2, padding=1)),
    "dense NCHW": Case(
        (2, 8, 9, 4), (2, 3), 6, dict(strides=(3, 1), padding=[(0, 3), 1]), layouts=("NCHW", "OIHW")
    ),
    "stem": Case((2, 22, 28, 3), (7, 7), 16, dict(strides=2, padding=3)),
    "stem with no stride": Case((2, 9, 11, 3), (3, 7), 16, dict(padding=[(1, 1), (3, 2)])),
    "large shortcut": Case((4, 63, 64, 3), (1, 1), 256, dict(strides=2)),
    "small stem": Case((2, 9, 12, 3), (3, 6), 16, dict(strides=(2, 4), padding=[(0, 1), (2, 0)])),
    "stem of one row": Case((1, 7, 30, 4), (1, 5), 16, dict(strides=2, padding=(0, 2))),
    "patches": Case((2, 12, 17, 3), (4, 4), 16, dict(strides=4)),
    "pointwise": Case((2, 7, 9, 32), (1, 1), 16, {}),
    "pointwise of two pixels": Case((2, 1, 1, 45), (1, 1), 37, {}),
    "pointwise NCHW": Case((2, 11, 13, 5), (1, 1), 7, {}, layouts=("NCHW", "OIHW")),
    "pointwise strided": Case((2, 8, 9, 16), (1, 1), 32, dict(strides=2, padding=(0, 1))),
    "dilated": Case((2, 13, 17, 16), (3, 3), 16, dict(dilation=6, padding="SAME")),
    "dilated by 2": Case((2, 9, 12, 4), (3, 2), 6, dict(dilation=2, padding=(2, 0))),
    "depthwise": Case((2, 9, 14, 32), (3, 3), 32, dict(groups=32, padding=1)),
    "depthwise 7": Case((2, 10, 13, 16), (7, 7), 16, dict(groups=16, padding="SAME")),
    "depthwise large": Case(
        (2, 21, 14, 3), (11, 9), 3, dict(groups=3, strides=(2, 3), dilation=(2, 1), padding=(3, 4))
    ),
    "depthwise stride 2": Case(
        (2, 12, 15, 24), (3, 3), 24, dict(groups=24, strides=2, padding="SAME")
    ),
    "depthwise dilated NCHW": Case(
        (2, 14, 16, 16),
        (3, 3),
        16,
        dict(groups=16, dilation=4, padding=4),
        layouts=("NCHW", "OIHW"),
    ),
    "depthwise multiplier": Case((2, 7, 8, 4), (2, 3), 12, dict(groups=4, strides=(1, 2))),
    "depthwise 1-D causal": Case(
        (2, 40, 32), (4,), 32, dict(groups=32, padding=[(3, 0)]), layouts=("NCL", "OIL")
    ),
    "depthwise past the image": Case((2, 3, 4, 5), (5, 7), 5, dict(groups=5, padding="SAME")),
    "depthwise one column": Case((2, 21, 1, 3), (5, 1), 3, dict(groups=3, padding="SAME")),
    "depthwise large past the image": Case(
        (1, 6, 7, 2), (11, 13), 2, dict(groups=2, padding=(5, 6))
    ),
    "one channel": Case((2, 9, 37, 1), (5, 3), 1, dict(padding="SAME")),
    "three channels": Case((1, 6, 45, 3), (3, 4), 3, dict(strides=(2, 1), padding=(1, 3))),
    "long filter": Case((2, 4000, 1), (1501,), 1, dict(padding="SAME")),
    "long causal filters": Case((2, 300, 3), (101,), 3, dict(groups=3, padding="CAUSAL")),
    "multiplier 11": Case((2, 6, 5, 3), (3, 3), 33, dict(groups=3, padding="REFLECT")),
    "grouped patches": Case((2, 9, 8, 2), (4, 3), 24, dict(groups=2, strides=(4, 3))),
    "small groups": Case((2, 8, 11, 32), (3, 3), 32, dict(groups=8, padding=1)),
    "large groups": Case(
        (2, 7, 8, 32), (3, 2), 48, dict(groups=2, strides=2, padding="SAME_LOWER")
    ),
    "long 1-D": Case((1, 150, 2), (65,), 4, dict(groups=2, strides=3, padding=10)),
    "3-D grouped": Case(
        (2, 4, 5, 6, 4), (2, 3, 2), 6, dict(groups=2, strides=(1, 2, 2), padding=1)
    ),
    "3-D strided": Case((2, 9, 4, 5, 3), (2, 3, 2), 4, dict(strides=(1, 1, 2), padding=1)),
    "4-D": Case((1, 3, 4, 3, 5, 2), (2, 2, 1, 3), 3, dict(padding=(0, 1, 0, 1))),
    "transposed 4 stride 2": Case((2, 6, 7, 32), (4, 4), 16, dict(strides=2, padding=1), True),
    "transposed 3 stride 2": Case(
        (2, 5, 6, 8),
        (3, 3),
        16,
        dict(strides=2, padding=1, output_padding=1),
        True,
        ("NCHW", "IOHW"),
    ),
    "transposed grouped dilated": Case(
        (2, 5, 4, 4), (2, 3), 6, dict(groups=2, strides=(3, 2), dilation=2, padding="SAME"), True
    ),
    "transposed depthwise": Case((2, 9, 16), (5,), 16, dict(groups=16, strides=2), True),
    "transposed 3-D 2": Case((1, 3, 4, 5, 16), (2, 2, 2), 8, dict(strides=2), True),
    "transposed 3-D 4": Case((1, 3, 4, 3, 8), (4, 4, 4), 4, dict(strides=2, padding=1), True),
}


@pytest.mark.parametrize("name", CASES)
def test_values_gradients_and_containment(variant, lowering, name):
    case = CASES[name]
    run, arguments = case.compiled(lowering), case.arguments()
    expected = case.expected(*arguments)
    assert_convolution_close(run(*arguments), expected)

    # A CPU runs the weight gradient meant for cuDNN by multiplying other groups with zeros.
    inherited = is_cuda_form_on_a_cpu(variant) and case.groups > 1
    for poisoned, poison in [(0, np.nan), (1, np.inf), (3, np.inf)]:
        assert_contained(case, run, arguments, poisoned, poison, results=2 if inherited else 3)


def assert_contained(case, run, arguments, poisoned, poison, results):
    """One value that is not finite reaches what depends on it, and no other group or window.

    Padding and the gaps of a stride count as zeros, and zero times infinity is NaN. So a poisoned
    weight may fill its channel, and so may a weight gradient.
    """
    arguments = [argument.copy() for argument in arguments]
    arguments[poisoned][tuple(size // 2 for size in arguments[poisoned].shape)] = poison
    pairs = zip(run(*arguments)[:results], case.expected(*arguments))
    for number, (result, wanted) in enumerate(pairs):
        what = f"result {number} with {poison} in argument {poisoned}"
        reached, allowed = ~np.isfinite(result), ~np.isfinite(wanted)
        assert reached[allowed].all(), what
        if poisoned == 1 or number == 2 or jax.default_backend() != "cpu":
            # cuDNN's Winograd and FFT algorithms mix positions too.
            channels = channels_of(case, arguments, poisoned, number)
            allowed = np.broadcast_to(channels, allowed.shape)
        assert not reached[~allowed].any(), what


def channels_of(case, arguments, poisoned, number):
    """Which channels of result `number` share a channel with the poison."""
    pointwise = case._replace(
        shape=(1, 1, case.shape[-1]), window=(1,), options={"groups": case.groups}
    )
    shrunk = [
        argument.reshape(-1, *shape[-kept:]).sum(axis=0).reshape(shape)
        for argument, shape, kept in zip(arguments, pointwise.shapes, (1, 2, 1, 1))
    ]
    return ~np.isfinite(pointwise.expected(*shrunk)[number][0])
