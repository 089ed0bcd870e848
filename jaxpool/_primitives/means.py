"""Dividing sums by their counts, exactly where the quotient is a whole number."""

from jax import Array

from jaxpool._jax.primitive import broadcast_result
from jaxpool._plan.kinds import Kind
from jaxpool._primitives.definition import define
from jaxpool._primitives.linear import define_transposes

_mean = define(Kind.MEAN, lambda sums, n, plan: [broadcast_result([sums, n], {}, sums.dtype)])
define_transposes(_mean, _mean, None)


def divided(sums: Array, counts: Array, lowering: str) -> Array:
    """The arrays have equal ranks. No derivative passes through `counts`."""
    means: Array = _mean(sums, counts.astype(sums.dtype), plan=None, lowering=lowering)
    return means
