"""Pooling over fixed windows."""

from collections.abc import Sequence
from typing import Any, Literal, overload

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxpool._arguments.arrays import array
from jaxpool._arguments.geometry import check_index_range
from jaxpool._arguments.values import (
    Padding,
    PaddingMode,
    Sizes,
    flag,
    integer,
    padding_per_axis,
    real,
)
from jaxpool._functional.pool_input import PoolInput, pool_input
from jaxpool._ops import footprints, masks, norms, pooling
from jaxpool._ops.padding_modes import copied_elements
from jaxpool._ops.variance import variance
from jaxpool._plan.axis import Axis
from jaxpool._plan.finished_sum import FinishedSum
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import Size


@overload
def max_pool(
    x: ArrayLike,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    where: ArrayLike | None = None,
    footprint: ArrayLike | Sequence[Any] | None = None,
    layout: str | None = None,
    return_indices: Literal[False] = False,
    lowering: str = "auto",
) -> Array: ...
@overload
def max_pool(
    x: ArrayLike,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    where: ArrayLike | None = None,
    footprint: ArrayLike | Sequence[Any] | None = None,
    layout: str | None = None,
    return_indices: Literal[True],
    lowering: str = "auto",
) -> tuple[Array, Array]: ...
@overload
def max_pool(
    x: ArrayLike,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    where: ArrayLike | None = None,
    footprint: ArrayLike | Sequence[Any] | None = None,
    layout: str | None = None,
    return_indices: bool,
    lowering: str = "auto",
) -> Array | tuple[Array, Array]: ...
def max_pool(
    x: ArrayLike,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    where: ArrayLike | None = None,
    footprint: ArrayLike | Sequence[Any] | None = None,
    layout: str | None = None,
    return_indices: bool = False,
    lowering: str = "auto",
) -> Array | tuple[Array, Array]:
    """The maximum of each window.

    Padding never wins. Of tied elements the first in row-major order gives the index and takes the
    whole derivative. A NaN makes its windows NaN. A window with no real element gives 0, index -1
    and no gradient.

    Args:
        x: The input: floats, integers or booleans.
        window: The window's size: an integer, or one per windowed axis.
        strides: The step between windows. Defaults to `window`.
        padding: `"VALID"`, `"SAME"`, `"SAME_LOWER"`, Flax's `"CAUSAL"`, `"CIRCULAR"` or
            `"REFLECT"`, an integer, or per axis one of those or a `(before, after)` pair.
        padding_mode: `"constant"` leaves the padding empty. `"reflect"`, `"symmetric"`, `"edge"`
            and `"wrap"` fill it as `jnp.pad` does, with copies that count as data. PyTorch's names
            work too, and so does one name per axis.
        dilation: The step between the elements of a window.
        ceil_mode: Round the output size up. As in PyTorch, a last window that would start beyond
            the data is dropped. Of the named paddings only `"VALID"` heeds it.
        where: Booleans that broadcast to `x`. Where they are false, elements act as padding.
        footprint: Booleans of the window's shape, known while tracing. Where they are false, taps
            act as padding.
        layout: One letter per axis: `N` batch (if first, any number of axes), `C` channels, and
            `D`, `H`, `W` or `L` for windowed axes. By default channels are last and the windowed
            axes come just before them.
        return_indices: Also return each winner's int32 index, row-major over the windowed axes
            of the unpadded input.
        lowering: `"auto"` for the fastest form on the platform being compiled for, `"xla"` for
            the fastest that needs none of jaxpool's kernels, `"lax"` for `lax.reduce_window`,
            `"apple"` for the forms that Apple's GPU plugins accept.

    Returns:
        An array of `x`'s type, or that and the indices.

    Examples:
        >>> import jaxpool as jp
        >>> jp.max_pool([1, 5, 2, 4, 3], 2, strides=1, layout="W").tolist()
        [5, 5, 4, 4]
    """
    x = array("x", x)
    windows = (window, strides, padding, padding_mode, dilation, ceil_mode)
    given = pool_input(x, *windows, where, footprint, layout, lowering)
    return _extreme(given, "max", return_indices)


