"""The layout that convolution methods see: data (batch, *windowed, C), kernels (*windowed, I, O).

Transposes are free in XLA, which assigns layouts itself.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._plan.axis import identity_axis
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution
from jaxpool._plan.roles import ROLES, shapes_by_role
from jaxpool._plan.sizes import Shape


class ChannelsLast:
    """Mapped axes become groups, and batch axes one batch axis.

    With `separate_batches`, further batch axes become windowed axes with a window of 1 instead:
    merging them would gather a sharded one.
    """

    def __init__(self, form: Kind, a: Shape, b: Shape, plan: Convolution, separate_batches: bool):
        self._roles = ROLES[form]
        self._given = shapes_by_role(form, a, b, plan)
        data, kernel = self._given["input"], self._given["kernel"]
        mapped = list(range(plan.mapped))
        copies = math.prod(data[: plan.mapped])
        windowed = [axis.position + len(data) for axis in plan.axes]
        channels = plan.channel_position + len(data)
        batch = [d for d in range(plan.mapped, len(data)) if d not in (*windowed, channels)]
        *taps, i, o = (position + len(kernel) for position in plan.kernel_positions)
        data_order = [*batch, *windowed, *mapped, channels]
        self._orders = {"input": data_order, "output": data_order, "kernel": [*taps, i, *mapped, o]}
        self._planar_order = [*batch, *mapped, channels, *windowed]
        self.is_channels_first = len(data) - 1 in windowed

        batches = [data[d] for d in batch if data[d] != 1] or [1]
        if not separate_batches or len(batches) + len(windowed) > 4:
            batches = [math.prod(batches)]
        axes = [identity_axis(0, size) for size in batches[1:]] + list(plan.axes)
        self.plan = Convolution(
            tuple(replace(axis, position=n - len(axes) - 1) for n, axis in enumerate(axes)),
            channel_position=-1,
            kernel_positions=tuple(range(-len(axes) - 2, 0)),
            groups=plan.groups * copies,
            precision=_as_lax_reads(plan.precision),
            integer_types=plan.integer_types,
            causal=plan.causal,
        )
        self.shapes: dict[str, Shape] = {
            "input": (batches[0], *(axis.size for axis in axes), copies * data[channels]),
            "output": (batches[0], *(axis.outputs for axis in axes), copies * kernel[o]),
            "kernel": (*(axis.window for axis in axes), kernel[i], copies * kernel[o]),
        }

    def apply(
        self,
        method: Callable[[Array, Array, Convolution], Array],
        *arrays: Array,
        channels_first: bool = False,
    ) -> Array:
        """With `channels_first` the method gets and gives data as (batch, C, *windowed)."""
        orders, shapes = dict(self._orders), dict(self.shapes)
        for role in ("input", "output") if channels_first else ():
            batch, *sizes, channels = shapes[role]
            orders[role], shapes[role] = self._planar_order, (batch, channels, *sizes)
        a, b = (
            jnp.broadcast_to(array, self._given[role]).transpose(orders[role]).reshape(shapes[role])
            for array, role in zip(arrays, self._roles)
        )
        order, shape = orders[self._roles[2]], self._given[self._roles[2]]
        result = method(a, b, self.plan).reshape([shape[d] for d in order])
        return result.transpose(_inverse(order))


def _as_lax_reads(precision: Any) -> Any:
    """JAX's default precision may name a dot algorithm, which lax's convolution ignores."""
    precision = jax.default_matmul_precision.value if precision is None else precision
    if precision is None or isinstance(precision, tuple):
        return precision
    try:
        return (lax.Precision(precision),) * 2
    except ValueError:
        return (lax.Precision.DEFAULT,) * 2


def _inverse(order: Sequence[int]) -> list[int]:
    return [int(d) for d in np.argsort(order)]
