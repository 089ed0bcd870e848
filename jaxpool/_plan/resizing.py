"""Where the outputs of a resized axis lie among its inputs, and how they weigh them."""

from dataclasses import dataclass
from fractions import Fraction

from jaxpool._plan.sizes import Size, ceil_div, is_static, larger

RADII = {"linear": 1, "cubic": 2, "sharp_cubic": 2, "lanczos3": 3, "lanczos5": 5}
"""Of each filter. Keys' cubic has a = -0.5, and PyTorch's sharp one -0.75."""

TABLE_LIMIT = 2**26
"""The most weights of an axis that repeat no earlier ones."""


@dataclass(frozen=True, slots=True)
class Scaling:
    """Outputs lie `step[0] / step[1]` inputs apart.

    If `centred`, the outer edges of the first input and output meet, and otherwise their centres.
    `filter` is one of `RADII`, "box", which weighs by whole-number overlaps, or a library's name
    followed by "_nearest", which rounds as that library does.
    """

    position: int
    size: Size
    outputs: Size
    step: tuple[Size, Size]
    filter: str
    centred: bool = True
    antialias: bool = False

    @property
    def copies(self) -> bool:
        return self.filter.endswith("nearest")

    @property
    def width(self) -> Size:
        """What a filter's unit measures, in `2 * step[1]`ths of an input."""
        return 2 * (larger(*self.step) if self.antialias else self.step[1])

    @property
    def reach(self) -> Size:
        """How far an output reads to each side, in the same units."""
        return sum(self.step) if self.filter == "box" else RADII[self.filter] * self.width

    @property
    def taps(self) -> Size:
        return 1 if self.copies else ceil_div(self.reach, self.step[1])


def scaling(
    position: int,
    size: Size,
    outputs: Size,
    method: str,
    convention: str = "jax",
    antialias: bool = True,
    align_corners: bool = False,
    scale: Fraction | None = None,
) -> Scaling | None:
    """What a library does along an axis, by `resize`'s names. None if that is nothing."""
    is_torch, centred = convention == "torch", not align_corners
    if align_corners:
        # PyTorch's antialiasing takes the spacing of aligned corners, but not their place.
        step, centred = (size - 1, outputs - 1), is_torch and antialias
        step = (0, 1) if outputs == 1 else step
    else:
        step = (scale.denominator, scale.numerator) if scale and is_torch else (size, outputs)
    if size == outputs and (step[0] == step[1] or (method == "linear" and not antialias)):
        return None
    if is_static(*step):
        step = Fraction(*step).as_integer_ratio()
    if method.startswith("nearest"):
        method, centred = f"{convention}_nearest", method == "nearest-exact" or not is_torch
    elif is_torch and method == "cubic" and not antialias:
        method = "sharp_cubic"
    filter = "box" if method == "area" else method
    return Scaling(position, size, outputs, step, filter, centred, antialias and filter in RADII)


@dataclass(frozen=True, slots=True)
class Resize:
    """`scalings` are in storage order. If `transposed`, it goes from the outputs to the inputs."""

    scalings: tuple[Scaling, ...]
    transposed: bool = False
    name: str = "resize"

    @property
    def sizes(self) -> dict[int, Size]:
        """Of the result, by position."""
        return {s.position: s.size if self.transposed else s.outputs for s in self.scalings}
