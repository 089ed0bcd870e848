"""Large windows: the middle is found bit by bit, by counting the taps above a guess."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._lowerings.median.sweeps import Sweep


def middles(
    x: Array, real: Array | None, sweeping: Callable[[Array], Sweep]
) -> tuple[Array, Array]:
    keys = _keys(x, real)
    sweep, one = sweeping(keys), keys.dtype.type(1)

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


def find(x: Array, wanted: Array, real: Array | None, sweeping: Callable[[Array], Sweep]) -> Array:
    """The first tap that is nearest, since XLA can compute `x` twice with other rounding."""
    none = np.int32(np.iinfo(np.int32).max)
    sweep, key = sweeping(_keys(x, real)), _keys(wanted, None)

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
