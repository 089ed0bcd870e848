"""The kernel gradient of a dilated convolution, as undilated ones on interleaved sub-images.

XLA does not hand the dilated form to cuDNN's kernel-gradient routines. Strides must be 1, and
the padding a multiple of the dilation.
"""

import functools
import itertools
import operator
from dataclasses import replace

from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._backends.convolution import (
    ConvProblem,
    Forms,
)
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import ONE_DEVICE, Method, Need
from jaxpool._backends.xla.convolution import conv_general
from jaxpool._backends.xla.convolution.tuning import DENSE_FLOATS
from jaxpool._backends.xla.padding import pad
from jaxpool._plan.axis import Axes, Axis, placed_axis
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import ceil_div


def kernel_gradient(x: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    """Sub-images of one size form a batch. Padding all alike would spread NaN between taps."""
    parts = []
    for residues in itertools.product(*map(_alike, plan.axes)):
        images, outputs = (_sub_images(a, plan.axes, residues, flags) for a in (x, g))
        axes = tuple(
            placed_axis(a.position, size, a.window, 1, 1, a.before // a.dilation, count)
            for a, size, count in zip(plan.axes, images.shape[1:], outputs.shape[1:])
        )
        part = conv_general.kernel_gradient(images, outputs, replace(plan, axes=axes), flags)
        parts.append(widened(part))
    return functools.reduce(operator.add, parts).astype(x.dtype)


def _alike(axis: Axis) -> list[range]:
    """The residues of the dilation, in runs whose sub-images have one size."""
    longer = axis.outputs % axis.dilation
    return [run for run in (range(longer), range(longer, axis.dilation)) if run]


def _sub_images(x: Array, axes: Axes, residues: tuple[range, ...], flags: Flags) -> Array:
    batch, *sizes, channels = x.shape
    edges = {a.position: (0, -size % a.dilation, 0) for a, size in zip(axes, sizes)}
    split = [n for a, size in zip(axes, sizes) for n in (ceil_div(size, a.dilation), a.dilation)]
    lengths = [ceil_div(size - r.start, a.dilation) for a, size, r in zip(axes, sizes, residues)]
    starts = [n for r in residues for n in (0, r.start)]
    limits = [n for length, r in zip(lengths, residues) for n in (length, r.stop)]
    blocks = pad(x, 0, edges, flags).reshape(batch, *split, channels)
    chosen = lax.slice(blocks, (0, *starts, 0), (batch, *limits, channels))
    last = chosen.ndim - 1
    return chosen.transpose(0, *range(2, last, 2), *range(1, last, 2), last).reshape(
        -1, *lengths, channels
    )


def splits_into_subimages(p: ConvProblem) -> bool:
    return p.is_dilated and all(
        a.stride == 1
        and a.before % a.dilation == a.after % a.dilation == 0
        and min(a.size, a.outputs) >= a.dilation
        for a in p.plan.axes
    )


METHOD = Method(
    "convolutions of sub-images",
    "XLA does not give the dilated form to cuDNN",
    Forms(kernel_gradient=kernel_gradient),
    Kind.KERNEL_GRADIENT,
    *DENSE_FLOATS,
    ONE_DEVICE,
    Need(splits_into_subimages, "it needs a dilation that divides the padding"),
)
