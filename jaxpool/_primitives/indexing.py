"""Taking rows that are known while tracing, and reading and writing at indices that are data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from jax import Array

from jaxpool._jax import meshes
from jaxpool._jax.primitive import PlannedPrimitive, Result, broadcast_result
from jaxpool._plan.edges import Edges
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Rows, Slots
from jaxpool._plan.resizing import Resize
from jaxpool._primitives.definition import define
from jaxpool._primitives.linear import define_transposes


def _infer_rows(x: Any, plan: Rows) -> list[Result]:
    meshes.refuse_explicit_split([x], [plan.bins.position])
    return [broadcast_result([x], {plan.bins.position: plan.size}, x.dtype)]


def _infer_sizes(x: Any, plan: Edges | Resize) -> list[Result]:
    meshes.refuse_explicit_split([x], list(plan.sizes))
    return [broadcast_result([x], plan.sizes, x.dtype)]


def _define_copying(kind: Kind, infer: Callable[..., list[Result]]) -> PlannedPrimitive:
    def transpose(g: Array, *, plan: Rows | Edges | Resize, lowering: str) -> Any:
        return copy(g, plan=replace(plan, transposed=not plan.transposed), lowering=lowering)

    copy = define(kind, infer)
    define_transposes(copy, transpose)
    return copy


copy_rows = _define_copying(Kind.COPY_ROWS, _infer_rows)
copy_edges = _define_copying(Kind.COPY_EDGES, _infer_sizes)
resize = _define_copying(Kind.RESIZE, _infer_sizes)


def _infer_written(*args: Any) -> list[Result]:
    *avals, plan = args
    return [broadcast_result(avals, {-1: plan.size}, avals[0].dtype)]


def _infer_read(x: Any, indices: Any, plan: Slots) -> list[Result]:
    return [broadcast_result([x, indices], {-1: indices.shape[-1]}, x.dtype)]


read_slots = define(Kind.READ_SLOTS, _infer_read)
add_to_slots = define(Kind.ADD_TO_SLOTS, _infer_written)
last_writer = define(Kind.LAST_WRITER, _infer_written)
define_transposes(read_slots, add_to_slots, None)
define_transposes(add_to_slots, read_slots, None)
