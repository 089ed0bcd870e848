"""A finished sum or its transpose: one kernel, or else a plain sum with the steps around it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._arrays.coverage import taps_within
from jaxpool._arrays.dtypes import widened
from jaxpool._arrays.reducing import mean
from jaxpool._lowerings.method import Choice
from jaxpool._lowerings.pooling import choice as pooling
from jaxpool._lowerings.pooling import cuda_choice
from jaxpool._lowerings.situation import Situation
from jaxpool._lowerings.trimming import choose_trimmed
from jaxpool._plan.finished_sum import FinishedSum
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import surely_at_least


def choose(plan: FinishedSum, situation: Situation) -> Choice:
    whole = pooling.choose(plan, situation)
    if whole.method in cuda_choice.METHODS:
        return whole
    (given,) = situation.operands
    wide = jax.eval_shape(widened, jax.ShapeDtypeStruct(given.shape, given.dtype))
    plain = choose_trimmed(pooling.choose, plan.plain, replace(situation, operands=(wide,)))
    # The kernels' objections to the whole are the ones to show.
    declined = [d for d in whole.declined if d[0] in cuda_choice.NAMES]
    declined += [d for d in plain.declined if d[0] not in cuda_choice.NAMES]
    divide = jnp.divide if situation.target.is_stock else partial(mean, style=situation.style)
    run = partial(in_steps, situation.kind, plan, plain.run, divide)
    return plain._replace(declined=tuple(declined), run=run)


def in_steps(
    kind: Kind, plan: FinishedSum, plain: Callable[..., Array], divide: Any, x: Array
) -> Array:
    """`plain` is the primitive of that `kind` for `plan.plain`. `divide` takes sums and counts."""
    if not plan.counted:
        return plain(widened(x)).astype(x.dtype)
    wide = widened(x)
    counts = _counts(plan, x.ndim, wide.dtype)
    if kind is Kind.WINDOW_SPREAD:
        return plain(wide / counts).astype(x.dtype)
    # Rounding to a narrower type hides the error of a plain division.
    means: Array = (divide if wide is x else jnp.divide)(plain(wide), counts)
    return means.astype(x.dtype)


def _counts(plan: FinishedSum, rank: int, dtype: Any) -> Array:
    real = jnp.finfo(dtype).dtype
    counts = jnp.ones((1,) * rank, real)
    for axis, (before, after) in zip(plan.axes, plan.counted):
        if surely_at_least(before, axis.before) and surely_at_least(after, axis.overrun):
            counts *= float(axis.window)
        else:
            counts *= jnp.maximum(taps_within(axis, rank, before, after), 1).astype(real)
    return counts.astype(dtype)
