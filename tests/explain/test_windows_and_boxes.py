"""`explain` on `unfold`, `fold`, `median_pool`, `blur_pool` and `roi_align`."""

import jax
import numpy as np
import pytest

import jaxpool as jp

X, BOXES = np.ones((2, 9, 8, 3), np.float32), np.ones((2, 5, 4), np.float32)


@pytest.mark.parametrize(
    ("fn", "rows"),
    [
        (lambda x, _: jp.unfold(x, 3), {"unfold": 0, "unfold gradient": 2 * 7 * 6 * 3 * 9}),
        (lambda x, _: jp.fold(x, 11, layout="NWC"), {"fold": X.size, "fold gradient": 0}),
        (
            lambda x, _: jp.median_pool(x, 3),
            dict.fromkeys(["median_pool", "median_pool gradient"], 2 * 3 * 2 * 3 * 9),
        ),
        (
            lambda x, _: jp.blur_pool(x, 2, 1),
            dict.fromkeys(["blur_pool", "blur_pool input gradient"], 2 * (2 * 8 * 7 * 3) * 4),
        ),
        (
            lambda x, boxes: jp.roi_align(x, boxes, 7),
            dict.fromkeys(
                ["roi_align", "roi_align input gradient", "roi_align box gradient"],
                2 * (2 * 5 * 7 * 7 * 3) * 16,
            ),
        ),
    ],
)
def test_names_and_flops(fn, rows):
    report = jp.explain(jax.value_and_grad(lambda *a: fn(*a).sum(), (0, 1)), X, BOXES)
    assert {operation.name: operation.flops for operation in report} == rows


def test_geometry_and_methods():
    (patches,) = jp.explain(jp.unfold, X, (3, 2), 2, dilation=(2, 1), platform="cpu")
    assert (patches.effective_window, patches.output_shape) == ((5, 2), (2, 3, 4, 3, 3, 2))
    assert patches.unread == ((1, 3, 5, 7), ())
    assert ("gather", "the windows are dilated") in patches.declined
    (median,) = jp.explain(jp.median_pool, X, 8, platform="METAL")
    assert median.lowering == "unfold and sort"
    assert median.declined[0] == ("sorting network", "the window is large")
