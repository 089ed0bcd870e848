"""The convolution rows."""

from collections.abc import Iterator
from typing import NamedTuple

import torch.nn.functional as F
from jax import lax

import jaxpool as jp
from benchmarks.case import Case, Scale


class Workload(NamedTuple):
    """A `special` row stays float32 on the GPU, and has a smaller batch there."""

    name: str
    batch: int
    inputs: int
    outputs: int
    side: int
    window: int
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    rank: int = 2
    transposed: bool = False
    special: bool = False


WORKLOADS = [
    Workload("dense 3", 8, 64, 64, 56, 3),
    Workload("dense 3, stride 2", 8, 128, 128, 56, 3, 2),
    Workload("stem 7, stride 2", 8, 3, 64, 224, 7, 2),
    Workload("pointwise", 8, 256, 64, 56, 1),
    Workload("dense 3, dilation 6", 8, 128, 128, 33, 3, dilation=6),
    Workload("depthwise 3", 8, 144, 144, 56, 3, groups=144),
    Workload("depthwise 7", 8, 96, 96, 56, 7, groups=96),
    Workload("depthwise 3, stride 2", 8, 96, 96, 112, 3, 2, groups=96),
    Workload("32 groups, 3", 8, 128, 128, 56, 3, groups=32),
    Workload("depthwise 3, dilation 4", 4, 256, 256, 64, 3, dilation=4, groups=256, special=True),
    Workload("depthwise 1-D, 4", 4, 1024, 1024, 2048, 4, groups=1024, rank=1, special=True),
    Workload("transposed 4, stride 2", 4, 128, 64, 32, 4, 2, transposed=True, special=True),
    Workload("transposed 3-D 2, stride 2", 1, 64, 32, 16, 2, 2, 1, 1, 3, True, True),
    Workload("transposed 3-D 4, stride 2", 1, 32, 16, 16, 4, 2, 1, 1, 3, True, True),
]


CHANNELS_FIRST = (
    "dense 3",
    "pointwise",
    "depthwise 3",
    "depthwise 1-D, 4",
    "transposed 4, stride 2",
)


def cases(scale: Scale) -> Iterator[Case]:
    yield from (conv_case(scale, w, False) for w in WORKLOADS)
    yield from (conv_case(scale, w, True) for w in WORKLOADS if w.name in CHANNELS_FIRST)


def stock_conv(x, kernel, stride, padding, dilation=1, groups=1, transposed=False, layouts=None):
    """`layouts` are those of `x` and of `kernel`. Channels are last unless they say otherwise."""
    rank = x.ndim - 2
    layout, kernel_layout = layouts or _layouts(rank, transposed, channels_first=False)
    spacing = None
    if transposed:
        axes = [axis for axis, letter in enumerate(kernel_layout) if letter not in "IO"]
        kernel = lax.rev(kernel, axes)
        spacing, stride, padding = (stride,) * rank, 1, kernel.shape[axes[0]] - 1 - padding
    geometry = (stride,) * rank, [(padding, padding)] * rank, spacing, (dilation,) * rank
    return lax.conv_general_dilated(x, kernel, *geometry, (layout, kernel_layout, layout), groups)


def _layouts(rank: int, transposed: bool, channels_first: bool) -> tuple[str, str]:
    """Of the input and of the kernel. Channels first, both are PyTorch's."""
    letters = "DHW"[-rank:]
    if channels_first:
        return f"NC{letters}", ("IO" if transposed else "OI") + letters
    return f"N{letters}C", f"{letters}IO"


def conv_case(scale: Scale, w: Workload, channels_first: bool) -> Case:
    batch = scale.batch(w.batch, 8 if w.special else 16)
    side = min(w.side, 12 if w.rank < 3 else 6) if scale.quick else w.side
    padding = (w.window - w.stride) // 2 if w.transposed else (w.window - 1) * w.dilation // 2
    ours = jp.conv_transpose if w.transposed else jp.conv
    theirs = getattr(F, f"conv{'_transpose' * w.transposed}{w.rank}d")
    options = {"dilation": w.dilation, "groups": w.groups}
    layout, kernel_layout = layouts = _layouts(w.rank, w.transposed, channels_first)
    torch_layouts = _layouts(w.rank, w.transposed, channels_first=True)
    named = {"layout": layout, "kernel_layout": kernel_layout}
    sizes = {"N": batch, "C": w.inputs, "I": w.inputs // w.groups, "O": w.outputs}
    if channels_first:
        group = "channels-first convolution"
    elif w.groups == 1 and not w.transposed:
        group = "dense convolution"
    else:
        group = "depthwise, grouped and transposed convolution"
    depthwise = w.name.startswith("depthwise") and not channels_first
    plain = scale.gpu and w.rank == 2 and w.dilation == 1  # where cuDNN has kernels of its own
    return Case(
        group=group,
        name=f"{w.name}; {batch}x{w.inputs}>{w.outputs}x{side}" + f" {layout}" * channels_first,
        shapes=[
            tuple(sizes.get(letter, side) for letter in layout),
            tuple(sizes.get(letter, w.window) for letter in kernel_layout),
        ],
        ours=lambda how, x, k: ours(
            x, k, None, w.stride, padding, lowering=how, **options, **named
        ),
        lax=lambda x, k: stock_conv(
            x, k, w.stride, padding, w.dilation, w.groups, w.transposed, layouts
        ),
        torch=lambda x, k: theirs(x, k, None, w.stride, padding, **options),
        to_torch=[tuple(map(mine.index, torch)) for mine, torch in zip(layouts, torch_layouts)],
        from_torch=tuple(map(torch_layouts[0].index, layout)),
        dtype="bfloat16" if scale.gpu and not w.special else "float32",
        distributions=[(0, 1), (0, (w.window**w.rank * sizes["I"]) ** -0.5)],
        tags=("depthwise",) * depthwise + ("undilated 2-D depthwise",) * (depthwise and plain),
    )
