"""The bins of boxes, which are linear in the image and in each table of weights.

With its gradients by the image and by a table, the family is closed under transposition.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxpool._jax import meshes
from jaxpool._jax.primitive import Result
from jaxpool._plan.boxes import Boxes
from jaxpool._plan.kinds import Kind
from jaxpool._primitives.definition import define
from jaxpool._primitives.linear import define_transposes


def batched_result(avals: tuple[Any, ...], rank: int, *axes: tuple[Any, Any]) -> list[Result]:
    """The `rank` batch axes of the operands, broadcast, then `axes` as sizes and shardings."""
    batch = jnp.broadcast_shapes(*(aval.shape[:rank] for aval in avals))
    entries = zip(*(meshes.spec_of(aval)[:rank] for aval in avals))
    shared = (next(filter(None, entry), None) for entry in entries)
    sizes, spec = zip(*axes)
    return [Result((*batch, *sizes), avals[0].dtype, meshes.first_use_only((*shared, *spec)))]


def _result(avals: tuple[Any, ...], *axes: tuple[Any, Any]) -> list[Result]:
    return batched_result(avals, avals[-1].ndim - 3, *axes)


def axis_of(aval: Any, position: int) -> tuple[Any, Any]:
    return aval.shape[position], meshes.spec_of(aval)[position]


def _infer_bins(*args: Any) -> list[Result]:
    image, *_, rows, columns, _ = args
    meshes.refuse_explicit_split([image], [-3, -2])
    return _result(
        args[:-1], axis_of(rows, -3), axis_of(rows, -2), axis_of(columns, -2), axis_of(image, -1)
    )


def _infer_image(*args: Any) -> list[Result]:
    bins, *_, plan = args
    return _result(args[:-1], (plan.height, None), (plan.width, None), axis_of(bins, -1))


def _infer_weights(*args: Any) -> list[Result]:
    *_, rows, columns, plan = args
    return _result(args[:-1], *(axis_of((rows, columns)[plan.along], p) for p in (-3, -2, -1)))


read_boxes = define(Kind.READ_BOXES, _infer_bins)
"""Takes the image, row weights, column weights, rows and columns."""
_add_to_boxes = define(Kind.ADD_TO_BOXES, _infer_image)
"""Takes the bins in place of the image."""
_weight_gradient = define(Kind.BOX_WEIGHT_GRADIENT, _infer_weights)
"""Takes the image, the bins, the weights along the other axis, rows and columns."""


def _weights_along(along: int, image: Array, *arrays: Array, plan: Boxes, lowering: str) -> Any:
    return _weight_gradient(image, *arrays, plan=replace(plan, along=along), lowering=lowering)


def _weights_for_bins(along: int, bins: Array, image: Array, *tables: Array, **params: Any) -> Any:
    return _weights_along(along, image, bins, *tables, **params)


def _with_weights(
    form: Any, own: Array, data: Array, other: Array, *at: Array, **params: Any
) -> Any:
    weights = (other, own) if params["plan"].along else (own, other)
    return form(data, *weights, *at, **params)


def _other_weights(own: Array, image: Array, bins: Array, *at: Array, **params: Any) -> Any:
    return _weights_along(1 - params["plan"].along, image, bins, own, *at, **params)


define_transposes(
    read_boxes, _add_to_boxes, *(partial(_weights_for_bins, n) for n in (0, 1)), None, None
)
define_transposes(
    _add_to_boxes, read_boxes, *(partial(_weights_along, n) for n in (0, 1)), None, None
)
define_transposes(
    _weight_gradient,
    partial(_with_weights, _add_to_boxes),
    partial(_with_weights, read_boxes),
    _other_weights,
    None,
    None,
)
