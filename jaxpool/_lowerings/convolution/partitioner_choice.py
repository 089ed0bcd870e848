"""The rows of the convolution table for where XLA could mis-partition its own."""

import math

from jaxpool._jax import compiler, meshes
from jaxpool._lowerings.convolution import by_tap, im2col
from jaxpool._lowerings.convolution.forms import forms_of, one_form
from jaxpool._lowerings.convolution.grouped_choice import FEW_TAPS, TILED, matrix_products
from jaxpool._lowerings.convolution.problem import Convolving
from jaxpool._lowerings.method import SEVERAL_DEVICES, STATIC, Method, Need
from jaxpool._lowerings.situation import TUNED
from jaxpool._plan.axis import Axis
from jaxpool._plan.halos import shard_counts
from jaxpool._plan.kinds import Kind
from jaxpool._plan.roles import ROLES

_UNROLLED_TAPS = 256
"""Up to this many products are spelled out, since a loop gathers a sharded image."""


def _may_add_replicas(p: Convolving) -> bool:
    """It takes two operands split along a windowed axis, as those of a kernel gradient are."""
    devices, operands = p.situation.target.devices, p.situation.operands
    is_prime = all(devices % count for count in range(2, devices))
    if not compiler.ADDS_REPLICAS or is_prime or meshes.is_explicit(operands):
        return False
    may_idle = not meshes.has_one_axis(operands)

    def splits_kernel(axis: Axis) -> bool:
        # Shardy splits the taps if they outnumber the outputs, or if those leave devices over.
        long = axis.window > min(axis.size, axis.outputs)
        leaves_devices = axis.outputs < min(devices, axis.size) and axis.stride > 1
        splits_mesh_axis = math.gcd(axis.window, devices) > 1
        return (long and may_idle) or ((long or leaves_devices) and splits_mesh_axis)

    return (may_idle and p.kind is Kind.KERNEL_GRADIENT) or any(map(splits_kernel, p.plan.axes))


def _may_cut_groups(p: Convolving) -> bool:
    """The tuned modes give XLA's convolution no groups but depthwise ones."""
    if not compiler.MISCUTS_GROUPS or p.plan.groups == 1:
        return False
    uneven = any(p.plan.groups % n for n in shard_counts(p.situation.target.devices))
    return p.plan.taps == 1 or (uneven and not p.is_depthwise and p.situation.mode not in TUNED)


_FAULTY = Need[Convolving](
    lambda p: _may_add_replicas(p) or _may_cut_groups(p), "XLA partitions its convolution rightly"
)
_AT_RISK = (SEVERAL_DEVICES, STATIC, _FAULTY)
_UNROLLS = Need[Convolving](lambda p: p.plan.taps <= _UNROLLED_TAPS, "the kernel is large")
_WHY = "this XLA could mis-partition its convolution"
_FORMS = tuple(ROLES)

METHODS: tuple[Method[Convolving], ...] = (
    Method("a matrix product per group", _WHY, matrix_products, _FORMS, needs=(*_AT_RISK, TILED)),
    Method(
        "a matrix product per tap",
        _WHY,
        one_form(by_tap.kernel_gradient_unrolled),
        (Kind.KERNEL_GRADIENT,),
        needs=(*_AT_RISK, _UNROLLS),
    ),
    Method(
        "matrix products",
        _WHY,
        forms_of(im2col),
        (Kind.CONV, Kind.INPUT_GRADIENT),
        needs=(*_AT_RISK, FEW_TAPS),
    ),
    Method("matrix products, tap by tap", _WHY, forms_of(by_tap), _FORMS, needs=_AT_RISK),
)
