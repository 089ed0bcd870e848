"""Blurs, as convolutions that filter every channel alike."""

import functools
import itertools
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._jax.jit import compiled
from jaxpool._ops.convolution import on_every_channel
from jaxpool._ops.pooling import as_inexact
from jaxpool._plan.axis import Axes, identity_axis
from jaxpool._plan.edges import Edges
from jaxpool._plan.plans import Convolution
from jaxpool._primitives.indexing import copy_edges

_ONE_PASS_TAPS = 25
"""Larger filters are applied one axis at a time."""


@compiled("axes", "edges", "channels", "lowering")
def blur_pool(
    x: Array, axes: Axes, edges: Edges | None, channels: int | None, lowering: str
) -> Array:
    """The filter over `x` in its `edges`. `channels` is the position of that axis, if any."""
    filters = [_binomial(axis.window) for axis in axes]
    return _separable(
        x, filters, Convolution(axes, 0, (), name="blur_pool"), edges, channels, lowering
    )


@compiled("axes", "edges", "channels", "sigmas", "lowering")
def gaussian_blur(
    x: Array,
    axes: Axes,
    edges: Edges | None,
    channels: int | None,
    sigmas: tuple[float, ...],
    lowering: str,
) -> Array:
    filters = [_gaussian(axis.window // 2, sigma) for axis, sigma in zip(axes, sigmas)]
    return _separable(
        x, filters, Convolution(axes, 0, (), name="gaussian_blur"), edges, channels, lowering
    )


def _separable(
    x: Array,
    filters: list[Any],
    plan: Convolution,
    edges: Edges | None,
    channels: int | None,
    lowering: str,
) -> Array:
    x = as_inexact(x)
    y: Array = copy_edges(widened(x), plan=edges, lowering=lowering) if edges else widened(x)
    busy = [(axis,) for axis in plan.axes if not axis.is_identity]
    for active in [plan.axes] if plan.taps <= _ONE_PASS_TAPS else busy:
        axes = tuple(
            a if a in active else identity_axis(a.position, y.shape[a.position]) for a in plan.axes
        )
        factors = (taps if a in active else [1] for a, taps in zip(plan.axes, filters))
        kernel = jnp.asarray(functools.reduce(np.multiply.outer, factors), y.dtype)
        # Like the other pools, it keeps float32's precision on a GPU.
        now = replace(plan, axes=axes, precision=lax.Precision.HIGHEST)
        y = on_every_channel(y, kernel, None, now, channels, lowering)
    return y.astype(x.dtype)


def _gaussian(radius: int, sigma: float) -> Any:
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (sigma if radius else 1)) ** 2)
    return weights / weights.sum()


def _binomial(taps: int) -> Any:
    row = itertools.accumulate(range(1, taps), lambda last, k: last * (taps - k) // k, initial=1)
    total = 2 ** (taps - 1)
    return np.array([coefficient / total for coefficient in row])
