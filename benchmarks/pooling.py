"""The pooling rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import torch.nn.functional as F
from jax import lax

import jaxpool as jp
from benchmarks.case import Case, Scale

# kind, window, stride, padding, batch, channels, side
WORKLOADS = [
    ("max", 3, 2, 1, 8, 64, 112),
    ("max", 2, 2, 0, 8, 64, 112),
    ("max", 3, 1, 1, 8, 256, 28),
    ("max", 5, 1, 2, 8, 512, 20),
    ("max", 13, 1, 6, 4, 512, 20),
    ("avg", 3, 1, 1, 8, 256, 35),
    ("avg", 2, 2, 0, 8, 128, 56),
]


def cases(scale: Scale) -> Iterator[Case]:
    workloads = [WORKLOADS[0], WORKLOADS[-1]] if scale.quick else WORKLOADS
    rows = [pool_case(scale, layout, *row) for row in workloads for layout in ("NHWC", "NCHW")]
    yield from rows
    yield from (replace(row, group="pooling, forward", train=False, tags=()) for row in rows)
    if scale.gpu:
        yield from (replace(row, group=f"{row.group}, bfloat16", dtype="bfloat16") for row in rows)
    transformed = [replace(row, tags=()) for row in rows[: 1 if scale.quick else 6]]
    for row in transformed:
        yield replace(row, group="max pooling under vmap", **_both_sides(row, jax.vmap))
    for row in transformed:
        yield replace(row, group="max pooling inside scan", **_both_sides(row, _scanned))
    for kind in ("max", "avg"):
        for window in (256,) if scale.quick else (256, 1024, 4096):
            yield rolling_case(scale, kind, window)


def _scanned(pool):
    return lambda xs: lax.map(pool, xs)


def _both_sides(row: Case, transform) -> dict:
    batch, *rest = row.shapes[0]
    steps = 2 - batch % 2
    shapes = [(steps, batch // steps, *rest)]

    def ours(lowering, xs):
        return transform(partial(row.ours, lowering))(xs)

    return {"shapes": shapes, "ours": ours, "lax": transform(row.lax), "torch": None}


def stock_pool(kind, x, windows, strides, padding):
    if kind == "max":
        return lax.reduce_window(x, -np.inf, lax.max, windows, strides, padding)
    return lax.reduce_window(x, 0.0, lax.add, windows, strides, padding) / int(np.prod(windows))


def _ours(kind, x, *geometry, **options):
    if kind == "max":
        return jp.max_pool(x, *geometry, **options)
    return jp.avg_pool(x, *geometry, **options, count_include_pad=True)


def pool_case(scale, layout, kind, window, stride, padding, batch, channels, side) -> Case:
    def per_axis(windowed, other):
        return tuple(windowed if letter in "HW" else other for letter in layout)

    sizes = {"N": scale.batch(batch), "C": scale.channels(channels), "H": side, "W": side}
    geometry = per_axis(window, 1), per_axis(stride, 1), per_axis((padding, padding), (0, 0))
    tags = ("channels last",) * (layout == "NHWC") + ("windows up to 5",) * (window <= 5)
    return Case(
        group=f"{'max' if kind == 'max' else 'average'} pooling",
        name=f"{kind} {window}, stride {stride}; {sizes['N']}x{sizes['C']}x{side} {layout}",
        shapes=[tuple(sizes[letter] for letter in layout)],
        ours=lambda how, x: _ours(kind, x, window, stride, padding, layout=layout, lowering=how),
        lax=lambda x: stock_pool(kind, x, *geometry),
        torch=lambda x: getattr(F, f"{kind}_pool2d")(x, window, stride, padding),
        to_torch=[tuple(map(layout.index, "NCHW"))],
        from_torch=tuple(map("NCHW".index, layout)),
        tags=tags if kind == "max" else (),
    )


def rolling_case(scale, kind, window) -> Case:
    batch, length = scale.batch(16), 8192 if scale.quick else 65536
    return Case(
        group="rolling windows, forward",
        name=f"{kind} {window}; {batch}x{length}",
        shapes=[(batch, length)],
        ours=lambda how, x: _ours(kind, x, window, 1, layout="NL", lowering=how),
        lax=lambda x: stock_pool(kind, x, (1, window), (1, 1), "VALID"),
        torch=lambda x: getattr(F, f"{kind}_pool1d")(x, window, 1),
        to_torch=[(0, 1)],
        from_torch=(0, 1),
        train=False,
        tags=("window 1,024",) * (window == 1024),
    )
