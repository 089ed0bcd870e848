"""A grouped convolution as one dense convolution per group, which XLA splits with halos."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxpool._backends.convolution import FORMS, Forms
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import Method, Need
from jaxpool._backends.xla.convolution import conv_general, tuning
from jaxpool._backends.xla.convolution.tuning import GATHERS_SHARDS
from jaxpool._plan.plans import Convolution


def _by_group(
    form: Callable[..., Array], a: Array, b: Array, plan: Convolution, flags: Flags
) -> Array:
    """In every form, both operands and the result have their groups along the last axis."""
    dense = replace(plan, groups=1)
    pairs = zip(jnp.split(a, plan.groups, -1), jnp.split(b, plan.groups, -1))
    return jnp.concatenate([form(*pair, dense, flags) for pair in pairs], -1)


METHOD = Method(
    "a convolution per group",
    GATHERS_SHARDS,
    conv_general.keeping_shards(Forms(*(partial(_by_group, form) for form in conv_general.PLAIN))),
    FORMS,
    *tuning.SHARDED_GROUPS,
    # Staging between groups would gather a sharded axis of `vmap`, which is among them.
    Need(lambda p: not p.is_mapped, "vmap maps over the kernel"),
)
