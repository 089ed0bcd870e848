"""Steering XLA's fusion, which copies a cheap producer into each of its readers."""

from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._backends.flags import Flags


def stored(x: Array, flags: Flags) -> Array:
    """`x`, computed once into memory instead of inside each of its readers."""
    if not flags.barriers:
        return x
    if not flags.on_cpu:
        return cast(Array, lax.optimization_barrier(x))
    # JAX 0.10 drops a CPU program's barriers before it fuses. Nothing fuses across a loop, even
    # one that never runs, and the barrier hides that until then.
    never = lax.optimization_barrier(np.False_)
    return lax.while_loop(lambda _: never, jnp.zeros_like, x)
