"""The rows of the convolution table for groups and single channels, with their thresholds."""

import math
from dataclasses import replace
from functools import partial

from jax import Array

from jaxpool._arrays.stride_phases import covering_axis
from jaxpool._arrays.style import Style
from jaxpool._lowerings.convolution import (
    im2col,
    matmul,
    per_group,
    row_by_row,
    shifted_products,
    tap_runs,
)
from jaxpool._lowerings.convolution.forms import forms_of, keeping_shards
from jaxpool._lowerings.convolution.problem import Convolving
from jaxpool._lowerings.method import FLOATS, ONE_DEVICE, SEVERAL_DEVICES, STATIC, Method, Need
from jaxpool._lowerings.situation import TUNED
from jaxpool._plan.axis import is_mostly_padding, strides_over_padding
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution
from jaxpool._plan.roles import ROLES

_MOST_TERMS = 81
"""The most slices or products that a method may spell out."""
_GROUP_CHANNELS = 8
"""Up to this many channels per group, elementwise products beat a CPU's matrix routines."""
_PAIRS_PER_GROUP = 16
"""Products vectorise over the groups, so few groups must also have few pairs of channels."""
_MANY_GROUPS, _THIN_GROUP = 8, 2
"""From this many groups that each add up this few channels, they may produce any number."""
_RUN_CHANNEL_PAIRS = 4
_RUN = 16
"""How many neighbouring outputs a kernel gradient adds up before it stores anything."""
_RUN_TAPS = 3
"""A large kernel gets longer runs: at most this many taps for each output of a run."""
_RUN_MEMORY = 2.5
"""The most that the sums of runs may take, as a multiple of the operands."""
_SERIES_TAPS = 32
"""How many taps of a long series make a row."""
_PADDED_TAPS = 27
"""Up to this many taps, padding each on its own can beat a padded copy."""

_FORMS = tuple(ROLES)


