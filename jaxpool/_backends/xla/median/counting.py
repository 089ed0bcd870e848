"""Large windows: the middle is found bit by bit, by counting the taps above a guess."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._backends.method import STATIC, Method, Need, Problem
from jaxpool._backends.xla.median import operands, sweeps
from jaxpool._backends.xla.median.sweeps import Sweeper
from jaxpool._plan.axis import output_shape
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import surely_at_least

_COPIES = 8
"""A copy of all windows may be this many times the input before a loop takes its place."""
_LOOP_WINDOWS = 1024
"""Fewer windows than this do not pay for a step of a loop."""
_LARGEST_COPY = 2**24
"""From this many elements, windows that overlap much are not copied under any lowering."""


def middles(over: Sweeper, p: Problem, x: Array, real: Array | None) -> tuple[Array, Array]:
    keys = _keys(x, real)
    sweep, one = over(p, keys), keys.dtype.type(1)

    def at_least(bound: Array) -> Array:
        return sweep("sum", lambda taps, _, b: (taps >= b).astype(np.int32), bound)

    def refine(_: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        known, bit = state
        return jnp.where(at_least(known | bit) > count // 2, known | bit, known), bit >> one

    largest = sweep("max", lambda taps, _: taps)
    count = at_least(jnp.ones_like(largest))
    start = jnp.zeros_like(largest), jnp.asarray(_sign_bit(keys.dtype))
    lower, _ = lax.fori_loop(0, 8 * keys.dtype.itemsize, refine, start)
    following = sweep("min", lambda taps, _, b: jnp.where(taps > b, taps, ~(one - one)), lower)
    upper = jnp.where(2 * at_least(lower + one) == count, following, lower)
    holds_nan = jnp.isnan(_values(largest, x.dtype))
    lower, upper = (jnp.where(holds_nan, np.nan, _values(k, x.dtype)) for k in (lower, upper))
    return lower, upper


def find(over: Sweeper, p: Problem, x: Array, wanted: Array, real: Array | None) -> Array:
    """The first tap that is nearest, since XLA can compute `x` twice with other rounding."""
    none = np.int32(np.iinfo(np.int32).max)
    sweep, key = over(p, _keys(x, real)), _keys(wanted, None)

    def gap(taps: Array, key: Array) -> Array:
        return jnp.maximum(taps, key) - jnp.minimum(taps, key)

    least = sweep("min", lambda taps, _, k: gap(taps, k), key)
    return sweep("min", lambda taps, n, k, d: jnp.where(gap(taps, k) == d, n, none), key, least)


def _keys(x: Array, real: Array | None) -> Array:
    """Unsigned integers in the order of `x`. NaN is the largest, and what is left out is 0."""
    unsigned = np.dtype(f"uint{8 * x.dtype.itemsize}")
    bits, sign = lax.bitcast_convert_type(x, unsigned), _sign_bit(unsigned)
    # The two zeros are tied.
    keys = jnp.where(bits > sign, ~bits, bits | sign)
    keys = jnp.where(jnp.isnan(x), ~unsigned.type(0), keys)
    return keys if real is None else jnp.where(real, keys, unsigned.type(0))


def _values(keys: Array, dtype: Any) -> Array:
    sign = _sign_bit(keys.dtype)
    return lax.bitcast_convert_type(jnp.where(keys >= sign, keys ^ sign, ~keys), dtype)


def _sign_bit(unsigned: Any) -> Any:
    return unsigned.type(1 << (8 * unsigned.itemsize - 1))


def _by(sweep: Sweeper) -> Callable[..., Any]:
    return operands.with_mask(partial(middles, sweep), partial(find, sweep))


def _windows(p: Problem) -> Any:
    return math.prod(output_shape(p.operands[0].shape, p.plan.axes))


def _overlaps_much(p: Problem) -> bool:
    copied = math.prod(axis.outputs * axis.window for axis in p.plan.axes)
    return bool(copied > _COPIES * math.prod(axis.size for axis in p.plan.axes))


def _copy_is_large(p: Problem) -> bool:
    return surely_at_least(_windows(p) * p.plan.taps, _LARGEST_COPY)


def _is_free_to_loop(p: Problem) -> bool:
    return p.mode not in ("lax", "apple") and not p.target.partitioned


def _loop(name: str, sweep: Sweeper, *needs: Need) -> Method:
    why = "a copy of the windows would be far larger than the input"
    return Method(
        name, why, _by(sweep), operands.KINDS, STATIC, Need(_overlaps_much, _SMALL), *needs
    )


_SMALL = "a copy of the windows is small"
_MANY = Need(lambda p: surely_at_least(_windows(p), _LOOP_WINDOWS), "there are few windows")
_LOOPS = Need(lambda p: _is_free_to_loop(p) or _copy_is_large(p), _SMALL)
IN_LOOPS = (
    _loop("counting, tap by tap", sweeps.tap_by_tap, _MANY, _LOOPS),
    _loop("counting, window by window", sweeps.window_by_window, Need(_copy_is_large, _SMALL)),
)
_WHY = "counting vectorises, and sorting does not"
ON_PATCHES = Method("unfold and count", _WHY, _by(sweeps.over_patches), Kind.WINDOW_MIDDLES)
