"""A pass's terms as a program for the kernels' one accumulator."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxpool._backends.cpu import passes
from jaxpool._fusion import activations
from jaxpool._fusion.schedule import Pass
from jaxpool._fusion.terms import Term
from jaxpool._jax.batch_splits import BatchSplit
from jaxpool._plan.passes import Role

_MIRRORED = {"sub": "sub from", "div": "div into", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


class CpuCode:
    """`operands` are the leaves that the `program` takes, and `results` the terms that it gives.

    An epilogue's operands follow the convolution's two, and its first result is the convolution's.
    """

    broadcasts = False

    def __init__(self, step: Pass, split: BatchSplit | None) -> None:
        self.program, self.operands = passes.Program(), list[Term]()
        self._extent = step.extent.of_a_shard(split.shards if split else 1)
        self.results = [step.raw] if step.raw else []
        self._step, self._slots = step, dict[Term, int]()
        self.sources = dict[Term, Any]()
        self._held: Term | None = None
        self._uses = Counter([*step.results, *(a for t in step.terms for a in t.arguments)])
        for leaf in step.leaves:
            self._slots[leaf] = self._slot(*self._place(leaf))
        # Nothing reads the spent leaf after the last store.
        *others, last = sorted(
            step.results, key=lambda t: (t.operation != "sum", step.terms.index(t))
        )
        for term in others:
            self._give(term, None)
        self._give(last, step.spent)
        code, slots = self.program.instructions, self.program.slots
        read = {slot for name, used in code for slot in used if name != "store"}
        code[:] = (
            (name, used)
            for name, used in code
            if name != "store" or used[0] in read or slots[used[0]][0] is not Role.TEMPORARY
        )

    def run(self, *operands: Array) -> Sequence[Array]:
        conv, floats = self._step.conv, [x.astype(np.float32) for x in operands]
        return passes.run(self.program, self._extent, floats, conv.attributes if conv else {})

    def _slot(self, role: Role, number: int = 0) -> int:
        self.program.slots.append((role, number))
        return len(self.program.slots) - 1

    def _place(self, leaf: Term) -> tuple[Role, int]:
        if leaf.operation == "constant":
            return Role.CONSTANT, int(np.float32(leaf.number).view(np.int32))
        if leaf is self._step.raw:
            return Role.FULL, -1
        self.operands.append(leaf)
        number = len(self.operands) - 1 + 2 * bool(self._step.raw)
        if leaf.operation != "spread":
            return Role.FULL, number
        if leaf.source.aval.size == 1:
            return Role.SCALAR, number
        return Role.PER_ROW if self._step.placement(leaf).per_row else Role.PER_COLUMN, number

    def _give(self, term: Term, overwritten: Term | None) -> None:
        is_sum, role = term.operation == "sum", Role.STORED
        if is_sum:
            role = Role.ROW_SUM if self._step.placement(term).per_row else Role.COLUMN_SUM
        value, operation, factors = term.arguments[0] if is_sum else term, "store", []
        if role is Role.COLUMN_SUM:
            operation = "accumulate"
            if value.operation == "mul" and self._uses[value] == 1 and value not in self._slots:
                value, other = self._accumulator_first(value.arguments)
                operation, factors = "accumulate product", [self._in_a_slot(other)]
        self._load(value)
        if overwritten and overwritten is self._step.raw:
            self.results[0] = term
        else:
            if overwritten:
                self.program.aliases[self.operands.index(overwritten)] = len(self.results)
            self.results.append(term)
        self._emit(operation, self._slot(role, -1 - self.results.index(term)), *factors)

    def _emit(self, operation: str, *slots: int) -> None:
        self.program.instructions.append((operation, list(slots)))

    def _accumulator_first(self, pair: Sequence[Term]) -> Sequence[Term]:
        """One that gets a slot anyway goes second."""
        a, b = pair
        first, second = (term in self._slots or self._uses[term] > 1 for term in pair)
        return (b, a) if first and (not second or b is self._held) else pair

    def _is_private(self, term: Term) -> bool:
        return self._uses[term] == 1 and term not in self._slots

    def _in_a_slot(self, term: Term) -> int:
        if term not in self._slots:
            self._load(term, keep=True)
        return self._slots[term]

    def _load(self, term: Term, keep: bool = False) -> None:
        if term is not self._held and term in self._slots:
            self._emit("load", self._slots[term])
        elif term is not self._held and (found := activations.named(term, self._is_private)):
            self._load(found[1])
            self._emit(found[0])
        elif term is not self._held:
            operation, (first, *others) = term.operation, term.arguments
            if len(others) == 1 and self._accumulator_first(term.arguments)[0] is not first:
                operation, first, others = _MIRRORED.get(operation, operation), others[0], [first]
            elif operation == "mul add":
                (first, factor), addend = self._accumulator_first(term.arguments[:2]), others[1]
                others = [factor, addend]
                if self._accumulator_first((first, addend))[0] is not first:
                    operation, first, others = "add product", addend, [first, factor]
            slots = [self._in_a_slot(other) for other in others]
            self._load(first)
            self._emit(operation, *slots)
        self._held = term
        if term not in self._slots and (keep or self._uses[term] > 1):
            self._slots[term] = self._slot(Role.TEMPORARY)
            self._emit("store", self._slots[term])
