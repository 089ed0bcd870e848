"""The rows of the convolution table for where XLA could mis-partition its own."""

import math

from jaxpool._jax import compiler, meshes
from jaxpool._lowerings.convolution import by_tap, im2col, spare_windows
from jaxpool._lowerings.convolution.forms import forms_of, one_form
from jaxpool._lowerings.convolution.grouped_choice import FEW_TAPS, TILED, matrix_products
from jaxpool._lowerings.convolution.problem import Convolving
from jaxpool._lowerings.method import STATIC, Method, Need
from jaxpool._lowerings.situation import TUNED
from jaxpool._plan.axis import Axis
from jaxpool._plan.kinds import Kind
from jaxpool._plan.roles import ROLES
from jaxpool._plan.sizes import is_static
from jaxpool._plan.stages import reversed_axis

_UNROLLED_TAPS = 256
"""Up to this many products are spelled out, since a loop gathers a sharded image."""


def _is_long(axis: Axis) -> bool:
    return axis.is_static and axis.window > min(axis.size, axis.outputs)


def _may_add_replicas(p: Convolving) -> bool:
    """It takes two operands split along a windowed axis, as those of a kernel gradient are."""
    target, operands = p.situation.target, p.situation.operands
    count, any_mesh = target.devices.count, target.devices.any_mesh
    has_subgroups = any_mesh or len(target.devices.shard_counts) > 1
    if not compiler.ADDS_REPLICAS or not has_subgroups or meshes.is_explicit(operands):
        return False
    # Shardy splits an axis over only part of a mesh axis if that divides it and the whole does not.
    lengths = (n for axis in p.plan.axes if axis.window > 1 for n in (axis.size, axis.outputs))
    may_idle = (
        target.exported
        or not meshes.has_one_axis(operands)
        or any(1 < math.gcd(n, count) < count for n in lengths)
    )

    def splits_taps(axis: Axis) -> bool:
        # Shardy splits them if they outnumber the outputs, or if those leave devices over.
        if axis.window == 1 or not (may_idle or math.gcd(axis.window, count) > 1):
            return False
        if _is_long(axis) or not axis.is_static:
            return True
        slid = reversed_axis(axis) if p.kind is Kind.INPUT_GRADIENT else axis
        return bool(slid.size >= 2 * slid.outputs and (any_mesh or slid.outputs < count))

    return (may_idle and p.kind is Kind.KERNEL_GRADIENT) or any(map(splits_taps, p.plan.axes))


def _may_cut_groups(p: Convolving) -> bool:
    """On a known mesh, the tuned modes give XLA's convolution no groups but depthwise ones."""
    devices = p.situation.target.devices
    if not compiler.MISCUTS_GROUPS or p.plan.groups == 1:
        return False
    uneven = p.situation.mode not in TUNED and any(p.plan.groups % n for n in devices.shard_counts)
    return p.plan.taps == 1 or ((uneven or devices.any_mesh) and not p.is_depthwise)


def _mixes_groups(p: Convolving) -> bool:
    """A CPU computes every pair of groups here, and spreads NaN between them."""
    on_cpus = "cpu" in p.situation.target.platforms and p.situation.target.partitioned
    own_layout = p.situation.mode == "apple" or (
        p.situation.mode in TUNED and not (p.is_depthwise or p.is_mapped)
    )
    return p.kind is Kind.KERNEL_GRADIENT and p.plan.groups != 1 and on_cpus and not own_layout


def _takes_spare_windows(p: Convolving) -> bool:
    near = p.kind is Kind.INPUT_GRADIENT or all(a.stride <= 2 or a.window == 1 for a in p.plan.axes)
    short = not any(map(_is_long, p.plan.axes))
    return near and short and len(p.plan.axes) <= 3 and not _may_cut_groups(p)


_AT_RISK = (
    Need[Convolving](lambda p: p.situation.target.devices.may_be_several, ""),
    Need[Convolving](lambda p: is_static(p.plan.groups), STATIC.otherwise),
    Need[Convolving](
        lambda p: _may_add_replicas(p) or _may_cut_groups(p) or _mixes_groups(p),
        "XLA partitions its convolution rightly",
    ),
)
_SPARE = Need[Convolving](_takes_spare_windows, "spare windows would cost too much")
_UNROLLS = Need[Convolving](lambda p: p.plan.taps <= _UNROLLED_TAPS, "the kernel is large")
_WHY = "this XLA could mis-partition its convolution"
_FORMS = tuple(ROLES)

METHODS: tuple[Method[Convolving], ...] = (
    Method(
        "convolution with spare windows",
        _WHY,
        forms_of(spare_windows),
        (Kind.CONV, Kind.INPUT_GRADIENT),
        needs=(*_AT_RISK, _SPARE),
    ),
    Method(
        "a matrix product per group",
        _WHY,
        matrix_products,
        _FORMS,
        needs=(*_AT_RISK, STATIC, TILED),
    ),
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
