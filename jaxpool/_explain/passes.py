"""What the fused passes of a program hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jaxpool._explain.operations import users_scope
from jaxpool._fusion.schedule import Pass, Step


@dataclass(frozen=True)
class FusedPass:
    """Elementwise operations and sums that take one pass over memory.

    Attributes:
        scope: The `jax.named_scope`s around its first result.
        elements: How many each of its arrays has.
        operations: Their names, in order.
        is_epilogue: Whether it runs inside the convolution before it.
    """

    scope: str
    elements: int
    operations: tuple[str, ...]
    is_epilogue: bool


def fused_passes(steps: Sequence[Step]) -> Iterator[FusedPass]:
    for step in steps:
        if isinstance(step, Pass):
            names = tuple(term.operation for term in step.terms)
            yield FusedPass(users_scope(step.node), step.results[0].size, names, bool(step.conv))
