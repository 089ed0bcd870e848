"""The mean of equal whole numbers is that number, though XLA divides by way of a reciprocal."""

from functools import partial

import jax
import numpy as np
import pytest
from jax import export

import jaxpool as jp
from tests.support.arrays import assert_close, normal

VALUES = np.float32([1, 3, 7, 100, 255, -41])
MEANS = {
    "11x11": ((22, 33), partial(jp.avg_pool, window=(11, 11))),
    "41 in a row": ((1, 200), partial(jp.avg_pool, window=(1, 41), strides=1)),
    "edges": ((19, 17), partial(jp.avg_pool, window=(7, 9), strides=1, padding="SAME")),
    "masked": ((22, 33), partial(jp.avg_pool, window=(11, 11), where=normal((22, 33, 1)) > 0)),
    "adaptive": ((47, 83), partial(jp.adaptive_avg_pool, output_size=(1, 3))),
    "sums beyond float32": ((401, 307), partial(jp.avg_pool, window=(401, 307))),
    "adaptive, beyond float32": ((501, 611), partial(jp.adaptive_avg_pool, output_size=(1, 2))),
}


@pytest.mark.parametrize("name", MEANS)
def test_equal_whole_numbers(lowering, name):
    sizes, mean = MEANS[name]
    means = np.asarray(mean(np.broadcast_to(VALUES, (*sizes, len(VALUES))), lowering=lowering))
    np.testing.assert_array_equal(means, np.broadcast_to(VALUES, means.shape))


def test_bytes_and_symbolic_sizes():
    shape = jax.ShapeDtypeStruct(export.symbolic_shape("h, w, 1"), np.uint8)
    means = jax.jit(lambda x: [jp.avg_pool(x, (11, 11)), jp.adaptive_avg_pool(x, (1, 1))])
    for mean in export.export(means)(shape).call(np.full((11, 11, 1), 255, np.uint8)):
        assert mean.item() == 255


def test_a_box_of_whole_pixels_has_a_sample_for_each():
    x = normal((1, 70, 70, 1))
    boxes = np.float32([[[0, 0, 7 * n, 7 * n] for n in range(1, 11)]])
    for n, bins in enumerate(jp.roi_align(x, boxes, 7, sampling_ratio=0, aligned=True)[0], 1):
        assert_close(bins, jp.avg_pool(x[:, : 7 * n, : 7 * n], n)[0])