@overload
def min_pool(
    x: ArrayLike,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    where: ArrayLike | None = None,
    footprint: ArrayLike | Sequence[Any] | None = None,
    layout: str | None = None,
    return_indices: Literal[False] = False,
    lowering: str = "auto",
) -> Array: ...
@overload
def min_pool(
    x: ArrayLike,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    where: ArrayLike | None = None,
    footprint: ArrayLike | Sequence[Any] | None = None,
    layout: str | None = None,
    return_indices: Literal[True],
    lowering: str = "auto",
) -> tuple[Array, Array]: ...
@overload
def min_pool(
    x: ArrayLike,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    where: ArrayLike | None = None,
    footprint: ArrayLike | Sequence[Any] | None = None,
    layout: str | None = None,
    return_indices: bool,
    lowering: str = "auto",
) -> Array | tuple[Array, Array]: ...
def min_pool(
    x: ArrayLike,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    where: ArrayLike | None = None,
    footprint: ArrayLike | Sequence[Any] | None = None,
    layout: str | None = None,
    return_indices: bool = False,
    lowering: str = "auto",
) -> Array | tuple[Array, Array]:
    """The minimum of each window. Arguments and rules are those of `max_pool`."""
    x = array("x", x)
    windows = (window, strides, padding, padding_mode, dilation, ceil_mode)
    given = pool_input(x, *windows, where, footprint, layout, lowering)
    return _extreme(given, "min", return_indices)


def avg_pool(
    x: ArrayLike,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    where: ArrayLike | None = None,
    footprint: ArrayLike | Sequence[Any] | None = None,
    layout: str | None = None,
    count_include_pad: bool = False,
    lowering: str = "auto",
) -> Array:
    """The mean of each window, accumulated in at least float32. Integers give float32.

    The divisor counts padding, and what `where` and `footprint` leave out, only if
    `count_include_pad` is set, and never the overhang of `ceil_mode`. The other arguments are
    those of `max_pool`.
    """
    x = array("x", x, complex_ok=True)
    windows = (window, strides, padding, padding_mode, dilation, ceil_mode)
    given = pool_input(x, *windows, where, footprint, layout, lowering)
    plan = Pool(given.axes, "sum", "avg_pool")
    counted: tuple[tuple[Size, Size], ...] = ()
    if flag("count_include_pad", count_include_pad):
        copied = given.edges.sizes if given.edges else ()
        stated = zip(plan.axes, padding_per_axis(padding, len(plan.axes)))
        counted = tuple((0, 0) if a.position in copied else _stated(a, n) for a, n in stated)
    if given.footprint:
        mean = FinishedSum.of(plan, counted)
        return footprints.average(_zeroed(given), given.mask, mean, given.footprint, given.lowering)
    if given.mask is not None and not counted:
        return masks.masked_average(given.x, given.mask, plan, given.lowering)
    counted = counted or ((0, 0),) * len(plan.axes)
    return pooling.average(_zeroed(given), plan, counted, given.lowering)


def sum_pool(
    x: ArrayLike,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    where: ArrayLike | None = None,
    footprint: ArrayLike | Sequence[Any] | None = None,
    layout: str | None = None,
    lowering: str = "auto",
) -> Array:
    """The sum of each window, accumulated in at least float32. Integers widen as in `jnp.sum`.

    The arguments are those of `max_pool`.
    """
    x = array("x", x, complex_ok=True)
    windows = (window, strides, padding, padding_mode, dilation, ceil_mode)
    given = pool_input(x, *windows, where, footprint, layout, lowering)
    plan = Pool(given.axes, "sum", "sum_pool")
    if given.footprint:
        return footprints.total(_zeroed(given), plan, given.footprint, given.lowering)
    return pooling.total(_zeroed(given), plan, given.lowering)


