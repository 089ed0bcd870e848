"""Adding, summing, dividing, storing, and rounding to float16 and back."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._backends.method import Method, Need, Problem
from jaxpool._backends.xla.fusion import stored
from jaxpool._backends.xla.reducing import mean, reduce
from jaxpool._plan.kinds import Kind


def _across_barrier(_: Problem, x: Array) -> Array:
    """On CUDA, XLA deletes a pair of casts that have nothing between them."""
    half: Array = lax.optimization_barrier(x.astype(np.float16))
    return half.astype(x.dtype)


def across_magnitude(x: Array) -> Array:
    """Apple's plugins must not get a barrier, and their form may be exported for CUDA too."""
    return jnp.abs(x.astype(np.float16)).astype(x.dtype) * jnp.sign(x)


def _collapse(p: Problem, x: Array) -> Array:
    return reduce(widened(x), p.plan.positions, "sum", p.flags).astype(x.dtype)


def _mean(p: Problem, sums: Array, counts: Array) -> Array:
    return sums / counts if p.target.is_stock else mean(sums, counts, p.flags)


def _store(p: Problem, x: Array) -> Array:
    if p.plan:  # it only marks the start of a pool
        return x
    barriers = p.target.family in ("cpu", "gpu", "several") and p.mode != "apple"
    return stored(x, replace(p.flags, barriers=barriers, on_cpu="cpu" in p.target.platforms))


_ROUND = Kind.ROUND_TO_HALF
# By the real platform, whatever the lowering.
_BARRIERS = Need(lambda p: p.target.family != "apple", "Apple's plugins mishandle barriers")
METHODS = (
    Method("add", "elementwise", lambda _, a, b: jnp.add(a, b), Kind.ADD_BROADCAST),
    Method("reduce", "a sum over whole axes", _collapse, Kind.COLLAPSE),
    Method("divide", "elementwise", _mean, Kind.MEAN),
    Method("merged slices", "the parts of a window merge without loss", _store, Kind.STORE),
    Method("casts around a barrier", "XLA would delete them", _across_barrier, _ROUND, _BARRIERS),
    Method("casts", "they need no barrier", lambda _, x: across_magnitude(x), _ROUND),
)
