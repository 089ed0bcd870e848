"""Sampling on a grid and its first derivatives, for kernels that take them whole.

Each primitive is linear in all operands but the last, which is the grid. Further derivatives by the
grid are those of the composed forms.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array

from jaxpool._jax import meshes
from jaxpool._jax.primitive import PlannedPrimitive, Result
from jaxpool._plan.grids import Grid
from jaxpool._plan.kinds import Kind
from jaxpool._primitives.boxes import axis_of, batched_result
from jaxpool._primitives.definition import define
from jaxpool._primitives.linear import define_transposes


def _infer(kind: Kind, data: Any, *rest: Any) -> list[Result]:
    *others, plan = rest
    grid, count = others[-1], len(plan.sizes)
    if kind is not Kind.GRID_SPREAD:
        meshes.refuse_explicit_split([data], plan.positions)
    axes = [axis_of(grid, position) for position in range(-count - 1, -1)]
    if kind is Kind.GRID_SPREAD:
        axes = [(size, None) for size in plan.sizes]
    if kind is Kind.GRID_GRADIENT:
        axes.append((count, None))
    else:
        axes.insert(0 if plan.planes else count, axis_of(data, plan.channel_position))
    return batched_result((data, *others), data.ndim - count - 1, *axes)


def _by_grid(kind: Kind, change: Array, *arrays: Array, plan: Grid, lowering: str) -> Any:
    if kind is Kind.GRID_SAMPLE:
        return _slope(arrays[0], change, arrays[1], plan=plan, lowering=lowering)
    composed = partial(plan.composed, kind, plan, lowering, *arrays[:-1])
    return jax.jvp(composed, arrays[-1:], (change,))[1]


def _swapped(operation: PlannedPrimitive) -> Callable[..., Any]:
    return lambda cotangent, image, grid, **params: operation(image, cotangent, grid, **params)


_KINDS = (Kind.GRID_SAMPLE, Kind.GRID_SPREAD, Kind.GRID_SLOPE, Kind.GRID_GRADIENT)
grid_sample, _spread, _slope, _gradient = (define(kind, partial(_infer, kind)) for kind in _KINDS)
"""Before the grid they take the image; the samples; the image and a change of the grid; and the
image and the samples."""


def _image_of_slope(samples: Array, change: Array, grid: Array, **params: Any) -> Any:
    return _by_grid(Kind.GRID_SPREAD, change, samples, grid, **params)


def _image_of_gradient(change: Array, samples: Array, grid: Array, **params: Any) -> Any:
    return _image_of_slope(samples, change, grid, **params)


_TRANSPOSES: tuple[Any, ...] = (
    [_spread],
    [grid_sample],
    [_image_of_slope, _swapped(_gradient)],
    [_image_of_gradient, _swapped(_slope)],
)
for kind, operation, rules in zip(_KINDS, (grid_sample, _spread, _slope, _gradient), _TRANSPOSES):
    define_transposes(operation, *rules, by_last=partial(_by_grid, kind))
