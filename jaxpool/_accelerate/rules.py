"""What replaces each stock primitive."""

from collections.abc import Callable
from functools import partial

from jaxpool._accelerate import convolution, pooling, resizing
from jaxpool._rewrite.graph import Node
from jaxpool._rewrite.rewriter import Replacement, Rewriter, Rules, Verdict


def rules(lowering: str) -> Rules:
    def lowered(rule: Callable[[Node], Verdict], node: Node) -> Verdict:
        verdict = rule(node)
        if not isinstance(verdict, Replacement):
            return verdict
        return verdict._replace(run=partial(verdict.run, lowering=lowering))

    table = pooling.RULES | convolution.RULES | resizing.RULES
    return {name: partial(lowered, rule) for name, rule in table.items()}


def rewriter(lowering: str) -> Rewriter:
    return Rewriter(rules(lowering), resizing.inlines)
