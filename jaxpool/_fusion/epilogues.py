"""Which convolutions can run a pass on their results."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpool._backends.convolution import ConvProblem
from jaxpool._backends.cpu import convolution_calls
from jaxpool._backends.cpu.convolution import WITH_EPILOGUES
from jaxpool._backends.method import first_willing
from jaxpool._jax.primitive import kind_of
from jaxpool._plan import plans
from jaxpool._plan.axis import identity_axis
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import Shape
from jaxpool._plan.target import Target
from jaxpool._rewrite.graph import Node
from jaxpool._select import choose, problem


class Convolution(NamedTuple):
    """The kernels take its weights' axes in this `order`. The `attributes` are those of a shard."""

    node: Node
    order: Sequence[int]
    attributes: dict[str, Any]

    @property
    def channels(self) -> int:
        return int(self.node.aval.shape[-1])


def may_have_one(node: Node, dense_layers: bool) -> bool:
    if dense_layers and is_a_dense_layer(node):
        return True
    return kind_of(node.equation) in (Kind.CONV, Kind.INPUT_GRADIENT) and len(node.inputs) == 2


def convolution(node: Node, shards: int) -> Convolution | None:
    data, kernel = (x.aval for x in node.inputs)
    if node.aval.dtype != np.float32 or not data.size * kernel.size * node.aval.size:
        return None
    if (kind := kind_of(node.equation)) is None:
        rows = data.size // data.shape[-1]
        plan = plans.Convolution((identity_axis(-2, rows),), -1, (-3, -2, -1))
        shapes = (1, rows, data.shape[-1]), (1, *kernel.shape)
        attributes = _attributes(Kind.CONV, plan, shapes, "auto")
        return attributes and Convolution(node, (0, 1), attributes)
    plan, (batch, *rest) = node.params["plan"], data.shape
    windowed = [axis.position for axis in plan.axes]
    if plan.mapped or [*windowed, plan.channel_position] != list(range(-len(windowed) - 1, 0)):
        return None
    if batch % shards or (shards > 1 and len(rest) == len(windowed)):  # it has no batch axis
        return None
    shapes = (batch // shards, *rest), kernel.shape
    attributes = _attributes(kind, plan, shapes, node.params["lowering"])
    order = [position + kernel.ndim for position in plan.kernel_positions]
    return attributes and Convolution(node, order, attributes)


def _attributes(kind: Kind, plan: plans.Convolution, shapes: Sequence[Shape], lowering: str) -> Any:
    types = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    asked = (kind, plan, types, lowering, Target.of(["cpu"]))
    if (method := choose(*asked).method) not in WITH_EPILOGUES:
        return None
    p = ConvProblem.of(problem(*asked))  # untrimmed
    if first_willing(p).method is not method:
        return None
    kernel, algorithm = p.layout.shapes["kernel"], WITH_EPILOGUES[method]
    return convolution_calls.attributes(kind, p.plan, p.batch, kernel, algorithm)


def is_a_dense_layer(node: Node) -> bool:
    """Which is a pointwise convolution, unless its precision names an algorithm."""
    if node.name != "dot_general":
        return False
    (data, kernel), precision = (x.aval for x in node.inputs), node.params["precision"]
    return (
        node.params["dimension_numbers"] == (((data.ndim - 1,), (0,)), ((), ()))
        and (kernel.ndim, data.dtype, kernel.dtype) == (2, np.float32, np.float32)
        and (precision is None or isinstance(precision, tuple))
    )
