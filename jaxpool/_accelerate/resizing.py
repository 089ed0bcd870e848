"""Reading `jax.image.resize` and its gradient: products with matrices of weights, or gathers.

A matrix is known by how it is computed, which is compared with what this JAX traces. It is never
evaluated, since it can take gigabytes.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpool._accelerate import replacements
from jaxpool._accelerate.params import is_supported
from jaxpool._jax import jaxprs
from jaxpool._plan.resizing import Resize, Scaling, scaling
from jaxpool._plan.sizes import is_static
from jaxpool._rewrite.graph import Graph, Node, Value
from jaxpool._rewrite.rewriter import Replacement, Rules

_METHODS = {
    name: (name.lower(), "jax") for name in ("LINEAR", "CUBIC", "LANCZOS3", "LANCZOS5", "AREA")
}
_METHODS["CUBIC_PYTORCH"] = ("cubic", "torch")
_SEEN_THROUGH = ("pvary", "pbroadcast", "reshard", "convert_element_type")


def inlines(node: Node) -> bool:
    """The `jit`s around a resizing, whose gradient gets its weights from the forward pass."""
    if not jaxprs.is_plain_jit(node.equation):
        return False
    inner = jaxprs.equations(node.params["jaxpr"])
    return bool(_call(node)) or any(map(_is_resize, (node.equation, *inner)))


def _is_resize(equation: Any) -> bool:
    return bool(equation.params.get("name") == "_resize")


def _call(node: Node) -> Node | None:
    """The resizing, or its derivative, that the node lies in."""
    return next((parent for parent in node.parents if _is_resize(parent.equation)), None)


class _Step(NamedTuple):
    """`source`, with at most one axis resized, and then transposed by `order`."""

    source: Value
    order: tuple[int, ...]
    scaling: Scaling | None = None
    transposed: bool = False


def _chain(node: Node) -> Replacement | None:
    """The steps of one resizing that end here, as one operation."""
    if not (step := _step(node)) or any(map(partial(_follows, node), node.outputs[0].consumers)):
        return None
    scalings, order, transposed = list[Scaling](), list(range(node.aval.ndim)), False
    while True:
        # Positions and `order` move to the axes of the step's source.
        order = [step.order[axis] for axis in order]
        scalings = [replace(s, position=step.order[s.position] - len(order)) for s in scalings]
        if step.scaling:
            scalings, transposed = [*scalings, step.scaling], step.transposed
        earlier = step.source.producer
        if not (earlier and _follows(earlier, node) and (before := _step(earlier))):
            break
        node, step = earlier, before
    if not scalings:
        return None
    plan = Resize(tuple(sorted(scalings, key=lambda s: s.position)), transposed)
    return Replacement([step.source], partial(replacements.resize, plan=plan, order=tuple(order)))


def _follows(node: Node, later: Node | None) -> bool:
    """Whether `later` is the next step of the same call."""
    if later is None or _call(later) is not _call(node):
        return False
    step = _step(later)
    return step is not None and step.source is node.outputs[0]


def _step(node: Node) -> _Step | None:
    if not _call(node) or node.name not in RULES or not is_supported(node.aval.dtype):
        return None
    if node.name == "transpose":
        return _Step(node.inputs[0], tuple(node.params["permutation"]))
    return _product(node) if node.name == "dot_general" else _indexing(node)


def _product(node: Node) -> _Step | None:
    contracted, batch = node.params["dimension_numbers"]
    for side, matrix in enumerate(node.inputs):
        source, shape = node.inputs[1 - side], matrix.aval.shape
        if any(batch) or len(contracted[0]) != 1 or len(shape) != 2 or not is_static(*shape):
            continue
        if source.aval.dtype != node.aval.dtype or not (recipe := _recipe(matrix)):
            continue
        size, outputs = shape
        known = (named for named in _methods() if _traced(size, outputs, *named) == recipe)
        if named := next(known, None):
            (axis,), rank = contracted[1 - side], source.aval.ndim
            others = [n for n in range(rank) if n != axis]
            order = (*others, axis) if side else (axis, *others)
            found = scaling(axis - rank, size, outputs, *_METHODS[named[0]], named[1])
            return _Step(source, tuple(map(int, order)), found, contracted[side][0] == 1)
    return None


def _indexing(node: Node) -> _Step | None:
    transposed, numbers = node.name != "gather", node.params["dimension_numbers"]
    operand, indices, source = *node.inputs[:2], node.inputs[2 * transposed]
    # In both kinds of dimension numbers: the axes that are whole, and the one that is indexed.
    whole, indexed = numbers[:2]
    rank, count = operand.aval.ndim, indices.aval.shape[0]
    if len(indexed) != 1 or {*whole, *indexed} != set(range(rank)) or len(whole) != rank - 1:
        return None
    size = operand.aval.shape[indexed[0]]
    if not is_static(size, count) or (transposed and not operand.is_zero):
        return None
    if _recipe(indices) != _traced(size, count, "NEAREST", False):
        return None
    found = scaling(indexed[0] - rank, size, count, "nearest")
    return _Step(source, tuple(range(rank)), found, transposed)


def _methods() -> Iterator[tuple[str, bool]]:
    present = (name for name in _METHODS if name in jax.image.ResizeMethod.__members__)
    return itertools.product(present, (True, False))


def _traced(size: int, outputs: int, method: str, antialias: bool) -> int | None:
    """The recipe of the matrix or of the indices."""
    resize = partial(
        jax.image.resize,
        shape=(outputs,),
        method=jax.image.ResizeMethod[method],
        antialias=antialias,
    )
    traced = jax.make_jaxpr(resize)(jax.ShapeDtypeStruct((size,), np.float32))
    graph = Graph(traced, None, inlines)
    tables = (x for node in graph.inputs[-1].consumers if node for x in node.inputs)
    return next(filter(None, map(_recipe, tables)), None)


def _recipe(value: Value) -> int | None:
    """A hash of how a resizing computes the value, or None if it depends on anything else."""

    @functools.cache
    def of(value: Value) -> int | None:
        if value.literal is not None:
            return hash(str(np.asarray(value.literal)))
        if not (node := value.producer) or not _call(node):
            return None
        if None in (parts := tuple(map(of, node.inputs))):
            return None
        if node.name in _SEEN_THROUGH:
            return parts[0]
        params = [(k, v) for k, v in node.params.items() if isinstance(v, (int, tuple))]
        return hash((node.name, value.aval.shape, parts, str(sorted(params))))

    return of(value)


RULES: Rules = dict.fromkeys(("transpose", "dot_general", "gather", "scatter-add"), _chain)
