"""The needs that several of XLA's convolution methods have."""

import math

from jaxpool._backends.convolution import DENSE, GROUPED, ConvProblem
from jaxpool._backends.method import FLOATS, SEVERAL_DEVICES, STATIC, Need
from jaxpool._plan.axis import strides_over_padding
from jaxpool._plan.kinds import Kind

MOST_TERMS = 81
"""The most slices or products that a method may spell out."""
_WORTH_A_LAUNCH = 2**20


def is_strided_volume(p: ConvProblem) -> bool:
    return len(p.plan.axes) > 2 and p.phases > 1


def _cudnn_lags(p: ConvProblem) -> bool:
    # For a mesh that it cannot know, an input gradient would insert the zeros itself.
    inserts_zeros = p.target.devices.any_mesh and p.kind is Kind.INPUT_GRADIENT and p.phases > 1
    return p.mode == "cpu" or is_strided_volume(p) or inserts_zeros or _is_a_shortcut(p)


def _is_a_shortcut(p: ConvProblem) -> bool:
    """Strided and pointwise. XLA slices and pads whole images around cuDNN's gradients of it."""
    results = p.batch * p.outputs * math.prod(axis.outputs for axis in p.plan.axes)
    return p.plan.taps == 1 and p.phases > 1 and bool(results >= _WORTH_A_LAUNCH)


FEW_TAPS = Need(lambda p: p.plan.taps <= MOST_TERMS, "the kernel is large")
CUDNN_LAGS = Need(_cudnn_lags, "cuDNN is as fast")
DENSE_FLOATS = (STATIC, DENSE, FLOATS, Need(lambda p: p.splits_evenly, "it would gather shards"))
NEAR_STRIDES = Need(
    lambda p: p.kind is not Kind.INPUT_GRADIENT or not strides_over_padding(p.plan.axes),
    "the strides pass mostly over padding",
)
SHARDED_GROUPS = (
    SEVERAL_DEVICES,
    STATIC,
    GROUPED,
    Need(lambda p: not p.is_depthwise, "XLA keeps depthwise shards in place"),
)
GATHERS_SHARDS = "XLA's convolution would gather shards"
