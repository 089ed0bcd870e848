"""What there is to say about one operation of a traced program."""

import heapq
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from jaxpool._backends.cpu.pooling import BETWEEN_PASSES
from jaxpool._explain.unread import unread_ranges
from jaxpool._jax.jit import SCOPE_PREFIX
from jaxpool._jax.primitive import kind_of
from jaxpool._plan.axis import Axes, output_shape
from jaxpool._plan.boxes import Boxes
from jaxpool._plan.edges import Edges
from jaxpool._plan.grids import TAPS, Grid
from jaxpool._plan.kinds import Kind
from jaxpool._plan.median import Median
from jaxpool._plan.patches import Patches
from jaxpool._plan.plans import Convolution, Pool, Rows
from jaxpool._plan.resizing import Resize
from jaxpool._plan.roles import shapes_by_role
from jaxpool._plan.sizes import Shape, Size
from jaxpool._plan.target import Target
from jaxpool._rewrite.graph import Node
from jaxpool._select import choose

_ROLES = {
    Kind.WINDOW_SPREAD: "gradient",
    Kind.SCATTER_WINNERS: "gradient",
    Kind.GATHER_WINNERS: "at winners",
    Kind.INPUT_GRADIENT: "input gradient",
    Kind.KERNEL_GRADIENT: "kernel gradient",
    Kind.ADD_TO_BOXES: "input gradient",
    Kind.BOX_WEIGHT_GRADIENT: "box gradient",
    Kind.GRID_SPREAD: "input gradient",
    Kind.GRID_SLOPE: "derivative",
    Kind.GRID_GRADIENT: "grid gradient",
}
_TRANSPOSED_ROLES = {**_ROLES, Kind.CONV: "input gradient", Kind.INPUT_GRADIENT: ""}


@dataclass(frozen=True)
class Operation:
    """One row of an explanation. Tuples of geometry have an entry per windowed axis.

    Attributes:
        name: The operation, and for a derivative which one.
        scope: The `jax.named_scope`s around it, such as a Flax module's path.
        input_shapes: The operands' shapes.
        output_shape: The result's shape.
        dtype: The type that it computes in.
        times: How often the `scan`s around it run it. A `while_loop`'s body counts once.
        bytes: The size of the operands and results, which is the least that has to move, `times`
            over.
        flops: One per tap and output for pooling, and two per product for convolution and boxes,
            `times` over.
        lowering: The method chosen for the platform.
        reason: Why that method.
        declined: The methods that come before it, each with why it declined.
        stock: Whether it is a stock JAX operation, shown as `accelerate` would replace it.
        tuned: Whether the method differs from that of `lowering="lax"`.
    """

    name: str
    scope: str
    input_shapes: tuple[Shape, ...]
    output_shape: Shape
    dtype: Any
    times: Size
    bytes: Size
    flops: Size
    lowering: str
    reason: str
    declined: tuple[tuple[str, str], ...]
    stock: bool
    tuned: bool
    _axes: Axes = field(repr=False)

    @property
    def window(self) -> tuple[int, ...]:
        """The number of taps."""
        return tuple(axis.window for axis in self._axes)

    @property
    def effective_window(self) -> tuple[int, ...]:
        """The extent of a window with its dilation."""
        return tuple(axis.span for axis in self._axes)

    @property
    def strides(self) -> tuple[int, ...]:
        """The step between windows."""
        return tuple(axis.stride for axis in self._axes)

    @property
    def padding(self) -> tuple[tuple[Size, Size], ...]:
        """`(before, after)`, with the overhang of a ceil mode. Negative padding crops."""
        return tuple((axis.before, axis.after) for axis in self._axes)

    @property
    def unread(self) -> tuple[tuple[int, ...] | None, ...]:
        """The input positions that no window reads; None along an axis of symbolic size."""
        return tuple(
            tuple(heapq.merge(*unread_ranges(axis))) if axis.is_static else None
            for axis in self._axes
        )


