"""Convolution within segments, as a pointwise one for each tap, of data that is masked."""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._backends.convolution import FORMS, SEGMENTED, ConvProblem
from jaxpool._backends.method import Method
from jaxpool._backends.xla.padding import pad
from jaxpool._plan.axis import identity_axis
from jaxpool._plan.kinds import Kind

_UNROLLED_TAPS = 32


def _by_tap(p: ConvProblem, a: Array, b: Array, ids: Array) -> Array:
    (axis,), tap_axis, dtype = p.given.axes, p.given.kernel_positions[0], a.dtype
    pointwise = replace(p.given, axes=(identity_axis(axis.position, axis.size),))
    # An input's gradient comes from the outputs on the other side, by the same rule.
    backward = p.kind is Kind.INPUT_GRADIENT
    before = axis.span - 1 - axis.before if backward else axis.before
    edges = {axis.position: (before, axis.span - 1 - before, 0)}
    padded, padded_ids = (pad(x, 0, edges, p.flags) for x in (a, ids))

    def term(tap: Any) -> Array:
        start = (axis.window - 1 - tap if backward else tap) * axis.dilation
        data, theirs = (_piece(x, start, axis.size, axis.position) for x in (padded, padded_ids))
        data = widened(jnp.where(theirs == ids, data, 0))
        other = widened(b if p.kind is Kind.KERNEL_GRADIENT else _piece(b, tap, 1, tap_axis))
        # A kernel would keep XLA from fusing the mask.
        lowering = "xla" if p.lowering == "auto" else p.lowering
        result: Array = p.choose(p.kind, pointwise, [data, other], lowering=lowering).run(
            data, other
        )
        return result

    loops = axis.window > _UNROLLED_TAPS and p.mode != "apple"
    return (_in_a_loop if loops else _unrolled)(p, term, axis.window).astype(dtype)


def _unrolled(p: ConvProblem, term: Callable[[Any], Array], taps: int) -> Array:
    terms = [term(tap) for tap in range(taps)]
    if p.kind is Kind.KERNEL_GRADIENT:
        return jnp.concatenate(terms, p.given.kernel_positions[0])
    return functools.reduce(operator.add, terms)


def _in_a_loop(p: ConvProblem, term: Callable[[Any], Array], taps: int) -> Array:
    if p.kind is Kind.KERNEL_GRADIENT:
        at = p.given.kernel_positions[0]
        return jnp.moveaxis(lax.map(term, jnp.arange(taps)).squeeze(at), 0, at)
    total: Array = lax.fori_loop(1, taps, lambda tap, total: total + term(tap), term(0))
    return total


def _piece(x: Array, start: Any, count: Any, position: int) -> Array:
    if isinstance(start, int):
        return lax.slice_in_dim(x, start, start + count, axis=position % x.ndim)
    return lax.dynamic_slice_in_dim(x, start, count, position % x.ndim)


METHOD = Method("a masked product per tap", "there are segments", _by_tap, FORMS, SEGMENTED)
