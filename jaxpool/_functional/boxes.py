"""Pooling over boxes that are data."""

import math

from jax import Array
from jax.typing import ArrayLike

from jaxpool._arguments.arrays import array
from jaxpool._arguments.geometry import check_index_range
from jaxpool._arguments.layouts import layout_for_sizes
from jaxpool._arguments.values import Sizes, flag, integer, lowering_name, per_axis, real
from jaxpool._ops import boxes as operations
from jaxpool._plan.sizes import Shape, surely_at_least


def roi_align(
    x: ArrayLike,
    boxes: ArrayLike,
    output_size: Sizes,
    *,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 2,
    aligned: bool = True,
    layout: str | None = None,
    lowering: str = "auto",
) -> Array:
    """Each box cut into `output_size` bins, which average bilinear samples, as in torchvision.

    Samples more than a pixel outside the image count as 0. The result is differentiable in `x` and
    in `boxes`. Integers give float32.

    Args:
        x: Images, with the two windowed axes `H` and `W`.
        boxes: `(*batch, R, 4)`: for each image `R` boxes as `x1, y1, x2, y2`. They may be traced.
        output_size: The number of bins: an integer, or one per axis in the layout's order.
        spatial_scale: What the coordinates are multiplied by, such as 1/16 for features at a
            sixteenth of the resolution.
        sampling_ratio: Samples per bin along each axis. With 0 or less, a bin has as many as it
            is pixels long, rounded up.
        aligned: Pixel `i` has its centre at `i + 0.5`. Otherwise it is at `i`, and a box is at
            least one pixel wide and high.
        layout: As in `max_pool`.
        lowering: As in `max_pool`.

    Returns:
        An array in `x`'s layout, with an axis of boxes after the batch axes.

    Examples:
        >>> import jaxpool as jp
        >>> image = [[0, 1, 2, 3], [4, 5, 6, 7]]
        >>> jp.roi_align(image, [[0, 0, 4, 2]], (1, 2), layout="HW").tolist()
        [[[2.5, 4.5]]]
    """
    x, boxes = array("x", x), array("boxes", boxes)
    parsed = layout_for_sizes(layout, x.shape, "output_size", output_size)
    if len(parsed.windowed) != 2 or parsed.letters not in ("", "HW", "WH"):
        raise ValueError(
            "roi_align needs the two windowed axes H and W, got "
            f"layout={layout!r} and output_size={output_size!r}"
        )
    step = -1 if parsed.letters == "WH" else 1
    rows, columns = per_axis("output_size", output_size, 2)[::step]
    sizes = tuple(x.shape[position] for position in parsed.windowed)
    if any(surely_at_least(0, size) for size in sizes):
        raise ValueError(f"the images have size {sizes}; they need at least one pixel")
    check_index_range("an input of windowed size", sizes)
    check_index_range("output_size", (rows, columns))
    scale = real("spatial_scale", spatial_scale)
    if not 0 < scale < math.inf:
        raise ValueError(f"spatial_scale must be finite and above 0, got {scale}")
    ratio = max(integer("sampling_ratio", sampling_ratio, None), 0)
    check_index_range("at this sampling_ratio, a bin's grid of taps", (2 * ratio, 2 * ratio))
    sampling = operations.Sampling((rows, columns), scale, ratio, flag("aligned", aligned))

    batch = parsed.batch(x.ndim)
    _check_boxes(boxes, tuple(x.shape[axis] for axis in batch))
    order = parsed._replace(windowed=parsed.windowed[::step]).channels_last(x.ndim)
    box_axis = batch[-1] + 1 if batch else 0
    return operations.roi_align(x, boxes, order, box_axis, sampling, lowering_name(lowering))


def _check_boxes(boxes: Array, batch: Shape) -> None:
    if boxes.dtype == bool:
        raise TypeError("boxes must be floats or integers, got bool")
    if boxes.ndim != len(batch) + 2 or boxes.shape[:-2] != batch or boxes.shape[-1] != 4:
        wanted = ", ".join(map(str, (*batch, "R", 4)))
        indexed = "; group torchvision's (K, 5) rows by their image" * (boxes.shape[-1:] == (5,))
        raise ValueError(
            f"boxes must have shape ({wanted}), which is R boxes as x1, y1, x2, y2 for each image, "
            f"got {boxes.shape}{indexed}"
        )
