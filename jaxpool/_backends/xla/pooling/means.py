"""A finished sum or its transpose, as a plain one with the casts and the division around it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._arrays.coverage import window_counts
from jaxpool._arrays.dtypes import widened
from jaxpool._backends.method import Choice, Method, Need, Problem
from jaxpool._backends.xla.reducing import mean
from jaxpool._plan.finished_sum import FinishedSum
from jaxpool._plan.kinds import Kind


def in_steps(
    kind: Kind, plan: FinishedSum, plain: Callable[..., Array], divide: Any, x: Array
) -> Array:
    """`plain` is the primitive of that `kind` for `plan.plain`. `divide` takes sums and counts."""
    if not plan.counted:
        return plain(widened(x)).astype(x.dtype)
    wide = widened(x)
    counts = window_counts(plan, x.ndim, wide.dtype)
    if kind is Kind.WINDOW_SPREAD:
        return plain(wide / counts).astype(x.dtype)
    # Rounding to a narrower type hides the error of a plain division.
    means: Array = (divide if wide is x else jnp.divide)(plain(wide), counts)
    return means.astype(x.dtype)


def _plain(p: Problem) -> Choice:
    wide = jax.eval_shape(widened, jax.ShapeDtypeStruct(p.operands[0].shape, p.operands[0].dtype))
    return p.choose(p.kind, p.plan.plain, [wide])


def _run(p: Problem, plain: Callable[..., Array], x: Array) -> Array:
    divide = jnp.divide if p.target.is_stock else partial(mean, flags=p.flags)
    return in_steps(p.kind, p.plan, plain, divide, x)


_FINISHED = Need(lambda p: isinstance(p.plan, FinishedSum))
IN_STEPS = Method(
    "{}", "", _run, (Kind.WINDOW_SUM, Kind.WINDOW_SPREAD), _FINISHED, builds_on=_plain
)
