"""Operations that are given their output's size: adaptive pooling and unpooling."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool._arguments.arrays import array
from jaxpool._arguments.geometry import check_index_range
from jaxpool._arguments.layouts import layout_for_sizes
from jaxpool._arguments.values import (
    Sizes,
    flag,
    integer,
    is_sequence,
    lowering_name,
    one_per_axis,
    size,
)
from jaxpool._ops import adaptive, symbolic_bins, unpooling
from jaxpool._plan.bins import UNEVEN_BIN_LIMIT, Bins
from jaxpool._plan.sizes import is_static

_BinCounts: TypeAlias = Sizes | Sequence[int | None]


def adaptive_avg_pool(
    x: ArrayLike, output_size: _BinCounts, *, layout: str | None = None, lowering: str = "auto"
) -> Array:
    """The mean of each of `output_size` bins, which may be more than there are inputs.

    Bin `i` of `m` over `n` elements covers `floor(i * n / m)` up to `ceil((i + 1) * n / m)`, as in
    PyTorch. Size 1 is global pooling and `None` keeps an axis; only those two suit a symbolic size.
    `layout` and `lowering` are those of `max_pool`.

    Examples:
        >>> import jaxpool as jp
        >>> jp.adaptive_avg_pool([1, 2, 3, 4, 5], 3, layout="W").tolist()
        [1.5, 3.0, 4.5]
    """
    x = array("x", x, complex_ok=True)
    bins = _bins(x, output_size, layout)
    pool = adaptive.adaptive_avg_pool if _are_static(bins) else symbolic_bins.adaptive_avg_pool
    return pool(x, bins, lowering_name(lowering))


@overload
def adaptive_max_pool(
    x: ArrayLike,
    output_size: _BinCounts,
    *,
    layout: str | None = None,
    return_indices: Literal[False] = False,
    lowering: str = "auto",
) -> Array: ...
@overload
def adaptive_max_pool(
    x: ArrayLike,
    output_size: _BinCounts,
    *,
    layout: str | None = None,
    return_indices: Literal[True],
    lowering: str = "auto",
) -> tuple[Array, Array]: ...
@overload
def adaptive_max_pool(
    x: ArrayLike,
    output_size: _BinCounts,
    *,
    layout: str | None = None,
    return_indices: bool,
    lowering: str = "auto",
) -> Array | tuple[Array, Array]: ...
def adaptive_max_pool(
    x: ArrayLike,
    output_size: _BinCounts,
    *,
    layout: str | None = None,
    return_indices: bool = False,
    lowering: str = "auto",
) -> Array | tuple[Array, Array]:
    """The maximum of each bin of `adaptive_avg_pool`, by the rules of `max_pool`."""
    x = array("x", x)
    bins = _bins(x, output_size, layout)
    if return_indices := flag("return_indices", return_indices):
        sizes = tuple(b.axis.size if is_static(b.size) else b.size for b in bins)
        check_index_range("an input of windowed size", sizes)
    pool = adaptive.adaptive_max_pool if _are_static(bins) else symbolic_bins.adaptive_max_pool
    pooled: Array | tuple[Array, Array] = pool(x, bins, return_indices, lowering_name(lowering))
    return pooled


def max_unpool(
    values: ArrayLike,
    indices: ArrayLike,
    output_size: Sizes,
    *,
    layout: str | None = None,
    lowering: str = "auto",
) -> Array:
    """Zeros with `values` at the `indices` that `max_pool` returned.

    `output_size` gives the sizes of the windowed axes, normally those of the pool's input. Where an
    index comes twice, the last value is written and only it gets a gradient. Index -1 writes
    nothing. Other indices out of range are an error, or write nothing if they are traced.

    Examples:
        >>> import jaxpool as jp
        >>> values, indices = jp.max_pool([1, 5, 2], 2, 1, layout="W", return_indices=True)
        >>> jp.max_unpool(values, indices, 3, layout="W").tolist()
        [0, 5, 0]
    """
    given = indices  # JAX narrows 64-bit indices, so they are checked as they came
    values, indices = array("values", values, complex_ok=True), array("indices", indices)
    if not jnp.issubdtype(indices.dtype, jnp.integer):
        raise TypeError(f"indices must be integers, got {indices.dtype}")
    if indices.shape != values.shape:
        raise ValueError(f"indices must have values' shape {values.shape}, got {indices.shape}")
    positions = layout_for_sizes(layout, values.shape, "output_size", output_size).windowed
    entries = one_per_axis("output_size", output_size, len(positions))
    sizes = tuple(size("output_size", entry) for entry in entries)
    check_index_range("output_size", sizes)
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given))
    if not traced and indices.size and is_static(*sizes):
        _check_indices(given if isinstance(given, jax.Array) else np.asarray(given), sizes)
    return unpooling.max_unpool(values, indices, positions, sizes, lowering_name(lowering))


def _check_indices(indices: Any, sizes: tuple[int, ...]) -> None:
    # Concrete indices stay concrete inside a traced function.
    with jax.ensure_compile_time_eval():
        lowest, highest = int(indices.min()), int(indices.max())
    if lowest < -1 or highest >= math.prod(sizes):
        raise ValueError(
            f"indices run from {lowest} to {highest}, but output_size {sizes} has room for 0 to "
            f"{math.prod(sizes) - 1}; pass the windowed sizes of the pool's input"
        )


def _bins(x: Array, output_size: Any, layout: Any) -> tuple[Bins, ...]:
    positions = layout_for_sizes(layout, x.shape, "output_size", output_size).windowed
    sizes = tuple(x.shape[position] for position in positions)
    if 0 in sizes:
        raise ValueError(f"adaptive pooling needs windowed sizes of at least 1, got {sizes}")
    entries = one_per_axis("output_size", output_size, len(positions))
    counts = tuple(
        n if entry is None and is_sequence(output_size) else integer("output_size", entry)
        for entry, n in zip(entries, sizes)
    )
    if any(not is_static(n) and count not in (1, n) for n, count in zip(sizes, counts)):
        raise ValueError(
            f"output_size must be 1 or None along an axis of symbolic size, got {output_size!r} "
            f"for windowed sizes {sizes}"
        )
    check_index_range("output_size", counts)
    bins = tuple(map(Bins, positions, sizes, counts))
    for b in bins:
        if is_static(b.size) and b.count > UNEVEN_BIN_LIMIT and not b.is_even:
            raise ValueError(
                f"output_size {output_size!r} cuts {b.size} elements into {b.count} uneven bins; "
                f"the limit along one axis is {UNEVEN_BIN_LIMIT}"
            )
    return bins


def _are_static(bins: tuple[Bins, ...]) -> bool:
    return is_static(*(b.size for b in bins))
