"""Which convolutions can run a pass on their results."""

from typing import NamedTuple

import jax
import numpy as np

from jaxpool._backends.convolution import ConvProblem
from jaxpool._backends.cpu.convolution import WITH_EPILOGUES
from jaxpool._backends.method import first_willing
from jaxpool._jax.primitive import kind_of
from jaxpool._plan.kinds import Kind
from jaxpool._plan.target import Target
from jaxpool._rewrite.graph import Node
from jaxpool._select import choose, problem


class Convolution(NamedTuple):
    """The `problem` is that of one shard."""

    node: Node
    problem: ConvProblem
    algorithm: str

    @property
    def channels(self) -> int:
        return int(self.node.aval.shape[-1])


def may_have_one(node: Node) -> bool:
    return kind_of(node.equation) in (Kind.CONV, Kind.INPUT_GRADIENT) and len(node.inputs) == 2


def convolution(node: Node, shards: int) -> Convolution | None:
    kind, plan, (data, kernel) = kind_of(node.equation), node.params["plan"], node.inputs
    if kind is None or plan.mapped or plan.channel_position != -1 or node.aval.dtype != np.float32:
        return None
    batch, *rest = data.aval.shape
    windowed = [axis.position for axis in plan.axes]
    if (
        windowed != list(range(-len(windowed) - 1, -1))
        or batch % shards
        or not data.aval.size * kernel.aval.size * node.aval.size
    ):
        return None
    if shards > 1 and len(rest) == len(windowed):  # it has no batch axis
        return None
    shard = jax.ShapeDtypeStruct((batch // shards, *rest), np.float32)
    asked = (kind, plan, (shard, kernel.aval), node.params["lowering"], Target.of(["cpu"]))
    if (method := choose(*asked).method) not in WITH_EPILOGUES:
        return None
    untrimmed = ConvProblem.of(problem(*asked))
    if first_willing(untrimmed).method is not method:
        return None
    return Convolution(node, untrimmed, WITH_EPILOGUES[method])
