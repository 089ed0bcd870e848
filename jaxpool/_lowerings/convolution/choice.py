"""The table of methods for the three forms of a convolution, with its thresholds."""

from functools import partial

from jaxpool._lowerings.convolution import (
    channel_split,
    cpu_choice,
    cuda_choice,
    dilated_subimages,
    fft_choice,
    forward_only,
    grouped_choice,
    im2col,
    integer_choice,
    matmul,
    partitioner_choice,
    subpixel,
    xla,
)
from jaxpool._lowerings.convolution.forms import forms_of, keeping_shards, one_form
from jaxpool._lowerings.convolution.grouped_choice import FEW_TAPS, GROUPED, TILED
from jaxpool._lowerings.convolution.problem import Convolving
from jaxpool._lowerings.method import (
    FLOATS,
    ONE_DEVICE,
    STATIC,
    Choice,
    Method,
    Need,
    first_willing,
)
from jaxpool._lowerings.situation import TUNED, Situation
from jaxpool._plan.axis import is_mostly_padding
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution
from jaxpool._plan.roles import ROLES

_MOST_PHASES = 9
"""The most convolutions that a strided input gradient is split into."""

_FORMS = tuple(ROLES)
_INPUT, _KERNEL = (Kind.INPUT_GRADIENT,), (Kind.KERNEL_GRADIENT,)


def choose(plan: Convolution, situation: Situation) -> Choice:
    return first_willing(METHODS, Convolving(plan, situation))


def _splits_into_subimages(p: Convolving) -> bool:
    return p.is_dilated and all(
        a.stride == 1
        and a.before % a.dilation == a.after % a.dilation == 0
        and min(a.size, a.outputs) >= a.dilation
        for a in p.plan.axes
    )


def _has_phases(p: Convolving) -> bool:
    return p.phases > 1 and not p.is_dilated and all(a.window >= a.stride for a in p.plan.axes)


def _is_strided_volume(p: Convolving) -> bool:
    return len(p.plan.axes) > 2 and p.phases > 1


def _inserts_zeros(p: Convolving) -> bool:
    """For a mesh that it cannot know, an input gradient would not leave that to cuDNN."""
    return p.situation.target.devices.any_mesh and p.kind is Kind.INPUT_GRADIENT and p.phases > 1


_Need = Need[Convolving]
_DENSE = _Need(lambda p: p.plan.groups == 1, "there are groups")
_LITTLE_PADDING = _Need(
    lambda p: not is_mostly_padding(p.plan.axes), "a padded copy would be too large"
)
_CUDNN_LAGS = _Need(
    lambda p: p.situation.mode == "cpu" or _is_strided_volume(p) or _inserts_zeros(p),
    "cuDNN is as fast",
)
_STRIDED_VOLUME = _Need(_is_strided_volume, "it only helps strided volumes")
_THIN_PLANES = _Need(
    lambda p: p.plan.taps <= p.phases * p.plan.axes[0].outputs,
    "the taps of one plane would outweigh the input",
)
_EVEN = _Need(lambda p: p.situation.splits_evenly(p.plan.axes), "it would gather shards")
_SUBIMAGES = _Need(_splits_into_subimages, "it needs a dilation that divides the padding")
_PHASES = _Need(_has_phases, "it needs strides within an undilated kernel")
_FEW_PHASES = _Need(lambda p: p.phases <= _MOST_PHASES, "the strides are large")
_WHOLE_STRIDES = _Need(
    lambda p: all(a.window % a.stride == 0 for a in p.plan.axes),
    "a stride does not divide the kernel",
)
_MANY_AXES = _Need(
    lambda p: len(p.plan.axes) > 3 and p.situation.target.family != "cpu",
    "XLA takes this many axes",
)
_MIXES_GROUPS = _Need(
    lambda p: "cpu" in p.situation.target.platforms, "this back end keeps groups apart"
)
_ON_GPU = _Need(lambda p: p.situation.target.family == "gpu", "only cuDNN needs it")
_LONG_KERNEL = _Need(
    lambda p: any(a.window > 1 and a.window >= min(a.size + 1, a.outputs) for a in p.plan.axes),
    "the kernel is shorter than the data",
)

_DENSE_FLOATS = (STATIC, _DENSE, FLOATS, _EVEN)
_NO_ZEROS = "no zeros are inserted for the stride"

_DIRECT_SUMS: tuple[Method[Convolving], ...] = (
    *cpu_choice.METHODS,
    *cuda_choice.METHODS,
    *grouped_choice.METHODS,
    *partitioner_choice.METHODS,
    grouped_choice.PER_GROUP,
    # No groups
    Method(
        "convolutions of sub-images",
        "XLA does not give the dilated form to cuDNN",
        forms_of(dilated_subimages),
        _KERNEL,
        ("gpu",),
        (*_DENSE_FLOATS, ONE_DEVICE, _SUBIMAGES),
    ),
    Method(
        "matrix product",
        "the windows do not overlap",
        forms_of(matmul),
        _FORMS,
        TUNED,
        (*_DENSE_FLOATS, _CUDNN_LAGS, TILED),
    ),
    Method(
        "convolution, then interleave",
        _NO_ZEROS,
        one_form(subpixel.input_gradient_at_once),
        _INPUT,
        (*TUNED, "several"),
        (*_DENSE_FLOATS, _CUDNN_LAGS, _PHASES, _WHOLE_STRIDES),
    ),
    Method(
        "a convolution per phase",
        _NO_ZEROS,
        forms_of(subpixel),
        _INPUT,
        (*TUNED, "several"),
        (*_DENSE_FLOATS, _CUDNN_LAGS, _PHASES, _FEW_PHASES),
    ),
    Method(
        "matrix product",
        "XLA is slow on strided volumes",
        one_form(im2col.kernel_gradient_by_planes),
        _KERNEL,
        ("cpu",),
        (*_DENSE_FLOATS, ONE_DEVICE, _STRIDED_VOLUME, FEW_TAPS, _LITTLE_PADDING, _THIN_PLANES),
    ),
    # XLA's own
    Method("convolution", "", keeping_shards(channel_split), _FORMS, ("apple",)),
    Method(
        "convolution",
        "unfolded to three axes",
        keeping_shards(forward_only),
        _FORMS,
        needs=(_MANY_AXES,),
    ),
    # JAX's own layout computes every pair of groups here, and spreads NaN between them.
    Method(
        "convolution",
        "a forward layout keeps groups apart",
        forms_of(forward_only),
        _KERNEL,
        needs=(GROUPED, _MIXES_GROUPS),
    ),
    # With JAX's own layout, cuDNN can refuse a kernel that is as long as the data.
    Method(
        "convolution",
        "the kernel is too long for cuDNN's kernel gradient",
        one_form(partial(xla.kernel_gradient_by, xla.forward)),
        _KERNEL,
        needs=(_ON_GPU, GROUPED, STATIC, _LONG_KERNEL),
    ),
    Method("convolution", "", keeping_shards(xla), _FORMS),
)

METHODS = (integer_choice.method(_DIRECT_SUMS), fft_choice.method(_DIRECT_SUMS), *_DIRECT_SUMS)
