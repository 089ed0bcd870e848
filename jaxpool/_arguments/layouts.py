"""Layout strings, which say what each axis of an array is."""

from typing import Any, NamedTuple

from jaxpool._arguments.values import is_sequence
from jaxpool._plan.sizes import Shape

_WINDOWED = "DHWL"


class Layout(NamedTuple):
    """Positions count from the end. `letters` names the windowed axes, if the user did."""

    windowed: tuple[int, ...]
    channels: int | None
    letters: str = ""

    def name(self, index: int, rank: int) -> str:
        return self.letters[index] if self.letters else str(self.windowed[index] + rank)

    def batch(self, rank: int) -> list[int]:
        return [axis for axis in range(rank) if axis - rank not in (*self.windowed, self.channels)]

    def channels_last(self, rank: int) -> tuple[int, ...]:
        """The axes in the order batch, windowed, channels."""
        others = (at + rank for at in (*self.windowed, self.channels) if at is not None)
        return (*self.batch(rank), *others)


def data_layout(layout: Any, shape: Shape, name: str, count: int | None, value: Any) -> Layout:
    """Read `layout` for an input of `shape`.

    The argument `name`, given as `value`, says that there are `count` windowed axes, or nothing.
    """
    if layout is None:
        return _channels_last(shape, name, count, value)
    letters = _letters("layout", layout, "NC" + _WINDOWED, '"NHWC" or "NCL"')
    windowed = "".join(letter for letter in letters if letter in _WINDOWED)
    if not windowed:
        raise ValueError(f"layout {layout!r} names no windowed axis; use D, H, W or L")
    any_batch = letters.startswith("N")
    if len(shape) < len(letters) - 1 if any_batch else len(shape) != len(letters):
        needed = f"at least {len(letters) - 1}" if any_batch else len(letters)
        advice = "" if any_batch else "; a leading N stands for any number of batch axes"
        raise ValueError(
            f"layout {layout!r} needs an input of rank {needed}, got shape {shape}{advice}"
        )
    positions = {letter: index - len(letters) for index, letter in enumerate(letters)}
    return Layout(tuple(positions[letter] for letter in windowed), positions.get("C"), windowed)


def layout_for_sizes(layout: Any, shape: Shape, name: str, sizes: Any) -> Layout:
    return data_layout(layout, shape, name, len(sizes) if is_sequence(sizes) else None, sizes)


def kernel_positions(kernel_layout: Any, data: Layout, shape: Shape) -> tuple[int, ...]:
    """The kernel's axis for each windowed axis of the data, then its I and O axes."""
    rank = len(data.windowed) + 2
    if len(shape) != rank:
        raise ValueError(
            f"kernel must have rank {rank} for windowed axes {data.letters}, got shape {shape}"
        )
    if kernel_layout is None:
        if data.channels != -1:
            raise ValueError(
                "kernel_layout is required when channels are not last, since a guess could "
                f'misread the weights: PyTorch\'s are "OI{data.letters}" ("IO{data.letters}" when '
                f'transposed) and Flax\'s "{data.letters}IO"'
            )
        return tuple(range(-rank, 0))
    letters = _letters("kernel_layout", kernel_layout, "IO" + _WINDOWED, '"HWIO" or "OIHW"')
    own = "".join(letter for letter in _WINDOWED if letter in letters)
    wanted = (data.letters if len(data.letters) > 1 else own) + "IO"
    if len(letters) != rank or set(letters) != set(wanted):
        example = data.letters or _WINDOWED[max(5 - rank, 0) :][: rank - 2]
        raise ValueError(
            f'kernel_layout must be the letters of "{example}IO" in some order for a kernel of '
            f"shape {shape}, got {kernel_layout!r}"
        )
    return tuple(letters.index(letter) - rank for letter in wanted)


def _letters(name: str, layout: Any, allowed: str, example: str) -> str:
    if not isinstance(layout, str):
        raise TypeError(f"{name} must be a string such as {example}, got {layout!r}")
    letters = layout.upper()
    if not set(letters) <= set(allowed) or len(set(letters)) != len(letters):
        raise ValueError(
            f"{name} must use each of the letters {', '.join(allowed)} at most once, as in "
            f"{example}, got {layout!r}"
        )
    return letters


def _channels_last(shape: Shape, name: str, count: int | None, value: Any) -> Layout:
    if count is None:
        if len(shape) != 4:
            raise ValueError(
                f"{name}={value!r} is ambiguous for an input of shape {shape}: pass layout (such "
                f'as "NWC", "HWC" or "W"), or give {name} one entry per windowed axis'
            )
        count = 2
    if count < 1:
        raise ValueError(f"{name} must cover at least one windowed axis, got {value!r}")
    if len(shape) <= count:
        raise ValueError(
            f"{name} {value!r} has {count} windowed axes, so with channels last the input needs "
            f"rank {count + 1} or more, got shape {shape}; pass layout if it has no channel axis"
        )
    return Layout(tuple(range(-count - 1, -1)), -1)
