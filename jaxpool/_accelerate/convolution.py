"""Reading `conv_general_dilated` as the form that it is: a convolution or one of its gradients.

Any reading gives the same values. The right one gets the methods made for its shapes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._accelerate import patches, replacements, resampling
from jaxpool._accelerate.params import is_supported, sizes
from jaxpool._plan.axis import Axis, placed_axis, span_of
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import Size, is_static, surely_at_least
from jaxpool._rewrite.graph import Node, Value
from jaxpool._rewrite.rewriter import Replacement, Rules


class _Part(NamedTuple):
    """An operand or the result, with its positions in the order of lax's dimension numbers."""

    batch: int
    feature: int
    spatial: tuple[int, ...]
    sizes: tuple[Size, ...]

    @classmethod
    def of(cls, value: Value, numbers: Sequence[int]) -> "_Part":
        batch, feature, *spatial = (int(number) - len(numbers) for number in numbers)
        return cls(batch, feature, tuple(spatial), tuple(value.aval.shape[p] for p in spatial))

    def order_to(self, other: "_Part") -> tuple[int, ...]:
        """The transposition from this layout to the other's."""
        own, wanted = ((part.batch, part.feature, *part.spatial) for part in (self, other))
        return tuple(position + len(own) for _, position in sorted(zip(wanted, own)))


class _Reading:
    """lax calls the kernel's O axis its batch, and its I axis its feature."""

    def __init__(self, node: Node) -> None:
        params = node.params
        self.values = [*node.inputs, *node.outputs]
        self.lhs, self.rhs, self.out = map(_Part.of, self.values, params["dimension_numbers"])
        self.strides = sizes(params["window_strides"])
        self.spacing = sizes(params["lhs_dilation"])
        self.stored_spacing = tuple(n for _, n in sorted(zip(self.lhs.spatial, self.spacing)))
        self.rates = sizes(params["rhs_dilation"])
        self.before, self.after = map(sizes, zip(*params["padding"]))
        self.groups, self.batch_groups = sizes(
            (params["feature_group_count"], params["batch_group_count"])
        )
        self.precision = params["precision"]
        self.dtype = node.aval.dtype

    def plan(
        self,
        axes: Sequence[Axis],
        channel: int,
        kernel: Sequence[int],
        groups: int,
        transposed: bool,
    ) -> Convolution:
        """`kernel` is as in `Convolution.kernel_positions`. The axes are put in storage order."""
        order = sorted(range(len(axes)), key=lambda n: axes[n].position)
        positions = (*(kernel[n] for n in order), *kernel[-2:])
        in_order = tuple(axes[n] for n in order)
        name = "conv_transpose" if transposed else "conv"
        # Flax and Keras pad a causal series themselves, and then ask for no padding.
        causal = len(axes) == 1 and not axes[0].is_padded
        plan = Convolution(in_order, channel, positions, groups, self.precision, name)
        return replace(plan, transposed=transposed, causal=causal)


def _convolution(node: Node) -> Replacement | str:
    avals = [value.aval for value in (*node.inputs, *node.outputs)]
    if avals[0].ndim < 3:
        return "it has no windowed axis"
    for aval in avals:
        if aval.dtype == bool or not is_supported(aval.dtype):
            return f"its type is {aval.dtype}"
        if 0 in aval.shape:
            return "an array is empty"
    conv = _Reading(node)
    if not is_static(*conv.strides, *conv.spacing, *conv.rates):
        return "its strides or dilations are symbolic"
    if _is_kernel_gradient(conv):
        return _kernel_gradient(conv)
    if conv.batch_groups != 1:
        return "it has batch groups, but is not a kernel gradient of floats"
    if not is_static(*conv.rhs.sizes, conv.groups):
        return "its kernel's size or its groups are symbolic"
    flip = node.inputs[1].made_by("rev")
    rank = avals[1].ndim
    if flip and {int(d) - rank for d in flip.params["dimensions"]} != set(conv.rhs.spatial):
        flip = None
    if _all_ones(conv.strides) and (flip or not _all_ones(conv.spacing)):
        return _adjoint(conv, flip)
    return _forward(conv)


def _is_kernel_gradient(conv: _Reading) -> bool:
    """Whether it sums over what was the batch, which then comes before the channels."""
    if not jnp.issubdtype(conv.values[0].aval.dtype, jnp.inexact) or not is_static(*conv.out.sizes):
        return False
    same_layout = conv.lhs[:3] == conv.rhs[:3]
    slides_more = surely_at_least(math.prod(conv.rhs.sizes), math.prod(conv.out.sizes))
    batch_first = conv.lhs.feature < conv.lhs.batch
    return conv.batch_groups != 1 or (batch_first and (same_layout or slides_more))


