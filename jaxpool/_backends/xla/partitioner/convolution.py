"""Methods for where XLA could mis-partition its own convolution."""

import math
from collections.abc import Callable

from jax import Array

from jaxpool._backends.convolution import FORMS, ConvProblem, Forms
from jaxpool._backends.method import DISJOINT, STATIC, Method, Need
from jaxpool._backends.xla import partitioner
from jaxpool._backends.xla.convolution import by_tap, im2col, matmul
from jaxpool._backends.xla.convolution.tuning import FEW_TAPS
from jaxpool._backends.xla.partitioner import spare_windows
from jaxpool._jax import meshes
from jaxpool._plan.axis import Axis
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import is_static, surely_at_least
from jaxpool._plan.stages import reversed_axis
from jaxpool._plan.target import MOST_APPLE_CHANNELS

_UNROLLED_TAPS = 256
"""Up to this many products are spelled out, since a loop gathers a sharded image."""
_TUNED = ("cpu", "gpu")


def _is_long(axis: Axis) -> bool:
    return axis.is_static and axis.window > min(axis.size, axis.outputs)


def _may_add_replicas(p: ConvProblem) -> bool:
    """It takes two operands split along a windowed axis, as those of a kernel gradient are."""
    target, operands = p.target, p.operands
    count, any_mesh = target.devices.count, target.devices.any_mesh
    has_subgroups = any_mesh or len(target.devices.shard_counts) > 1
    if not partitioner.ADDS_REPLICAS or not has_subgroups or meshes.is_explicit(operands):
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


def _may_cut_groups(p: ConvProblem) -> bool:
    """On a known mesh, the tuned modes give XLA's convolution no groups but depthwise ones."""
    devices = p.target.devices
    if not partitioner.MISCUTS_GROUPS or p.plan.groups == 1:
        return False
    uneven = p.mode not in _TUNED and any(p.plan.groups % n for n in devices.shard_counts)
    return p.plan.taps == 1 or ((uneven or devices.any_mesh) and not p.is_depthwise)


def _mixes_groups(p: ConvProblem) -> bool:
    """A CPU computes every pair of groups here, and spreads NaN between them."""
    on_cpus = "cpu" in p.target.platforms and p.target.partitioned
    own_layout = p.mode == "apple" or (p.mode in _TUNED and not (p.is_depthwise or p.is_mapped))
    return p.kind is Kind.KERNEL_GRADIENT and p.plan.groups != 1 and on_cpus and not own_layout


def _takes_spare_windows(p: ConvProblem) -> bool:
    near = p.kind is Kind.INPUT_GRADIENT or all(a.stride <= 2 or a.window == 1 for a in p.plan.axes)
    short = not any(map(_is_long, p.plan.axes))
    fits = p.mode != "apple" or surely_at_least(MOST_APPLE_CHANNELS, p.outputs + p.inputs)
    return near and short and fits and len(p.plan.axes) <= 3 and not _may_cut_groups(p)


_AT_RISK = (
    Need(lambda p: p.target.devices.may_be_several, ""),
    Need(lambda p: is_static(p.plan.groups), STATIC.otherwise),
    Need(
        lambda p: _may_add_replicas(p) or _may_cut_groups(p) or _mixes_groups(p),
        "XLA partitions its convolution rightly",
    ),
)
_SPARE = Need(_takes_spare_windows, "spare windows would cost too much")
_UNROLLS = Need(lambda p: p.plan.taps <= _UNROLLED_TAPS, "the kernel is large")
_IN_PLACE = Need(lambda p: p.splits_evenly or not _UNROLLS.holds(p), "it would gather shards")


def _method(name: str, run: Callable[..., Array], kinds: tuple[Kind, ...], *needs: Need) -> Method:
    why = "this XLA could mis-partition its convolution"
    return Method(name, why, run, kinds, *_AT_RISK, *needs)


_OF_DATA, _OF_KERNELS = FORMS[:2], FORMS[2:]
_UNROLLED = Forms(kernel_gradient=by_tap.kernel_gradient_unrolled)
METHODS = (
    _method("convolution with spare windows", spare_windows.ALL, _OF_DATA, _SPARE),
    _method("a matrix product per group", matmul.per_group, FORMS, STATIC, DISJOINT, _IN_PLACE),
    _method("a matrix product per tap", _UNROLLED, _OF_KERNELS, _UNROLLS),
    _method("matrix products", im2col.ALL, _OF_DATA, FEW_TAPS),
    _method("matrix products, tap by tap", by_tap.IN_A_LOOP, FORMS),
)
