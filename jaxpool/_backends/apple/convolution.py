"""Apple's forms of a convolution, in pieces where the result has very many channels.

In every form, both operands and the result have their groups along the last axis.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._backends.convolution import FORMS, Forms
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import Method
from jaxpool._backends.xla.convolution import forward_only
from jaxpool._backends.xla.convolution.conv_general import keeping_shards
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import is_static
from jaxpool._plan.target import MOST_APPLE_CHANNELS


def _in_pieces(
    form: Callable[..., Array], position: int, a: Array, b: Array, plan: Convolution, flags: Flags
) -> Array:
    """A group's result has a channel for each of that group's rows of `b` at `position`."""
    groups = plan.groups
    per_group = b.shape[-1] // groups if position == -1 else b.shape[position]
    if not is_static(groups, per_group) or groups * per_group <= MOST_APPLE_CHANNELS:
        return form(a, b, plan, flags)
    if groups == 1:
        ends = itertools.pairwise([*range(0, per_group, MOST_APPLE_CHANNELS), per_group])
        parts = (lax.slice_in_dim(b, *end, axis=position % b.ndim) for end in ends)
        return jnp.concatenate([form(a, part, plan, flags) for part in parts], -1)

    def piece(first: int, count: int) -> Array:
        def cut(x: Array) -> Array:
            width = x.shape[-1] // groups
            return lax.slice_in_dim(x, first * width, (first + count) * width, axis=x.ndim - 1)

        return _in_pieces(form, position, cut(a), cut(b), replace(plan, groups=count), flags)

    step = max(MOST_APPLE_CHANNELS // per_group, 1)
    return jnp.concatenate([piece(n, min(step, groups - n)) for n in range(0, groups, step)], -1)


_FORMS = Forms(*(partial(_in_pieces, *pair) for pair in zip(forward_only.ALL, (-1, -2, -1))))
METHOD = Method("convolution", "", keeping_shards(_FORMS), FORMS)
