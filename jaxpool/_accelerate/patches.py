"""The convolution of `conv_general_dilated_patches`, whose kernel only picks taps."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxpool._jax.jit import compiled
from jaxpool._ops import patches
from jaxpool._plan.axis import output_shape
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import with_sizes
from jaxpool._rewrite.graph import Node, Value


def _broadcast(node: Node, x: Any) -> Any:
    kept = node.params["broadcast_dimensions"]
    new = [axis for axis in range(node.aval.ndim) if axis not in kept]
    return np.broadcast_to(np.expand_dims(x, new), node.aval.shape)


def _iota(node: Node) -> Any:
    others = [axis for axis in range(node.aval.ndim) if axis != node.params["dimension"]]
    places = np.arange(node.aval.shape[node.params["dimension"]], dtype=np.int32)
    return np.broadcast_to(np.expand_dims(places, others), node.aval.shape)


def _reshape(node: Node, x: Any) -> Any:
    return x.transpose(node.params["dimensions"] or range(x.ndim)).reshape(node.aval.shape)


_STEPS: dict[str, Callable[..., Any]] = {
    "iota": _iota,
    "broadcast_in_dim": _broadcast,
    "add": lambda _, a, b: a + b,
    "eq": lambda _, a, b: a == b,
    "reshape": _reshape,
    "transpose": lambda node, x: x.transpose(node.params["permutation"]),
    **dict.fromkeys(("convert_element_type", "pvary", "pbroadcast"), lambda _, x: x),
}
"""What JAX makes that kernel of, in NumPy."""


def picks_taps(kernel: Value, plan: Convolution, backward: bool) -> bool:
    """Whether a group has an output for each tap, in order. `backward`, groups lie along I."""
    shape, (*taps, i, o) = kernel.aval.shape, plan.kernel_positions
    if shape[i] * shape[o] != plan.groups * plan.taps or shape[o if backward else i] != (
        plan.taps if backward else 1
    ):
        return False
    if (weights := _evaluated(kernel)) is None:
        return False
    rows = np.transpose(weights, (i, o, *sorted(taps))).reshape(plan.groups, plan.taps, -1)
    return bool((rows == np.eye(plan.taps, dtype=bool)).all())


def _evaluated(value: Value, depth: int = 12) -> Any:
    if value.literal is not None:
        return np.asarray(value.literal) if not value.aval.shape else None
    if not (node := value.made_by(*_STEPS)) or not depth:
        return None
    operands = [_evaluated(x, depth - 1) for x in node.inputs]
    return None if any(x is None for x in operands) else _STEPS[node.name](node, *operands)


@compiled("plan", "lowering", "order", "dtype")
def unfold(x: Array, plan: Convolution, lowering: str, order: tuple[int, ...], dtype: Any) -> Array:
    """`order` takes the result from the layout of `x` to the one asked for."""
    windows = patches.unfold(x, plan.axes, None, lowering).transpose(_tap_order(plan, x.ndim))
    shape = with_sizes(
        output_shape(x.shape, plan.axes), {plan.channel_position: plan.groups * plan.taps}
    )
    return windows.reshape(shape).transpose(order).astype(dtype)


@compiled("plan", "lowering", "order", "dtype")
def fold(g: Array, plan: Convolution, lowering: str, order: tuple[int, ...], dtype: Any) -> Array:
    taps = _tap_order(plan, g.ndim)
    shape = (
        *with_sizes(g.shape, {plan.channel_position: plan.groups}),
        *(a.window for a in plan.axes),
    )
    windows = g.reshape([shape[axis] for axis in taps]).transpose(np.argsort(taps).tolist())
    return patches.fold(windows, plan.axes, None, lowering).transpose(order).astype(dtype)


def _tap_order(plan: Convolution, rank: int) -> list[int]:
    """Takes the taps to just behind the channels, in the order that the kernel has them in."""
    taps, end = np.argsort(plan.kernel_positions[:-2]) + rank, plan.channel_position + rank + 1
    return [*range(end), *taps.tolist(), *range(end, rank)]
