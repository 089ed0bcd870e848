"""A pass's terms as a program for a CUDA kernel."""

import math
from collections.abc import Sequence

import numpy as np
from jax import Array

from jaxpool._backends.cuda import launcher, passes
from jaxpool._fusion.schedule import Pass
from jaxpool._fusion.terms import Term
from jaxpool._jax.batch_splits import BatchSplit
from jaxpool._plan.passes import Placement, Role
from jaxpool._plan.sizes import INDEX_LIMIT
from jaxpool._rewrite.graph import Value

_SCALAR = Placement(False, (), ())


class CudaCode:
    """`operands` are the leaves that the program takes, and `results` the terms that it gives.

    The kernel broadcasts small operands itself, unless they must be split with the batch. It
    reads the slices among its leaves from their `sources`.
    """

    def __init__(self, step: Pass, split: BatchSplit | None) -> None:
        self.operands = [leaf for leaf in step.leaves if leaf.operation != "constant"]
        self.results, self.broadcasts = step.results, not split
        self._shards = split.shards if split else 1
        self._extent = step.extent.of_a_shard(self._shards)
        self._step, self.sources = step, dict[Term, Value]()
        terms = [leaf for leaf in step.leaves if leaf.operation == "constant"]
        terms += (term for term in step.terms if term.operation != "sum")
        self._numbers = {term: n for n, term in enumerate((*self.operands, *terms))}
        self._program = passes.Program(
            list(map(self._operand, self.operands)),
            [(t.operation, self._of(t.arguments)) if t.arguments else t.number for t in terms],
            list(map(self._result, self.results)),
        )

    @property
    def kernel(self) -> launcher.Kernel:
        return passes.kernel(self._program, self._extent)

    def run(self, *operands: Array) -> Sequence[Array]:
        return passes.run(self._program, self._extent, operands)

    def _of(self, terms: Sequence[Term]) -> list[int]:
        return [self._numbers[term] for term in terms]

    def _operand(self, leaf: Term) -> passes.Operand:
        if leaf.operation == "array" and (cut := _cut_from(leaf.source, self._shards)):
            self.sources[leaf], stretch = cut
            return passes.Operand(Role.FULL, leaf.dtype, stretch=stretch)
        if leaf.operation != "spread":
            return passes.Operand(Role.FULL, leaf.dtype)
        placed = self._step.placement(leaf) if leaf.source.aval.size > 1 else _SCALAR
        placed = placed if self.broadcasts else placed._replace(own=placed.expanded)
        role = Role.PER_ROW if placed.per_row else Role.PER_COLUMN
        return passes.Operand(role, leaf.dtype, placed)

    def _result(self, term: Term) -> passes.Result:
        if term.operation != "sum":
            return passes.Result(Role.STORED, term.dtype, self._numbers[term])
        role = Role.ROW_SUM if self._step.placement(term).per_row else Role.COLUMN_SUM
        return passes.Result(role, np.dtype(np.float32), *self._of(term.arguments))


def _cut_from(x: Value, shards: int) -> tuple[Value, passes.Stretch] | None:
    """The array of which it is some channels, as a concatenation's gradient is, and which."""
    if (node := x.made_by("slice", "split")) is None or set(node.params.get("strides") or ()) - {1}:
        return None
    whole, (*pixels, length) = node.inputs[0], x.aval.shape
    *same, pitch = whole.aval.shape
    if same != pixels or length == pitch or math.prod(pixels) % shards:
        return None
    earlier = sum(part.aval.shape[-1] for part in node.outputs[: node.outputs.index(x)])
    start = node.params.get("start_indices", [earlier])[-1]
    return (whole, passes.Stretch(start, length, pitch)) if whole.aval.size < INDEX_LIMIT else None
