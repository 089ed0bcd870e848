"""Convolution with few channels per group as a sum of shifted elementwise products.

Channels are viewed as (within the group, group), so that the long axis of groups is the
innermost one and vectorises. For depthwise convolution that changes nothing.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.dtypes import widened
from jaxpool._backends.convolution import FORMS, GROUPED, ConvProblem, Forms
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import FLOATS, ONE_DEVICE, STATIC, Method, Need
from jaxpool._backends.xla.convolution.conv_general import swap_channels
from jaxpool._backends.xla.convolution.tuning import FEW_TAPS, MOST_TERMS
from jaxpool._backends.xla.fusion import stored
from jaxpool._backends.xla.padding import framed, pad
from jaxpool._backends.xla.slicing import tap_slices
from jaxpool._backends.xla.stride_phases import add_covering_windows, covering_axis, tap_of_phase
from jaxpool._plan.axis import Axes, input_shape, is_mostly_padding
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution
from jaxpool._plan.sizes import ceil_div, with_sizes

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
_PADDED_TAPS = 27
"""Up to this many taps, padding each on its own can beat a padded copy."""


def forward(x: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    weights = _weights(kernel, plan, flags)
    slices = tap_slices(_by_group(x, plan.groups), _axes(plan), 0, flags)
    terms = (_mix(values, weights[tap]) for tap, values in enumerate(slices))
    return _by_channel(_total(terms).astype(x.dtype), flags)


def input_gradient(g: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    weights = _weights(swap_channels(kernel, plan.groups), plan, flags)
    g = _by_group(g, plan.groups)
    g = stored(g, flags) if g.shape[-2] > 1 else g

    axes = _axes(plan)

    def term(shifts: Sequence[int], values: Array) -> Array:
        tap = tap_of_phase(axes, shifts, g.ndim)
        chosen = stored(jnp.take(weights, tap[..., 0, 0], axis=0, mode="clip"), flags)
        return jnp.where(tap >= 0, _mix(values, chosen), 0)

    return _by_channel(add_covering_windows(term, [g], axes, flags), flags)


def _input_gradient_in_turns(g: Array, kernel: Array, plan: Convolution, flags: Flags) -> Array:
    """A loop over a few outputs of each group at a time, which bounds the program's size."""
    most = max(min(_GROUP_CHANNELS, MOST_TERMS // _covering_taps(plan)), 1)
    outputs = g.shape[-1] // plan.groups
    turns = ceil_div(outputs, most)
    each = ceil_div(outputs, turns)

    def by_turn(x: Array) -> Array:
        whole = pad(
            x.reshape(*x.shape[:-1], -1, outputs), 0, {-1: (0, turns * each - outputs, 0)}, flags
        )
        apart = jnp.moveaxis(whole.reshape(*whole.shape[:-1], turns, each), -2, 0)
        return apart.reshape(turns, *x.shape[:-1], -1)

    def add(total: Array, some: tuple[Array, Array]) -> tuple[Array, None]:
        return total + input_gradient(*some, plan, flags), None

    shape = (*input_shape(g.shape, plan.axes)[:-1], plan.groups * kernel.shape[-2])
    return lax.scan(add, jnp.zeros(shape, g.dtype), (by_turn(g), by_turn(kernel)))[0]


def kernel_gradient(x: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    slices = tap_slices(_by_group(x, plan.groups), _axes(plan), 0, flags)
    outputs = widened(_by_group(g, plan.groups))[..., None, :, :]
    summed = range(len(plan.axes) + 1)
    sums = [(widened(values)[..., None, :] * outputs).sum(summed) for values in slices]
    return _as_kernel(jnp.stack(sums), plan).astype(x.dtype)


def kernel_gradient_in_runs(x: Array, g: Array, plan: Convolution, flags: Flags) -> Array:
    """XLA vectorises no reduction of products on CPU, so most of the sum is done elementwise.

    A run of neighbouring outputs is added up before anything is stored. A gather gives the
    taps an axis, which keeps the program's size independent of the window.
    """
    axes, rank = _axes(plan), len(plan.axes)
    frame, outputs = _by_group(x, plan.groups), _by_group(g, plan.groups)
    origins, mode = [-axis.before for axis in axes], "fill"
    if not is_mostly_padding(axes):
        frame, origins, mode = framed(frame, axes, 0, flags), [0] * rank, "promise_in_bounds"
    along, run = _runs_of(plan)
    length = axes[along].outputs
    whole = length // run
    numbers = lax.GatherDimensionNumbers(
        (0, 2 * rank + 1, 2 * rank + 2), tuple(range(1, rank + 1)), tuple(range(1, rank + 1))
    )
    sizes = (frame.shape[0], *(1,) * rank, *frame.shape[-2:])

    def products(first: int, count: int) -> Array:
        """Outputs `first`, `first + run`, ... along the runs, times each of their taps."""
        grid = with_sizes((*(a.outputs for a in axes), *(a.window for a in axes)), {along: count})
        places = [lax.broadcasted_iota(np.int32, grid, n) for n in range(2 * rank)]
        places[along] = places[along] * run + first
        read = [
            places[n] * a.stride + places[rank + n] * a.dilation + origins[n]
            for n, a in enumerate(axes)
        ]
        taps = lax.gather(frame, jnp.stack(read, -1), numbers, sizes, mode=mode, fill_value=0)
        some = lax.slice_in_dim(outputs, first, first + (count - 1) * run + 1, run, along + 1)
        return taps[..., None, :] * lax.expand_dims(some, range(rank + 1, 2 * rank + 2))

    def total(firsts: range, count: int) -> Array:
        runs = _total(products(first, count) for first in firsts)
        return stored(runs, flags).sum(range(rank + 1))

    sums = total(range(run), whole)
    if whole * run < length:
        sums += total(range(whole * run, length), 1)
    return _as_kernel(sums, plan)


def _runs_of(plan: Convolution) -> tuple[int, int]:
    """Which axis the runs lie along, by preference the last, and how long they are."""
    axes, longest = plan.axes, max(_RUN, plan.taps // _RUN_TAPS)
    along = max(reversed(range(len(axes))), key=lambda n: min(axes[n].outputs, longest // 2))
    return along, ceil_div(axes[along].outputs, ceil_div(axes[along].outputs, longest))


def _axes(plan: Convolution) -> Axes:
    return tuple(replace(axis, position=axis.position - 1) for axis in plan.axes)


def _by_group(x: Array, groups: int) -> Array:
    return x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups).swapaxes(-1, -2)


def _by_channel(x: Array, flags: Flags) -> Array:
    x = stored(x, flags) if x.shape[-2] > 1 else x
    return x.swapaxes(-1, -2).reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def _weights(kernel: Array, plan: Convolution, flags: Flags) -> Array:
    """(tap, I within the group, O within the group, group)."""
    by_tap = kernel.reshape(plan.taps, *kernel.shape[-2:])
    return stored(_by_group(widened(by_tap), plan.groups), flags)


def _as_kernel(weights: Array, plan: Convolution) -> Array:
    windows = (axis.window for axis in plan.axes)
    return weights.swapaxes(-1, -2).reshape(*windows, weights.shape[-3], -1)


def _mix(values: Array, weights: Array) -> Array:
    """Each group's (..., I, group) values times its (..., I, O, group) weights."""
    inputs = range(values.shape[-2])
    return _total(widened(values)[..., i : i + 1, :] * weights[..., i, :, :] for i in inputs)


def _total(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def _covering_taps(plan: Convolution) -> int:
    return math.prod(covering_axis(axis).window for axis in plan.axes)


def _adds_in_runs(p: ConvProblem) -> bool:
    return p.kind is Kind.KERNEL_GRADIENT and p.mode == "cpu" and not p.target.partitioned


def _run(p: ConvProblem, *arrays: Array) -> Array:
    each = (p.mode != "cpu" or p.phases >= 4) and p.plan.taps <= _PADDED_TAPS
    sums = kernel_gradient_in_runs if _adds_in_runs(p) else kernel_gradient
    forms = Forms(forward, input_gradient, sums)
    return forms(p, *arrays, flags=replace(p.flags, pad_each_tap=each))


def _runs_fit(p: ConvProblem) -> bool:
    sums, operands = p.plan.taps * p.inputs * p.outputs, p.inputs * p.phases + p.outputs
    return not _adds_in_runs(p) or sums <= _RUN_MEMORY * _runs_of(p.plan)[1] * operands


def has_few_products(p: ConvProblem) -> bool:
    if p.kind is Kind.KERNEL_GRADIENT:
        return bool(p.inputs * p.outputs <= _RUN_CHANNEL_PAIRS)
    summed, taps = p.inputs, p.plan.taps
    if p.kind is Kind.INPUT_GRADIENT:
        summed, taps = p.outputs, _covering_taps(p.plan)
    return bool(summed <= _GROUP_CHANNELS and summed * taps <= MOST_TERMS)


def _has_narrow_groups(p: ConvProblem) -> bool:
    if p.kind is Kind.KERNEL_GRADIENT:
        return True
    summed, produced = (p.inputs, p.outputs) if p.kind is Kind.CONV else (p.outputs, p.inputs)
    if p.plan.groups >= _MANY_GROUPS and summed <= _THIN_GROUP:
        return True
    few_pairs = summed * produced <= _PAIRS_PER_GROUP * p.plan.groups
    return bool(produced <= _GROUP_CHANNELS and few_pairs)


def _is_grouped_or_a_filter(p: ConvProblem) -> bool:
    is_filter = p.is_depthwise if p.kind is Kind.KERNEL_GRADIENT else p.inputs == 1
    return bool(p.plan.groups != 1 or is_filter)


def _slows_cudnn(p: ConvProblem) -> bool:
    """cuDNN is fast for plain 2-D depthwise convolution only, less its strided input gradient."""
    upsamples = p.kind is Kind.INPUT_GRADIENT and p.phases > 1
    return p.is_depthwise and (p.is_dilated or len(p.plan.axes) != 2 or upsamples)


GROUPED_FLOATS = (STATIC, Need(_is_grouped_or_a_filter, "there are no groups"), FLOATS)
METHOD = Method(
    "shifted products",
    "each group has only a few channels",
    _run,
    FORMS,
    *GROUPED_FLOATS,
    Need(lambda p: p.mode == "cpu" or _slows_cudnn(p), "cuDNN is as fast"),
    Need(has_few_products, "each output adds too many products"),
    Need(_has_narrow_groups, "the groups are few and wide"),
    FEW_TAPS,
    Need(_runs_fit, "its partial sums would take too much memory"),
)
IN_TURNS = Method(
    "shifted products, in turns",
    "each input feeds many outputs",
    Forms(input_gradient=_input_gradient_in_turns),
    Kind.INPUT_GRADIENT,
    *(STATIC, GROUPED, FLOATS, Need(lambda p: p.inputs == 1, "each group has several inputs")),
    *(ONE_DEVICE, FEW_TAPS),
)
