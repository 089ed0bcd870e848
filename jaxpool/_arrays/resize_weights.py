"""The weights of a resized axis. Positions are exact, so a weight that should be 0 is."""

from typing import Any

import numpy as np

from jaxpool._jax.versions import is_before
from jaxpool._plan.resizing import RADII, Scaling

_ROUNDED_OUTPUTS = 2**22
"""Beyond this many, float32 cannot tell the outputs apart, and nearest ones are found exactly."""


def band(s: Scaling, numbers: Any, xp: Any = np) -> tuple[Any, Any]:
    """The sources and the weights, `(outputs, taps)`, of the outputs with these float `numbers`."""
    size, q, p = (xp.asarray(n, numbers.dtype) for n in (s.size, *s.step))
    # In `2 * p`ths of an input.
    centres = ((2 * numbers + 1) * q - p if s.centred else 2 * numbers * q)[:, None]
    if s.copies:
        nearest = (centres + p * s.centred) // (2 * p)
        return xp.minimum(nearest, size - 1).astype(np.int32), xp.ones_like(nearest)
    reach, width = (xp.asarray(n, numbers.dtype) for n in (s.reach, s.width))
    sources = (centres - reach) // (2 * p) + 1 + xp.arange(s.taps, dtype=numbers.dtype)
    distances = abs(2 * p * sources - centres)
    if s.filter == "box":
        weights = xp.clip((reach - distances) / 2, 0, xp.minimum(p, q))
    else:
        weights = xp.where(distances < reach, _filter(s.filter, distances / width, xp), 0)
    # PyTorch's cubic repeats the edge. Other filters share out what falls beyond it.
    if s.filter != "sharp_cubic":
        weights = xp.where((sources >= 0) & (sources < size), weights, 0)
    if s.filter != "box":
        total = weights.sum(1, keepdims=True)
        weights = weights / xp.where(total == 0, 1, total)
    return xp.clip(sources, 0, size - 1).astype(np.int32), weights


def rounded_nearest(s: Scaling) -> Any:
    """The sources as the library finds them in float32, which decides ties. None if too many."""
    if not s.copies or s.outputs > _ROUNDED_OUTPUTS:
        return None
    places = np.arange(s.outputs, dtype=np.float32) + np.float32(s.centred / 2)
    size, inverse = np.float32(s.size), np.float32(1) / np.float32(s.outputs)
    if s.filter == "torch_nearest":
        places *= np.float32(s.step[0] / s.step[1])
    else:  # XLA multiplies by the reciprocal, and used to fold the two factors into one
        places = places * (size * inverse) if is_before(0, 12, 0) else places * size * inverse
    return np.minimum(places.astype(np.int64), s.size - 1)


def _filter(name: str, x: Any, xp: Any) -> Any:
    if name == "linear":
        return 1 - x
    if name.startswith("lanczos"):
        return xp.where((x > 0) & (x == xp.round(x)), 0, xp.sinc(x) * xp.sinc(x / RADII[name]))
    a = -0.5 if name == "cubic" else -0.75
    return xp.where(x < 1, ((a + 2) * x - a - 3) * x * x + 1, a * (x - 1) * (x - 2) ** 2)
