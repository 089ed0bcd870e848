"""Pooling and its gradients by the CUDA kernels."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._backends.cuda import launcher
from jaxpool._backends.cuda.sliding import (
    UNIT,
    Images,
    ThreadTile,
    axis_type,
    declarations,
    sliding,
)
from jaxpool._plan.axis import input_shape, output_shape, placed_axis
from jaxpool._plan.finished_sum import FinishedSum
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import Shape, Size, around, ceil_div

FILES = {
    Kind.WINDOW_SUM: "sum",
    Kind.WINDOW_SPREAD: "sum",
    Kind.WINDOW_EXTREME: "extreme",
    Kind.WINDOW_WINNER: "winner",
    Kind.SCATTER_WINNERS: "scatter",
}
_BACKWARD = (Kind.WINDOW_SPREAD, Kind.SCATTER_WINNERS)


def images_of(kind: Kind, plan: Pool, shape: Shape, dtype: Any, moved: bool) -> Images:
    """The channels of `moved` images are the axis before the windowed ones."""
    batch = around(shape, plan.axes[0].position)[0]
    channels = around(shape, plan.axes[-1].position)[2]
    if moved:
        batch, channels, _ = around(shape, plan.axes[0].position - 1)
    return Images.of(batch, plan.axes, channels, dtype, kind in _BACKWARD)


def with_rows_together(images: Images) -> Images:
    """Planes of one row as two tall ones, so that a thread can take several rows."""
    if not (images.is_planar and images.down == UNIT):
        return images
    planes = math.gcd(images.batch, 2)
    rows = images.batch // planes
    return images._replace(batch=planes, down=placed_axis(UNIT.position, rows, 1, 1, 1, 0, rows))


def pooling_kernel(kind: Kind, plan: Pool, images: Images, tile: ThreadTile) -> launcher.Kernel:
    counted = _counted(plan)
    padding = [counted.get(axis.position, (0, 0)) for axis in (images.down, images.across)]
    reduction = f"Reduction::{plan.reduction}"
    return sliding(FILES[kind], images, tile, padding, kMean=bool(counted), kReduction=reduction)


def rolling_kernel(plan: Pool, images: Images, run: int, group: int, runs: int) -> launcher.Kernel:
    """A block has `runs` threads for each of `group` channels, and each makes `run` results."""
    (axis,), counted = plan.axes, _counted(plan)
    stated = declarations(
        images.dtype,
        Along=axis_type(axis, counted.get(axis.position, (0, 0))),
        kChannels=images.channels,
        kBackward=images.backward,
        kMean=bool(counted),
        kReduction=f"Reduction::{plan.reduction}",
        kRun=run,
        kGroup=group,
    )
    stretches = ceil_div(axis.size if images.backward else axis.outputs, run * runs)
    blocks = images.batch * stretches * ceil_div(images.channels, group)
    return launcher.Kernel("rolling", stated, blocks, runs * group)


def call(kernel: launcher.Kernel, kind: Kind, plan: Pool, x: Array, *winners: Array) -> Any:
    shape = (input_shape if kind in _BACKWARD else output_shape)(x.shape, plan.axes)
    types = [x.dtype, "uint8"] if kind is Kind.WINDOW_WINNER else [x.dtype]
    results = launcher.call(kernel, [jax.ShapeDtypeStruct(shape, t) for t in types], x, *winners)
    return results if len(results) > 1 else results[0]


def call_channels_last(kernel: launcher.Kernel, kind: Kind, plan: Pool, *planes: Array) -> Any:
    """`call` for a kernel of `moved` images. The transposes cancel those that XLA gives cuDNN."""
    moved = plan.over(tuple(replace(axis, position=axis.position - 1) for axis in plan.axes))
    results = call(kernel, kind, moved, *(jnp.moveaxis(array, -3, -1) for array in planes))
    return jax.tree.map(lambda result: jnp.moveaxis(result, -1, -3), results)


def _counted(plan: Pool) -> dict[int, tuple[Size, Size]]:
    counted = plan.counted if isinstance(plan, FinishedSum) else ()
    return {axis.position: padding for axis, padding in zip(plan.axes, counted)}