def var_pool(
    x: ArrayLike,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    where: ArrayLike | None = None,
    footprint: ArrayLike | Sequence[Any] | None = None,
    layout: str | None = None,
    ddof: int = 0,
    lowering: str = "auto",
) -> Array:
    """The variance of each window's real elements, accurate at any offset. Integers give float32.

    The divisor is their count less `ddof`. Where that is not above 0, the result is 0. The other
    arguments are those of `max_pool`.

    Examples:
        >>> import jaxpool as jp
        >>> jp.var_pool([1e7, 1e7 + 2, 1e7 + 8], 2, strides=1, layout="W").tolist()
        [1.0, 9.0]
    """
    x, ddof = array("x", x), integer("ddof", ddof, 0)
    windows = (window, strides, padding, padding_mode, dilation, ceil_mode)
    given = pool_input(x, *windows, where, footprint, layout, lowering)
    plan = Pool(given.axes, "sum", "var_pool")
    return variance(_zeroed(given), given.mask, plan, given.footprint, ddof, given.lowering)


def l2_pool(
    x: ArrayLike,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    where: ArrayLike | None = None,
    footprint: ArrayLike | Sequence[Any] | None = None,
    layout: str | None = None,
    lowering: str = "auto",
) -> Array:
    """The square root of each window's sum of squares: `lp_pool` with `p=2`."""
    x = array("x", x)
    windows = (window, strides, padding, padding_mode, dilation, ceil_mode)
    given = pool_input(x, *windows, where, footprint, layout, lowering)
    return _norm(given, "l2_pool", 2.0)


def lp_pool(
    x: ArrayLike,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    p: ArrayLike,
    padding_mode: PaddingMode = "constant",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    where: ArrayLike | None = None,
    footprint: ArrayLike | Sequence[Any] | None = None,
    layout: str | None = None,
    lowering: str = "auto",
) -> Array:
    """`sum(|x| ** p) ** (1 / p)` over each window, for `p` above 0 and up to infinity.

    The gradient at 0 is 0, and nothing overflows where the result fits. Integers give float32.
    `p` may be traced, and so learned; one that is not above 0 then gives NaN. The other arguments
    are those of `max_pool`.
    """
    x = array("x", x)
    if isinstance(p, jax.core.Tracer):
        if (p := array("p", p)).size != 1:
            raise ValueError(f"p must be one number, got shape {p.shape}; vmap takes several")
    elif not (p := real("p", p)) > 0:
        raise ValueError(f"p must be above 0, got {p}")
    windows = (window, strides, padding, padding_mode, dilation, ceil_mode)
    given = pool_input(x, *windows, where, footprint, layout, lowering)
    return _norm(given, "lp_pool", p)


def _stated(axis: Axis, padding: str | tuple[int, int]) -> tuple[Size, Size]:
    """The padding of an axis without the overhang of a ceil mode."""
    if isinstance(padding, str):
        return (0, 0) if padding == "VALID" else (axis.before, axis.after)
    return padding


def _zeroed(given: PoolInput) -> Array:
    return given.x if given.mask is None else masks.zeroed(given.x, given.mask, given.lowering)


def _norm(given: PoolInput, name: str, p: Any) -> Array:
    x, plan = _zeroed(given), Pool(given.axes, "sum", name)
    if not isinstance(p, float):
        return norms.traced_norm(x, p, plan, given.footprint, given.lowering)
    if given.footprint:
        return norms.norm_of_runs(x, plan, given.footprint, p, given.lowering)
    return norms.norm(x, plan, p, given.lowering)


def _extreme(given: PoolInput, reduction: str, return_indices: Any) -> Array | tuple[Array, Array]:
    x, mask, axes, footprint, edges, lowering = given
    plan = Pool(axes, reduction, f"{reduction}_pool")
    if return_indices := flag("return_indices", return_indices):
        check_index_range("an input of windowed size", tuple(axis.size for axis in axes))
    result: Any
    if footprint:
        result = footprints.extreme(x, mask, plan, footprint, return_indices, lowering)
    elif mask is not None:
        result = masks.masked_extreme(x, mask, plan, return_indices, lowering)
    else:
        pool = pooling.extreme_with_indices if return_indices else pooling.extreme
        result = pool(x, plan, lowering)
    if return_indices and edges:
        return result[0], copied_elements(result[1], edges, axes)
    return result  # type: ignore[no-any-return]
