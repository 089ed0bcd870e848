"""Pooling and its gradients by the C++ kernels, whose vectors run along the channels."""

import math
from typing import Any

import jax
from jax import Array

from jaxpool._arrays.dtypes import widened
from jaxpool._backends.cpu import library
from jaxpool._backends.cpu.library import MOST_PHASES, USABLE
from jaxpool._backends.method import Method, Need, Problem
from jaxpool._plan.axis import Axes, are_runs_of_memory, identity_axis, input_shape, output_shape
from jaxpool._plan.finished_sum import FinishedSum
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import Shape, around
from jaxpool._plan.staging import ONE_STAGE_TAPS, tap_dtype

_LEAST_CHANNELS = 8
_LEAST_PLANES = 16
_LEAST_RUN = 32
_FEW_READINGS = 3
_MOST_READINGS = 25
"""Where each input is read more often, XLA's stages share enough work to win."""


def _channels_behind(shape: Shape, plan: Pool) -> int:
    return int(around(shape, plan.axes[-1].position)[2])


def _batch_before(shape: Shape, plan: Pool) -> int:
    return int(around(shape, plan.axes[0].position)[0])


def _pool_runs(p: Problem, x: Array) -> Any:
    """Windows that are consecutive runs of memory, each as a plane of its own."""
    pooled = _call(p.kind, p.plan.flattened, x.reshape(-1, p.plan.taps))
    return pooled.reshape(output_shape(x.shape, p.plan.axes))


def _call(kind: Kind, plan: Pool, x: Array, *winners: Array) -> Any:
    backwards = kind in (Kind.WINDOW_SPREAD, Kind.SCATTER_WINNERS)
    shape = (input_shape if backwards else output_shape)(x.shape, plan.axes)
    types = ["float32", *[tap_dtype(plan)] * (kind is Kind.WINDOW_WINNER)]
    channels = _channels_behind(x.shape, plan)
    values, *taps = library.call(
        "pool",
        [jax.ShapeDtypeStruct(shape, dtype) for dtype in types],
        widened(x),
        *winners,
        kind=kind.value,
        smallest=plan.reduction == "min",
        axes=library.geometry(plan.axes),
        batch=_batch_before(x.shape, plan),
        channels=channels,
        planes=channels == 1,
    )
    return (values.astype(x.dtype), *taps) if taps else values.astype(x.dtype)


def _has_neighbouring_axes(p: Problem) -> bool:
    first, last = p.plan.axes[0].position, p.plan.axes[-1].position
    positions = [axis.position for axis in p.plan.axes]
    return len(positions) <= library.MOST_AXES and positions == list(range(first, last + 1))


def _has_planes(p: Problem) -> bool:
    return _channels_behind(p.operands[0].shape, p.plan) == 1


def _fills_vectors(p: Problem) -> bool:
    shape = p.operands[0].shape
    channels = _channels_behind(shape, p.plan)
    return (
        _batch_before(shape, p.plan) >= _LEAST_PLANES
        if channels == 1
        else channels >= _LEAST_CHANNELS
    )


def _readings(p: Problem) -> float:
    """How many windows read an input, on average."""
    return float(math.prod(a.outputs * min(a.window, a.size) / a.size for a in p.plan.axes))


def _slows_slices(p: Problem) -> bool:
    """Whether XLA would read each input often, or pool whole channels in stages."""
    staged = p.plan.taps > ONE_STAGE_TAPS and not p.is_disjoint and not _has_planes(p)
    return staged or _readings(p) > _FEW_READINGS


def _with_neighbour(axes: Axes, shape: Shape) -> Axes:
    """The axes, with the second last of `shape` as windows of one tap where that is faster."""
    first, lanes = axes[0], library.kernels().lanes
    if first.position == -1 and math.prod(shape[:-2]) >= lanes:
        # A stage that pools only rows would make each row a plane. Larger ones cost less to set up.
        return identity_axis(-2, shape[-2]), first
    if len(axes) == 1 and first.position == -3 and first.stride > 2 and shape[-1] >= lanes:
        # Far-apart windows share nothing, so strips had better run along the rows, as memory does.
        return first, identity_axis(-2, shape[-2])
    return axes


def _pool(p: Problem, x: Array, *winners: Array) -> Any:
    return _call(p.kind, p.plan.over(_with_neighbour(p.plan.axes, x.shape)), x, *winners)


_COVERED = (
    *USABLE,
    Need(_has_neighbouring_axes, "it takes up to three neighbouring axes"),
    Need(_fills_vectors, "there are too few channels to fill a vector"),
    Need(lambda p: _readings(p) <= _MOST_READINGS, "long windows are faster in stages"),
)
_BYTE_TAPS = Need(lambda p: tap_dtype(p.plan) == "uint8", "a tap number does not fit a byte")
_FEW_PHASES = Need(
    lambda p: math.prod(min(a.stride, a.size) for a in p.plan.axes) <= MOST_PHASES,
    "the strides are very large",
)
# XLA fuses a few slices with their neighbours in the program, such as an average's division.
_MANY_TAPS = Need(lambda p: p.plan.taps > ONE_STAGE_TAPS, "XLA fuses a window this small")
_OVERLAPPING = Need(lambda p: not p.is_disjoint, "XLA is as fast where windows do not overlap")
_CHANNELS_LAST = Need(lambda p: not _has_planes(p), "XLA is as fast where channels are not last")
_WORTH_INTERLEAVING = Need(lambda p: not (_has_planes(p) and p.is_disjoint), _OVERLAPPING.otherwise)
_SLOWS_SLICES = Need(_slows_slices, "XLA is as fast where windows barely overlap")
_LONG_RUNS = Need(
    lambda p: are_runs_of_memory(p.plan.axes) and p.plan.taps >= _LEAST_RUN,
    "the windows are not long runs of memory",
)
_UNFINISHED = Need(lambda p: not isinstance(p.plan, FinishedSum))
_SUMS = (*_COVERED, _MANY_TAPS, _OVERLAPPING, _CHANNELS_LAST)
_WINNERS = (*_COVERED, _BYTE_TAPS, _WORTH_INTERLEAVING)


def _method(kind: Kind, *needs: Need) -> Method:
    reason = "each result is one pass over its window, in registers"
    return Method("pooling kernel", reason, _pool, kind, *needs)


_ONE_RUN = "each window is one run of memory"
METHODS = (
    Method("reduction kernel", _ONE_RUN, _pool_runs, Kind.WINDOW_EXTREME, *USABLE, _LONG_RUNS),
    _method(Kind.WINDOW_SUM, *_SUMS),
    _method(Kind.WINDOW_SPREAD, *_SUMS, _FEW_PHASES),
    _method(Kind.WINDOW_EXTREME, *_COVERED, _SLOWS_SLICES),
    _method(Kind.WINDOW_WINNER, *_WINNERS),
    _method(Kind.SCATTER_WINNERS, *_WINNERS, _FEW_PHASES),
)
BETWEEN_PASSES = (
    _method(Kind.WINDOW_EXTREME, *_COVERED, _CHANNELS_LAST),
    _method(Kind.WINDOW_SUM, _UNFINISHED, *_COVERED, _CHANNELS_LAST),
)
"""There XLA has no neighbour to fuse a small window with."""