def describe(
    node: Node, target: Target, stock: bool = False, between_passes: Collection[object] = ()
) -> Operation | None:
    """None for JAX's own operations, and for steps that only serve another of ours."""
    if (form := kind_of(node.equation)) is None:
        return None
    plan = node.params["plan"]
    if not (name := _name(form, plan)):
        return None
    operands = [value.aval for value in node.inputs]
    results = [value.aval for value in node.outputs]
    if form is Kind.STORE:  # it marks where a pool starts
        results = [results[0].update(shape=output_shape(operands[0].shape, plan.axes))]
    if any(0 in aval.shape for aval in operands + results):
        method, reason, tuned = "zeros", "an array is empty", False
        declined: tuple[tuple[str, str], ...] = ()
    else:
        preferred = BETWEEN_PASSES if target.family == "cpu" and plan in between_passes else ()
        _, method, reason, objections, _ = choose(
            form, plan, operands, node.params["lowering"], target, preferred
        )
        declined = tuple(dict.fromkeys((each.name, why) for each, why in objections.items()))
        tuned = method != choose(form, plan, operands, "lax", target).name
    return Operation(
        name=name,
        scope=users_scope(node),
        input_shapes=tuple(aval.shape for aval in operands),
        output_shape=results[0].shape,
        dtype=results[0].dtype,
        times=node.times,
        bytes=node.times
        * sum(math.prod(aval.shape) * aval.dtype.itemsize for aval in operands + results),
        flops=node.times * _flops(form, plan, [aval.shape for aval in operands], results[0].shape),
        lowering=method,
        reason=reason,
        declined=declined,
        stock=stock,
        tuned=tuned,
        _axes=getattr(plan, "axes", ()),
    )


def users_scope(node: Node) -> str:
    return "/".join(scope for scope in node.scope if not scope.startswith(SCOPE_PREFIX))


def _name(form: Kind, plan: Any) -> str:
    if isinstance(plan, Rows):
        return "adaptive bins"
    if isinstance(plan, Edges):
        modes = " and ".join(dict.fromkeys(frame.mode for frame in plan.frames))
        return f"{modes} padding" + " gradient" * plan.transposed
    if form is Kind.ADD_TO_SLOTS:
        return "gradient from indices"
    name = getattr(plan, "name", "")
    if isinstance(plan, Resize):
        return name + " gradient" * plan.transposed
    if isinstance(plan, Patches):
        return name if name == form.value else f"{name} gradient"
    roles = _TRANSPOSED_ROLES if isinstance(plan, Convolution) and plan.transposed else _ROLES
    return f"{name} {roles.get(form, '')}".rstrip() if name else ""


def _flops(form: Kind, plan: Any, operands: list[Shape], result: Shape) -> Size:
    if isinstance(plan, Convolution):
        shapes = shapes_by_role(form, operands[0], operands[1], plan)
        inputs_per_group = shapes["kernel"][plan.kernel_positions[-2]]
        return 2 * math.prod(shapes["output"]) * plan.taps * inputs_per_group
    if isinstance(plan, (Pool, Median)):
        backwards = form in (Kind.WINDOW_SPREAD, Kind.SCATTER_WINNERS)
        return math.prod(operands[0] if backwards else result) * plan.taps
    if isinstance(plan, Resize):
        outputs = operands[0] if plan.transposed else result
        return 2 * math.prod(outputs) * sum(scaling.taps for scaling in plan.scalings)
    if isinstance(plan, Grid):
        samples = math.prod(operands[-1][:-1]) * operands[0][plan.channel_position]
        return 2 * samples * TAPS[plan.sampler.method] ** len(plan.sizes)
    if isinstance(plan, Boxes):
        bins = max(result, *operands, key=len)
        return 2 * math.prod(bins) * operands[-2][-1] * operands[-1][-1]
    return math.prod(operands[0]) if form in (Kind.FOLD, Kind.COLLAPSE) else 0