def _longest_run(plan: Convolution) -> int:
    return max(_RUN, plan.taps // _RUN_TAPS)


def _in_runs(x: Array, g: Array, plan: Convolution, style: Style) -> Array:
    return shifted_products.kernel_gradient_in_runs(x, g, plan, style, longest=_longest_run(plan))


def _adds_in_runs(p: Convolving) -> bool:
    on_one_cpu = p.situation.mode == "cpu" and not p.situation.target.partitioned
    return p.kind is Kind.KERNEL_GRADIENT and on_one_cpu


def _runs_fit(p: Convolving) -> bool:
    if not _adds_in_runs(p):
        return True
    _, run = shifted_products.runs_of(p.plan.axes, _longest_run(p.plan))
    operands = p.inputs * p.phases + p.outputs
    return bool(p.plan.taps * p.inputs * p.outputs <= _RUN_MEMORY * run * operands)


def _products(p: Convolving, *arrays: Array) -> Array:
    on_cpu = p.situation.mode == "cpu"
    each = (not on_cpu or p.phases >= 4) and p.plan.taps <= _PADDED_TAPS
    style = replace(p.situation.style, pad_each_tap=each)
    return p.apply(_in_runs if _adds_in_runs(p) else p.form_in(shifted_products), style, *arrays)


def _row_by_row(p: Convolving, *arrays: Array) -> Array:
    by = _in_runs if p.kind is Kind.KERNEL_GRADIENT else shifted_products.forward
    series = partial(p.form_in(tap_runs), run=_SERIES_TAPS)
    form = series if len(p.plan.axes) == 1 else p.form_in(row_by_row)
    return p.apply(partial(form, by=by), p.situation.style, *arrays)


def _in_turns(p: Convolving, *arrays: Array) -> Array:
    most = min(_GROUP_CHANNELS, _MOST_TERMS // _covering_taps(p))
    form = partial(shifted_products.input_gradient_in_turns, most=max(most, 1))
    return p.apply(form, p.situation.style, *arrays)


def matrix_products(p: Convolving, *arrays: Array) -> Array:
    return p.apply(partial(matmul.per_group, p.form_in(matmul)), p.situation.style, *arrays)


def _covering_taps(p: Convolving) -> int:
    return math.prod(covering_axis(axis).window for axis in p.plan.axes)


def _has_few_products(p: Convolving) -> bool:
    if p.kind is Kind.KERNEL_GRADIENT:
        return bool(p.inputs * p.outputs <= _RUN_CHANNEL_PAIRS)
    summed, taps = p.inputs, p.plan.taps
    if p.kind is Kind.INPUT_GRADIENT:
        summed, taps = p.outputs, _covering_taps(p)
    return bool(summed <= _GROUP_CHANNELS and summed * taps <= _MOST_TERMS)


def _has_narrow_groups(p: Convolving) -> bool:
    if p.kind is Kind.KERNEL_GRADIENT:
        return True
    summed, produced = (p.inputs, p.outputs) if p.kind is Kind.CONV else (p.outputs, p.inputs)
    if p.plan.groups >= _MANY_GROUPS and summed <= _THIN_GROUP:
        return True
    few_pairs = summed * produced <= _PAIRS_PER_GROUP * p.plan.groups
    return bool(produced <= _GROUP_CHANNELS and few_pairs)


def _is_filter(p: Convolving) -> bool:
    return bool(p.is_depthwise if p.kind is Kind.KERNEL_GRADIENT else p.inputs == 1)


def _suits_rows(p: Convolving) -> bool:
    return p.is_depthwise or (p.kind is Kind.KERNEL_GRADIENT and _has_few_products(p))


def _slows_cudnn(p: Convolving) -> bool:
    """cuDNN is fast for plain 2-D depthwise convolution only, less its strided input gradient."""
    upsamples = p.kind is Kind.INPUT_GRADIENT and p.phases > 1
    return p.is_depthwise and (p.is_dilated or len(p.plan.axes) != 2 or upsamples)


def has_short_rows(p: Convolving) -> bool:
    """A long series is cut into rows."""
    if len(p.plan.axes) == 1:
        xla_lags = p.plan.groups > 1 or p.kind is not Kind.KERNEL_GRADIENT
        return xla_lags and p.plan.taps > _MOST_TERMS and not is_mostly_padding(p.plan.axes)
    return p.plan.taps <= _MOST_TERMS * p.plan.axes[0].window


_Need = Need[Convolving]
GROUPED = _Need(lambda p: p.plan.groups != 1, "there are no groups")
_GROUPED_OR_FILTER = _Need(lambda p: p.plan.groups != 1 or _is_filter(p), "there are no groups")
_ONE_INPUT = _Need(lambda p: p.inputs == 1, "each group has several inputs")
_STRIDED = _Need(lambda p: p.phases > 1, "there is no stride")
_SUITS_ROWS = _Need(_suits_rows, "it is not depthwise")
_NARROW_GROUPS = _Need(_has_narrow_groups, "the groups are few and wide")
_RUNS_FIT = _Need(_runs_fit, "its partial sums would take too much memory")
_NEAR_STRIDES = _Need(
    lambda p: p.kind is not Kind.INPUT_GRADIENT or not strides_over_padding(p.plan.axes),
    "the strides pass mostly over padding",
)
_NOT_DEPTHWISE = _Need(lambda p: not p.is_depthwise, "XLA keeps depthwise shards in place")
FEW_TAPS = _Need(lambda p: p.plan.taps <= _MOST_TERMS, "the kernel is large")
_FEW_PRODUCTS = _Need(_has_few_products, "each output adds too many products")
_SLOWS_CUDNN = _Need(lambda p: p.situation.mode == "cpu" or _slows_cudnn(p), "cuDNN is as fast")
_SHORT_ROWS = _Need(has_short_rows, "the kernel has no short rows")
TILED = _Need(lambda p: all(axis.is_tiled for axis in p.plan.axes), "the windows overlap")
# Cutting between groups would gather a sharded axis of `vmap`, which is among them.
_UNMAPPED = _Need(lambda p: not p.is_mapped, "vmap maps over the kernel")

_GROUPED_FLOATS = (STATIC, _GROUPED_OR_FILTER, FLOATS)
_SHARDED_GROUPS = (SEVERAL_DEVICES, STATIC, GROUPED, _NOT_DEPTHWISE)
_GATHERS = "XLA's convolution would gather shards"

METHODS: tuple[Method[Convolving], ...] = (
    Method(
        "shifted products",
        "each group has only a few channels",
        _products,
        _FORMS,
        TUNED,
        (*_GROUPED_FLOATS, _SLOWS_CUDNN, _FEW_PRODUCTS, _NARROW_GROUPS, FEW_TAPS, _RUNS_FIT),
    ),
    Method(
        "shifted products, row by row",
        "a large depthwise kernel",
        _row_by_row,
        _FORMS,
        ("cpu",),
        (*_GROUPED_FLOATS, _SUITS_ROWS, ONE_DEVICE, _SHORT_ROWS, _NEAR_STRIDES),
    ),
    Method(
        "a matrix product per group",
        "the windows do not overlap",
        matrix_products,
        _FORMS,
        ("cpu",),
        (STATIC, GROUPED, FLOATS, ONE_DEVICE, TILED, _STRIDED),
    ),
    Method(
        "shifted products, in turns",
        "each input feeds many outputs",
        _in_turns,
        (Kind.INPUT_GRADIENT,),
        ("cpu",),
        (STATIC, GROUPED, FLOATS, _ONE_INPUT, ONE_DEVICE, FEW_TAPS),
    ),
    Method(
        "matrix products",
        _GATHERS,
        forms_of(im2col),
        _FORMS,
        TUNED,
        (*_SHARDED_GROUPS, FEW_TAPS, _NEAR_STRIDES),
    ),
)

PER_GROUP = Method(
    "a convolution per group",
    _GATHERS,
    keeping_shards(per_group),
    _FORMS,
    TUNED,
    (*_SHARDED_GROUPS, _UNMAPPED),
)
