"""The kernels in which each thread slides a window down a strip of columns."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxpool._backends import kernels
from jaxpool._backends.cuda import launcher, machine
from jaxpool._backends.method import STATIC, Need
from jaxpool._plan.axis import Axes, Axis, placed_axis
from jaxpool._plan.sizes import Size, ceil_div

THREADS = 128
"""In a block of a sliding kernel."""
_ENOUGH_THREADS = 256
"""For a multiprocessor."""
_SECTOR_BYTES = 32
_VECTOR_BYTES = 16
_TYPES = ("float32", "bfloat16", "float16")
PRESENT = (
    *kernels.needs(
        Need(lambda p: p.target.platforms == ("cuda",), "it is for NVIDIA's GPUs"),
        Need(lambda _: not launcher.absence(), lambda: launcher.absence()),
    ),
    Need(lambda p: p.operands[0].dtype.name in _TYPES, f"it takes {', '.join(_TYPES)}"),
)
USABLE: tuple[Need, ...] = (*PRESENT, STATIC)
UNIT = placed_axis(0, 1, 1, 1, 1, 0, 1)


class Images(NamedTuple):
    """Arrays as the sliding kernels see them: (batch, down, across, channels).

    With one channel they are planar. `backward` kernels make inputs from outputs.
    """

    batch: int
    down: Axis
    across: Axis
    channels: int
    dtype: Any
    backward: bool

    @classmethod
    def of(cls, batch: int, axes: Axes, channels: int, dtype: Any, backward: bool) -> "Images":
        """A lone axis runs across where it is contiguous, and otherwise down."""
        if len(axes) == 1:
            axes = (UNIT, *axes) if channels == 1 else (*axes, UNIT)
        return cls(batch, axes[0], axes[1], channels, dtype, backward)

    @property
    def elements(self) -> int:
        """Of the inputs or the outputs, whichever are more along each axis."""
        lengths = (max(a.size, a.outputs) for a in (self.down, self.across))
        return int(self.batch * math.prod(lengths) * self.channels)

    @property
    def fits_32_bits(self) -> bool:
        """Kernels number their threads, and the elements of a padded image, in 32 bits."""
        extents = (a.size + abs(a.before) + a.reach for a in (self.down, self.across))
        return bool(self.elements < 2**31 and math.prod(extents) * self.channels < 2**30)

    @property
    def is_planar(self) -> bool:
        return self.channels == 1

    @property
    def width(self) -> int:
        """Of the result."""
        return int(self.across.size if self.backward else self.across.outputs)

    @property
    def aligned_columns(self) -> int:
        """How many pixels of a planar result one instruction can write."""
        return math.gcd(self.width, _VECTOR_BYTES // self.dtype.itemsize)

    @property
    def fills_sectors(self) -> bool:
        """Whether a row is long enough that neighbouring threads read neighbouring memory."""
        return bool(self.across.size * self.channels * self.dtype.itemsize >= _SECTOR_BYTES)

    @property
    def steps(self) -> int:
        """How many it takes to slide down a whole image."""
        a = self.down
        last, first = (a.size - 1 + a.before) // a.stride, a.before // a.stride
        return int(last - first + 1 if self.backward else a.outputs)

    @property
    def warm_up(self) -> int:
        """The steps before a strip's first result."""
        return int(ceil_div(self.down.span, self.down.stride) - 1)


class ThreadTile(NamedTuple):
    """A thread's share: `lanes` channels or planes of `columns`, for `steps` steps.

    Its loads run `ahead` steps ahead. An `unrolled` loop does no work on rows of other strips, and
    one that `skips_padding` does none on rows outside the image. Its registers are limited so
    that `resident` blocks share a multiprocessor.
    """

    lanes: int
    columns: int
    steps: int
    ahead: int
    unrolled: bool = False
    skips_padding: bool = False
    resident: int = 0

    def fitted(self, images: Images) -> "ThreadTile":
        """The nearest that the kernels take, with strips of nearly equal length."""
        lanes = math.gcd(self.lanes, images.batch if images.is_planar else images.channels)
        whole = images.across.stride if images.backward else 1
        columns = ceil_div(min(self.columns, images.width), whole) * whole
        steps = ceil_div(images.steps, ceil_div(images.steps, self.steps))
        ahead = min(self.ahead, steps + images.warm_up)
        return self._replace(lanes=lanes, columns=columns, steps=steps, ahead=ahead)

    def filling(self, images: Images) -> "ThreadTile":
        """`fitted`, with shorter strips where long ones would leave much of the GPU idle."""
        tile = self.fitted(images)
        while tile.workers(images) < _ENOUGH_THREADS * machine.multiprocessors() and tile.steps > 2:
            tile = tile._replace(steps=ceil_div(tile.steps, 2)).fitted(images)
        return tile

    def strips(self, images: Images) -> int:
        """For each vector of channels."""
        each = ceil_div(images.steps, self.steps) * ceil_div(images.width, self.columns)
        return int(images.batch // (self.lanes if images.is_planar else 1) * each)

    def workers(self, images: Images) -> int:
        return self.strips(images) * (1 if images.is_planar else images.channels // self.lanes)


def sliding(
    name: str,
    images: Images,
    tile: ThreadTile,
    counted: Sequence[tuple[Size, Size]] = ((0, 0), (0, 0)),
    **more: bool | int | str,
) -> launcher.Kernel:
    """One of the kernels that include sliding.cuh, with a thread for each strip."""
    stated = declarations(
        images.dtype,
        Down=axis_type(images.down, counted[0]),
        Across=axis_type(images.across, counted[1]),
        kImages=images.batch,
        kChannels=images.channels,
        kBackward=images.backward,
        kLanes=tile.lanes,
        kTile=tile.columns,
        kSteps=tile.steps,
        kStrips=ceil_div(images.steps, tile.steps),
        kAhead=tile.ahead,
        kUnrolled=tile.unrolled,
        kSkipsPadding=tile.skips_padding,
        **more,
    )
    blocks = math.ceil(tile.workers(images) / THREADS)
    return launcher.Kernel(name, stated, blocks, THREADS, tile.resident)


def axis_type(a: Axis, counted: tuple[Size, Size] = (0, 0)) -> str:
    """`counted` is the padding that a mean's divisor includes."""
    numbers = (a.size, a.window, a.stride, a.dilation, a.before, a.outputs)
    return f"Axis<{', '.join(map(str, (*numbers, -counted[0], a.size + counted[1])))}>"


def declarations(dtype: Any, **values: bool | int | str) -> tuple[str, ...]:
    """Names that start with `k` are constants, and the others types."""
    return tuple(
        f"{'constexpr auto' if name[0] == 'k' else 'using'} {name} = "
        f"{str(value).lower() if isinstance(value, bool) else value};"
        for name, value in {"Element": dtype.name.capitalize(), **values}.items()
    )