def _forward(conv: _Reading) -> Replacement | str:
    lhs, rhs, out = conv.lhs, conv.rhs, conv.out
    geometry = (rhs.sizes, conv.strides, conv.rates, conv.before, conv.after, out.sizes)
    axes = list(map(Axis, lhs.spatial, map(span_of, lhs.sizes, conv.spacing), *geometry))
    plan = conv.plan(axes, lhs.feature, (*rhs.spatial, rhs.feature, rhs.batch), conv.groups, False)
    x, kernel, _ = conv.values
    options: dict[str, Any] = dict(plan=plan, order=lhs.order_to(out), dtype=conv.dtype)
    if not _all_ones(conv.spacing):
        run = partial(resampling.resample, spacing=conv.stored_spacing, **options)
        return resampling.objection(plan, conv.stored_spacing, kernel.aval) or Replacement(
            [x, kernel], run
        )
    if patches.picks_taps(kernel, plan, backward=False):
        return Replacement([x], partial(patches.unfold, **options))
    return Replacement([x, kernel], partial(replacements.conv, **options))


def _adjoint(conv: _Reading, flip: Node | None) -> Replacement:
    """An input gradient comes with its kernel flipped by `flip`; a transposed convolution not."""
    lhs, rhs, out = conv.lhs, conv.rhs, conv.out
    geometry = (rhs.sizes, conv.spacing, conv.rates, _mirrored(rhs.sizes, conv.rates, conv.before))
    axes = list(map(placed_axis, lhs.spatial, out.sizes, *geometry, lhs.sizes))
    plan = conv.plan(
        axes, lhs.feature, (*rhs.spatial, rhs.batch, rhs.feature), conv.groups, not flip
    )
    options: dict[str, Any] = dict(plan=plan, order=lhs.order_to(out), dtype=conv.dtype)
    if flip and patches.picks_taps(flip.inputs[0], plan, backward=True):
        return Replacement(conv.values[:1], partial(patches.fold, **options))
    run = partial(replacements.conv_adjoint, flip=not flip, **options)
    return Replacement([conv.values[0], flip.inputs[0] if flip else conv.values[1]], run)


def _kernel_gradient(conv: _Reading) -> Replacement | str:
    """The operands are an input and a cotangent; of a transposed convolution, they trade places."""
    x, g, out = conv.lhs, conv.rhs, conv.out
    transposed = not _all_ones(conv.spacing)
    if not is_static(conv.groups, conv.batch_groups):
        return "its groups are symbolic"
    if transposed and not _all_ones(conv.rates):
        return _resampling_kernel_gradient(conv)
    if transposed:
        x, g = g, x
        strides, before = conv.spacing, _mirrored(out.sizes, conv.strides, conv.before)
        kernel = (*out.spatial, out.feature, out.batch)
    else:
        strides, before = conv.rates, conv.before
        kernel = (*out.spatial, out.batch, out.feature)
    geometry = (out.sizes, strides, conv.strides, before, g.sizes)
    axes = list(map(placed_axis, x.spatial, x.sizes, *geometry))
    plan = conv.plan(axes, x.batch, kernel, conv.batch_groups, transposed)
    order = g.order_to(x)
    if conv.groups != 1:
        plan, order = replace(plan, mapped=1), (0, *(axis + 1 for axis in order))
    gradient = partial(
        replacements.conv_kernel_gradient, plan=plan, flip=transposed, order=order, dtype=conv.dtype
    )

    def run(*operands: Array, lowering: str) -> Any:
        return gradient(*(operands[::-1] if transposed else operands), lowering=lowering)

    return Replacement(conv.values[:2], run if conv.groups == 1 else partial(_per_group, run, conv))


def _resampling_kernel_gradient(conv: _Reading) -> Replacement | str:
    x, g, out = conv.lhs, conv.rhs, conv.out
    if conv.groups != 1:
        return "it is a mapped kernel gradient with both lhs_dilation and rhs_dilation"
    geometry = (out.sizes, conv.rates, conv.strides, conv.before, g.sizes)
    axes = list(map(placed_axis, x.spatial, map(span_of, x.sizes, conv.spacing), *geometry))
    plan = conv.plan(
        axes, x.batch, (*out.spatial, out.batch, out.feature), conv.batch_groups, False
    )
    kernel = jax.ShapeDtypeStruct(conv.values[2].aval.shape, conv.dtype)
    options: dict[str, Any] = dict(
        plan=plan, spacing=conv.stored_spacing, order=g.order_to(x), kernel=kernel
    )
    run = partial(resampling.kernel_gradient, **options)
    return resampling.objection(plan, conv.stored_spacing, kernel) or Replacement(
        conv.values[:2], run
    )


def _per_group(
    run: Callable[..., Array], conv: _Reading, lhs: Array, rhs: Array, lowering: str
) -> Array:
    """`vmap` turns per-example kernel gradients into feature groups."""
    lhs = replacements.split_off(lhs, conv.groups, conv.lhs.feature)
    rhs = replacements.split_off(rhs, conv.groups, conv.rhs.batch)
    return replacements.merge_into(run(lhs, rhs, lowering=lowering), conv.out.feature)


def _mirrored(
    windows: Sequence[int], rates: Sequence[int], before: Sequence[Size]
) -> tuple[Size, ...]:
    return tuple(span_of(w, rate) - 1 - edge for w, rate, edge in zip(windows, rates, before))


def _all_ones(values: Sequence[int]) -> bool:
    return all(value == 1 for value in values)


RULES: Rules = {"conv_general_dilated": _convolution}
