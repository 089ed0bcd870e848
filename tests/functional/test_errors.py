"""Bad input is refused while tracing, with the argument, its value and what would be right."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp

IMAGE, KERNEL = np.ones((1, 6, 8, 4), np.float32), np.ones((3, 2, 4, 6), np.float32)
INDICES = np.zeros(IMAGE.shape, np.int32)
DEFAULTS = {
    jp.max_pool: dict(x=IMAGE, window=2),
    jp.avg_pool: dict(x=IMAGE, window=2),
    jp.lp_pool: dict(x=IMAGE, window=2, p=2),
    jp.adaptive_avg_pool: dict(x=IMAGE, output_size=2),
    jp.adaptive_max_pool: dict(x=IMAGE, output_size=2),
    jp.max_unpool: dict(values=IMAGE, indices=INDICES, output_size=(9, 9)),
    jp.conv: dict(x=IMAGE, kernel=KERNEL),
    jp.conv_transpose: dict(x=IMAGE, kernel=KERNEL),
}

# In the messages, ... stands for any text.
VALUE_ERRORS = {
    jp.max_pool: [
        (dict(window=0), "window must be at least 1, got 0"),
        (dict(window=()), "window must cover at least one windowed axis, got ()"),
        (
            dict(window=(7, 2)),
            "window 7 does not fit input size 6 with padding (0, 0) along axis 1",
        ),
        (dict(window=3, dilation=4, layout="NCHW"), "window 3 (spanning 9 at dilation 4)...axis H"),
        (dict(window=(1, 2, 2, 1)), "window (1, 2, 2, 1) has 4 windowed axes...rank 5 or more"),
        (dict(window=(2, 2, 2), layout="NHWC"), "window must...each of the 2...got (2, 2, 2)"),
        (dict(window=2**16, padding="SAME"), "the window (65536, 65536) has...int32"),
        (dict(x=IMAGE[0]), "window=2 is ambiguous for an input of shape (6, 8, 4): pass layout"),
        (dict(x=IMAGE[:, :0]), "the input has size 0 along windowed axis 1"),
        (dict(strides=(1, -1)), "strides must be at least 1, got -1"),
        (dict(strides=(1, 2, 2, 1)), "strides must...each of the 2...got (1, 2, 2, 1)"),
        (dict(strides=2**31), "extend over 2147483648 elements; the limit is 2147483647"),
        (dict(dilation=0), "dilation must be at least 1, got 0"),
        (dict(padding="full"), 'padding must be "VALID", "SAME", "SAME_LOWER"...got \'full\''),
        (dict(padding=-1), "padding must be at least 0, got -1"),
        (dict(padding=[(1, 2, 3), 0]), "(before, after) pair, got (1, 2, 3)"),
        (dict(window=(2,), padding=(1, 2)), "padding (1, 2) has two entries...write [(1, 2)]"),
        (dict(padding="wrap"), "got 'wrap'; padding_mode says what fills it"),
        (dict(padding_mode="mirror"), "padding_mode must be \"constant\"...got 'mirror'"),
        (dict(padding="circular", padding_mode="edge"), "means padding_mode=\"wrap\", got 'edge'"),
        (dict(where=IMAGE[..., 0] > 0), "where has shape (1, 6, 8)...the input's (1, 6, 8, 4)"),
        (dict(where=IMAGE[None] > 0), "where has shape (1, 1, 6, 8, 4), which does not broadcast"),
        (dict(layout="NHXC"), "layout must use each of the letters...got 'NHXC'"),
        (dict(layout="NHHC"), "at most once...got 'NHHC'"),
        (dict(layout="NC"), "layout 'NC' names no windowed axis"),
        (dict(layout="HWC"), "layout 'HWC' needs an input of rank 3...a leading N"),
        (dict(x=IMAGE[0, 0], layout="NHWC"), "needs an input of rank at least 3, got shape (8, 4)"),
        (dict(lowering="fast"), 'lowering must be "auto", "xla", "lax" or "apple", got \'fast\''),
    ],
    jp.lp_pool: [
        (dict(p=0), "p must be above 0, got 0"),
        (dict(p=np.nan), "p must be above 0, got nan"),
    ],
    jp.adaptive_avg_pool: [
        (dict(output_size=0), "output_size must be at least 1, got 0"),
        (dict(output_size=2**16), "output_size (65536, 65536) has...int32"),
        (dict(x=IMAGE[0]), "output_size=2 is ambiguous"),
        (dict(x=IMAGE[:, :0]), "windowed sizes of at least 1, got (0, 8)"),
    ],
    jp.max_unpool: [
        (dict(indices=INDICES[0]), "indices must have values' shape (1, 6, 8, 4), got (6, 8, 4)"),
        (dict(indices=INDICES + 81), "indices run from 81 to 81...has room for 0 to 80"),
        (dict(indices=INDICES - 2), "indices run from -2 to -2"),
        (dict(output_size=(9, 0)), "output_size must be at least 1, got 0"),
        (dict(output_size=2**16), "output_size (65536, 65536) has...int32"),
    ],
    jp.conv: [
        (dict(layout="NHW"), "layout 'NHW' has no channel axis C"),
        (dict(layout="NCHW"), 'kernel_layout is required...PyTorch\'s are "OIHW"'),
        (dict(layout="NWC"), "kernel must have rank 3 for windowed axes W, got shape (3, 2, 4, 6)"),
        (dict(kernel=KERNEL[0, 0]), "got shape (4, 6); if the I and O axes are missing"),
        (dict(kernel=KERNEL[:0]), "the kernel's size must be at least 1, got 0"),
        (dict(kernel_layout="HWI"), "kernel_layout must be the letters of \"HWIO\"...got 'HWI'"),
        (dict(kernel_layout="NHWC"), "kernel_layout must use each of the letters...got 'NHWC'"),
        (dict(groups=0), "groups must be at least 1, got 0"),
        (dict(groups=3), "groups=3 must divide the input's 4 channels"),
        (dict(groups=2), "has 4 input channels (axis 2)...groups=2 needs 2"),
        (dict(groups=4, kernel=KERNEL[:, :, :1]), "groups=4 must divide the kernel's 6 output"),
        (dict(groups=4, kernel=KERNEL[..., :2]), "as Keras...pass kernel.reshape(3, 2, 1, 8)"),
        (dict(bias=np.ones(4)), "bias must have shape (6,)...got (4,)"),
        (dict(precision="exact"), "precision must be None...got 'exact'"),
        (dict(dilation=3), "window 3 (spanning 7 at dilation 3) does not fit input size 6"),
    ],
    jp.conv_transpose: [
        (dict(output_padding=1), "output_padding must be smaller than...got 1 with stride 1"),
        (dict(output_padding=-1), "output_padding must be at least 0, got -1"),
        (dict(strides=2, output_size=(15, 16)), "output_size 15 along axis 1...from 13 to 14"),
        (dict(strides=3, padding="SAME", output_size=(16, 21)), "21 along axis 2...from 22 to 24"),
        (dict(padding=4, output_size=1), "output_size 1...none can, so use less padding"),
        (dict(output_size=(1, 8, 9, 6)), "output_size must...each of the 2...got (1, 8, 9, 6)"),
        (dict(strides=2, output_size=(14, 17), output_padding=1), "pass one of them"),
        (dict(padding=4), "padding (4, 4) crops the output to size 0 along axis 1"),
        (dict(x=IMAGE[:, :0]), "the input has size 0 along windowed axis 1"),
        (dict(groups=2, kernel=KERNEL[:, :, :2]), "has 2 input channels...needs 4"),
    ],
}
TYPE_ERRORS = {
    jp.max_pool: [
        (dict(x=None), "x must be an array of numbers, got NoneType"),
        (dict(x="cat.png"), "x must be an array of numbers, got str"),
        (dict(x=[[1], [1, 2]]), "x must be an array of numbers, got list"),
        (dict(x=IMAGE * 1j), "x has type complex64; this operation takes"),
        (dict(x=IMAGE.astype(jnp.int4)), "x has type int4...booleans, integers"),
        (dict(window=2.0), "window must be an integer, got 2.0"),
        (dict(window=True), "window must be an integer, got True"),
        (dict(window=None), "window must be an integer, got None"),
        (dict(strides="SAME"), "strides must be an integer, got 'SAME'"),
        (dict(padding=0.5), "padding must be an integer, got 0.5"),
        (dict(ceil_mode="no"), "ceil_mode must be True or False, got 'no'"),
        (dict(where=IMAGE), "where must be booleans, got float32; pass where=mask != 0"),
        (dict(where=[0, 1, 2, 3]), "where must be booleans, got int32"),
        (dict(return_indices=None), "return_indices must be True or False, got None"),
        (dict(layout=("N", "H", "W", "C")), 'layout must be a string such as "NHWC"'),
    ],
    jp.avg_pool: [(dict(count_include_pad=2), "count_include_pad must be True or False, got 2")],
    jp.lp_pool: [(dict(p="2"), "p must be a real number, got '2'")],
    jp.adaptive_max_pool: [(dict(output_size=None), "output_size must be an integer, got None")],
    jp.max_unpool: [(dict(indices=IMAGE), "indices must be integers, got float32")],
    jp.conv: [
        (dict(bias=2), "got 2, which looks like a misplaced stride...strides="),
        (dict(bias=(2, 2)), "got (2, 2), which looks like a misplaced stride"),
        (dict(bias=(2, 2), strides="SAME"), "bias must...looks like a misplaced stride"),
        (dict(bias=[2, 2], strides="SAME"), "bias must...looks like a misplaced stride"),
        (dict(kernel=None), "kernel must be an array of numbers"),
        (dict(preferred_element_type="real"), "preferred_element_type must be...got 'real'"),
        (dict(preferred_element_type=np.int32), "int32 cannot hold a convolution of float32"),
    ],
}


@pytest.mark.parametrize(
    ("error", "fn", "changes", "message"),
    [
        pytest.param(error, fn, changes, message, id=f"{fn.__name__}: {message}")
        for error, table in [(ValueError, VALUE_ERRORS), (TypeError, TYPE_ERRORS)]
        for fn, rows in table.items()
        for changes, message in rows
    ],
)
def test_message(error, fn, changes, message):
    with pytest.raises(error, match=".*".join(map(re.escape, message.split("...")))):
        fn(**{**DEFAULTS[fn], **changes})


@pytest.mark.parametrize("name", ["window", "strides", "padding", "ceil_mode"])
def test_a_traced_option_asks_for_static_argnames(name):
    with pytest.raises(TypeError, match=f"{name} must be known while tracing.*static_argnames"):
        jax.jit(lambda value: jp.lp_pool(**{**DEFAULTS[jp.lp_pool], name: value}))(1)


@pytest.mark.parametrize("pool", [jp.max_pool, jp.adaptive_max_pool])
def test_indices_beyond_int32_are_refused(pool):
    huge = jax.ShapeDtypeStruct((1, 2**16, 2**16, 1), np.uint8)
    with pytest.raises(ValueError, match=r"\(65536, 65536\) has .* int32 indices reach 2147483647"):
        jax.eval_shape(lambda x: pool(x, 2, return_indices=True), huge)
