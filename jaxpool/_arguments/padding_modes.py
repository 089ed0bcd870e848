"""`padding_mode`, turned into the copies that fill the padding and the windows over those."""

from typing import Any

from jaxpool._arguments.values import is_sequence, padding_per_axis
from jaxpool._plan.axis import Axes, Axis, padded_axis
from jaxpool._plan.edges import Edges, Frame
from jaxpool._plan.sizes import larger

_MODES = {mode: mode for mode in ("constant", "reflect", "symmetric", "edge", "wrap")}
_MODES |= {"zeros": "constant", "replicate": "edge", "circular": "wrap"}  # PyTorch's names


def in_frames(
    axes: Axes, padding: Any, padding_mode: Any, ceil_mode: bool = False
) -> tuple[Edges | None, Axes]:
    """The copies that the windows read, if any, and the same windows over those."""
    modes = padding_mode if is_sequence(padding_mode) else [padding_mode] * len(axes)
    if len(modes) != len(axes):
        raise ValueError(
            f"padding_mode must be a name or have one entry for each of the {len(axes)} windowed "
            f"axes, got {padding_mode!r}"
        )
    framed = [
        _framed(axis, stated, _mode(stated, mode), ceil_mode)
        for axis, stated, mode in zip(axes, padding_per_axis(padding, len(axes)), modes)
    ]
    frames = tuple(frame for frame, _ in framed if frame and frame.count != frame.size)
    return Edges(frames) if frames else None, tuple(axis for _, axis in framed)


def _mode(stated: Any, value: Any) -> str:
    """`jnp.pad`'s name for what fills the padding. Two names of a padding say so themselves."""
    if not isinstance(value, str) or value.lower() not in _MODES:
        raise ValueError(
            'padding_mode must be "constant", "reflect", "symmetric", "edge" or "wrap", or '
            f'PyTorch\'s "zeros", "replicate" or "circular", got {value!r}'
        )
    mode = _MODES[value.lower()]
    implied = _MODES.get(stated.lower(), mode) if isinstance(stated, str) else mode
    if mode not in ("constant", implied):
        raise ValueError(
            f'padding={stated!r} means padding_mode="{implied}", got {value!r}; leave that out, '
            'or pass padding="SAME"'
        )
    return implied


def _framed(a: Axis, stated: Any, mode: str, ceil_mode: bool) -> tuple[Frame | None, Axis]:
    if mode == "constant" or (ceil_mode and stated == "VALID"):
        return None, a
    if not ceil_mode or isinstance(stated, str):
        frame = Frame(a.position, a.size, -a.before, a.before + a.size + larger(a.overrun, 0), mode)
        return frame, frame.holding(a)
    # A last window may start in the copies, and overhang them.
    frame = Frame(a.position, a.size, -stated[0], a.size + sum(stated), mode)
    return frame, padded_axis(
        a.position, frame.count, a.window, a.stride, a.dilation, "VALID", "ceil"
    )
