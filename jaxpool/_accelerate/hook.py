"""`lax.conv_general_dilated`, for libraries that let one pass another."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxpool._accelerate.rules import rewriter
from jaxpool._arguments.values import lowering_name
from jaxpool._jax.jit import compiled


def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: str | Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: lax.ConvGeneralDilatedDimensionNumbers = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
    *,
    lowering: str = "auto",
) -> Array:
    """`lax.conv_general_dilated`, with its arguments, meaning and errors, on jaxpool's methods.

    Pass it as `conv_general_dilated=` to Flax's `nn.Conv` or `nnx.Conv`. A form that `accelerate`
    would leave as it is goes to lax. `lowering` is as for `max_pool`.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> x, kernel = jnp.array([[[1, 2, 3]]]), jnp.array([[[1, 10]]])
        >>> jp.conv_general_dilated(x, kernel, (1,), "VALID").tolist()
        [[[21, 32]]]
    """
    geometry = (window_strides, padding, lhs_dilation, rhs_dilation, dimension_numbers)
    rest = (feature_group_count, batch_group_count, precision, preferred_element_type)
    # Older versions of lax have no `out_sharding`.
    options = (*geometry, *rest, *([] if out_sharding is None else [out_sharding]))
    result: Array = _convolve(lhs, rhs, _hashable(options), lowering_name(lowering))
    return result


@compiled("options", "lowering")
def _convolve(lhs: ArrayLike, rhs: ArrayLike, options: tuple[Any, ...], lowering: str) -> Any:
    return rewriter(lowering).call(lambda a, b: lax.conv_general_dilated(a, b, *options), lhs, rhs)


def _hashable(value: Any) -> Any:
    if isinstance(value, (np.ndarray, np.generic, jax.Array)):
        value = value.tolist()
    if isinstance(value, lax.ConvDimensionNumbers):
        return lax.ConvDimensionNumbers(*map(_hashable, value))
    return tuple(map(_hashable, value)) if type(value) in (tuple, list) else value
