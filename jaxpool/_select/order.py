"""Every method, in the order in which they are tried, with the modes that try it.

A mode is a family of platforms, "several" for an export to more than one, or the `lowering` that
was asked for. Platforms that nothing is tuned for have "lax".
"""

from jaxpool._backends.apple import convolution as apple_convolution
from jaxpool._backends.apple import depthwise as apple_depthwise
from jaxpool._backends.apple import pooling as apple_pooling
from jaxpool._backends.apple import resizing as apple_resizing
from jaxpool._backends.apple import rows as apple_rows
from jaxpool._backends.cpu import convolution as cpu_convolution
from jaxpool._backends.cpu import pooling as cpu_pooling
from jaxpool._backends.cpu import sampling as cpu_sampling
from jaxpool._backends.cuda import convolution as cuda_convolution
from jaxpool._backends.cuda import dense_gradient
from jaxpool._backends.cuda import pooling as cuda_pooling
from jaxpool._backends.cuda import resizing as cuda_resizing
from jaxpool._backends.method import Method
from jaxpool._backends.xla import resizing
from jaxpool._backends.xla.boxes import taps
from jaxpool._backends.xla.convolution import (
    conv_general,
    dilated_subimages,
    fft,
    forward_only,
    im2col,
    integer_digits,
    matmul,
    per_group,
    row_by_row,
    segments,
    shifted_products,
    stems,
    subpixel,
)
from jaxpool._backends.xla.median import counting, network, sorting
from jaxpool._backends.xla.movement import copy_edges, copy_rows, elementwise, scatter_gather
from jaxpool._backends.xla.partitioner import convolution as partitioner
from jaxpool._backends.xla.patches import folding, unfolding
from jaxpool._backends.xla.pooling import gradients, means, reduce_window, slices, winners

CPU, GPU, SEVERAL, APPLE, LAX = ({mode} for mode in ("cpu", "gpu", "several", "apple", "lax"))
ALL = CPU | GPU | SEVERAL | APPLE | LAX


def _tried(modes: set[str], *methods: Method) -> dict[Method, set[str]]:
    return dict.fromkeys(methods, modes)


ORDER = {
    # Pooling
    **_tried(GPU, *cuda_pooling.METHODS),
    **_tried(ALL, means.IN_STEPS),
    **_tried(CPU, *cpu_pooling.METHODS, reduce_window.BARELY_OVERLAPPING),
    **_tried(APPLE, *apple_pooling.METHODS),
    **_tried(LAX, reduce_window.PLAIN),
    **_tried(GPU, reduce_window.STRIDED, winners.ONE_PASS),
    **_tried(ALL, *slices.METHODS, *winners.METHODS, *gradients.SCATTERS),
    **_tried(ALL - LAX, gradients.SPREAD_BY_PHASES),
    **_tried(ALL, *gradients.SPREADS),
    # Convolution. No later method takes segments.
    **_tried(CPU, cpu_convolution.WITHIN_SEGMENTS),
    **_tried(ALL, segments.METHOD),
    **_tried(ALL, integer_digits.METHOD),
    **_tried(CPU, fft.METHOD, *cpu_convolution.METHODS),
    **_tried(GPU, cuda_convolution.METHOD, dense_gradient.METHOD),
    **_tried(CPU | GPU, shifted_products.METHOD),
    **_tried(CPU, row_by_row.METHOD, matmul.PER_GROUP, shifted_products.IN_TURNS),
    **_tried(CPU | GPU, im2col.SHARDED_GROUPS),
    **_tried(ALL, *partitioner.METHODS),
    **_tried(CPU | GPU, per_group.METHOD),
    **_tried(GPU, dilated_subimages.METHOD, stems.METHOD, matmul.ON_PLANES),
    **_tried(CPU | GPU, matmul.METHOD),
    **_tried(CPU | GPU | SEVERAL, *subpixel.METHODS),
    **_tried(CPU, im2col.BY_DEPTH),
    **_tried(APPLE, *apple_depthwise.METHODS, apple_convolution.METHOD),
    **_tried(ALL, *forward_only.METHODS, *conv_general.METHODS),
    # Resizing, patches, medians and boxes
    **_tried(CPU, *cpu_sampling.METHODS),
    **_tried(GPU, cuda_resizing.METHOD),
    **_tried(ALL, resizing.BY_SLICES),
    **_tried(APPLE, apple_resizing.METHOD),
    **_tried(ALL, *resizing.BY_GATHERS),
    **_tried(ALL, unfolding.BY_RESHAPE),
    **_tried(CPU, unfolding.BY_GATHER),
    **_tried(ALL, *unfolding.BY_SELECTS, *folding.METHODS),
    **_tried(ALL - LAX, network.METHOD),
    **_tried(ALL, *counting.IN_LOOPS),
    **_tried(CPU, counting.ON_PATCHES),
    **_tried(ALL, *sorting.METHODS, *taps.METHODS, taps.GRIDS),
    # Moving data
    **_tried(APPLE, apple_rows.METHOD),
    **_tried(ALL, *copy_rows.METHODS, copy_edges.BY_SELECTS),
    **_tried(CPU, copy_edges.BY_TABLE),
    **_tried(ALL, *copy_edges.METHODS, *scatter_gather.METHODS, *elementwise.METHODS),
}
