"""Each row of the tables in docs/porting.md, against the library that it describes."""

import inspect
import re
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from tests.support.arrays import assert_close, assert_equal, normal

nn = pytest.importorskip("flax.linen")
eqx = pytest.importorskip("equinox")
torch = pytest.importorskip("torch")
F = torch.nn.functional

NHWC, KEY = normal((2, 5, 6, 4)), jax.random.key(0)
NCHW = NHWC.transpose(0, 3, 1, 2)
CHW, TENSOR = jnp.asarray(NCHW[0]), torch.tensor(NCHW)
ONES = jnp.ones((32, 32, 1), jnp.bfloat16)
PAGE = (Path(__file__).parents[2] / "docs" / "porting.md").read_text()
CHECKED = set()


def rows(library, *labels):
    CHECKED.update((library, label) for label in labels)
    return lambda test: test


def takes(fn, *names):
    return set(names) <= set(inspect.signature(fn).parameters)


def in_flax(layer, x=NHWC):
    """Its result and its parameters, none of which are zero."""
    shapes = jax.eval_shape(layer.init, KEY, x)
    variables = jax.tree.map(lambda leaf: normal(leaf.shape), shapes)
    return layer.apply(variables, x), variables["params"]


def flipped(params):
    return dict(params, kernel=params["kernel"][::-1, ::-1])


@rows("Flax", "Pooling strides", "`count_include_pad`", "A window that is all padding")
def test_flax_pools():
    assert_equal(jp.max_pool(NHWC, 2, strides=1), nn.max_pool(NHWC, (2, 2)))
    assert_equal(jp.max_pool(NHWC, 2), nn.max_pool(NHWC, (2, 2), (2, 2)))
    theirs = partial(nn.avg_pool, NHWC, (3, 2), padding="SAME")
    assert_close(jp.avg_pool(NHWC, (3, 2), 1, "SAME", count_include_pad=True), theirs())
    assert_close(jp.avg_pool(NHWC, (3, 2), 1, "SAME"), theirs(count_include_pad=False))
    assert nn.max_pool(NHWC, (1, 1), padding=[(1, 1)] * 2)[0, 0, 0, 0] == -np.inf
    assert jp.max_pool(NHWC, 1, padding=1)[0, 0, 0, 0] == 0


@rows("Flax", "Averages of narrow types")
@rows("Equinox", "Averages of narrow types")
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU widens by itself")
def test_narrow_averages():
    assert jp.avg_pool(ONES, (32, 32)).item() == 1
    assert nn.avg_pool(ONES, (32, 32)).item() < 1
    assert eqx.nn.AvgPool2d(32)(ONES.transpose(2, 0, 1)).item() < 1


@rows("Flax", "Convolution padding", "Bias", "Argument names", "`input_dilation`, `mask`")
def test_flax_convolutions():
    assert takes(nn.max_pool, "window_shape") and takes(jp.max_pool, "window")
    y, params = in_flax(nn.Conv(6, (3, 2), kernel_dilation=2, feature_group_count=2))
    assert_close(jp.conv(NHWC, **params, padding="SAME", dilation=2, groups=2), y)
    y, params = in_flax(nn.Conv(6, (3, 2), padding="VALID", use_bias=False))
    assert_close(jp.conv(NHWC, **params), y)
    mask = normal((3, 2, 4, 6), 5) > 0
    y, params = in_flax(nn.Conv(6, (3, 2), padding=[(2, 2), (1, 1)], input_dilation=2, mask=mask))
    assert_close(
        jp.conv_transpose(NHWC, (params["kernel"] * mask)[::-1, ::-1], params["bias"], 2), y
    )


@rows("Flax", '`"CAUSAL"`, `"CIRCULAR"`, `"REFLECT"`')
@pytest.mark.parametrize("padding", ["CAUSAL", "CIRCULAR", "REFLECT"])
def test_flax_padding_names(padding):
    for window, strides, dilation in [(4, 1, 1), (3, 2, 2), (2, 3, 3)]:
        layer = nn.Conv(3, (window,), strides, padding, kernel_dilation=dilation)
        y, params = in_flax(layer, NHWC[0])
        ours = jp.conv(NHWC[0], **params, strides=strides, padding=padding, dilation=dilation)
        assert_close(ours, y)


@rows("Flax", "`ConvTranspose` kernel", "With `transpose_kernel=True`")
@rows("Flax", '`ConvTranspose`, `"CIRCULAR"`', "`ConvTranspose` with explicit padding `p`")
@rows("Flax", '`ConvTranspose`, `"VALID"`, stride above the span')
@pytest.mark.parametrize(
    ("window", "strides", "theirs", "ours"),
    [
        ((3, 2), (2, 2), {}, dict(padding="SAME")),
        ((3, 2), (2, 2), dict(padding=[(0, 2), (1, 1)]), dict(padding=[(2, 0), (0, 0)])),
        ((3, 2), (3, 3), dict(padding="VALID"), dict(output_padding=(0, 1))),
        ((3, 4), (2, 1), dict(padding="CIRCULAR"), dict(padding="CIRCULAR")),
        ((2, 15), (3, 2), dict(padding="CIRCULAR"), dict(padding="CIRCULAR")),
        (
            (3, 4),
            (2, 1),
            dict(padding="CIRCULAR", transpose_kernel=True),
            dict(padding="SAME_LOWER", padding_mode="wrap", kernel_layout="HWOI"),
        ),
    ],
)
def test_flax_transposed_convolutions(window, strides, theirs, ours):
    y, params = in_flax(nn.ConvTranspose(6, window, strides, **theirs))
    params = params if "transpose_kernel" in theirs else flipped(params)
    assert_close(jp.conv_transpose(NHWC, **params, strides=strides, **ours), y)


@rows("Equinox", "Layout", "Pooling strides", "Average's divisor", "Ceil mode", "Adaptive bins")
def test_equinox_pools():
    assert_equal(jp.max_pool(CHW, 3, strides=1, layout="CHW"), eqx.nn.MaxPool2d(3)(CHW))
    average = partial(jp.avg_pool, count_include_pad=True, layout="NCHW")
    assert_close(average(CHW, 3, 1, 1), eqx.nn.AvgPool2d(3, padding=1)(CHW))
    overhanging = eqx.nn.AvgPool2d(2, 2, use_ceil=True)(CHW)
    assert_close(average(CHW, 2, ceil_mode=True)[:, -1], 2 * overhanging[:, -1])
    with pytest.raises(RuntimeError):
        eqx.nn.MaxPool2d(3, 3, padding=1, use_ceil=True)(CHW)
    assert jp.max_pool(CHW, 3, 3, 1, ceil_mode=True, layout="CHW").shape == (4, 2, 3)

    ramp = jnp.arange(5.0)[None]
    assert eqx.nn.AdaptiveAvgPool1d(3)(ramp).tolist() == [[0.5, 2.5, 4]]
    assert jp.adaptive_avg_pool(ramp, 3, layout="CW").tolist() == [[0.5, 2, 3.5]]
    with pytest.raises(ZeroDivisionError):
        eqx.nn.AdaptiveAvgPool1d(7)(ramp)


@rows("Equinox", "Convolution weights", "Bias", "`padding_mode`")
@pytest.mark.parametrize("mode", ["ZEROS", "REFLECT", "REPLICATE", "CIRCULAR"])
def test_equinox_convolutions(mode):
    options = dict(padding=(2, 1), padding_mode=mode)
    layer = eqx.nn.Conv2d(4, 6, (3, 2), key=KEY, **options)
    assert layer.bias.shape == (6, 1, 1)
    layouts = dict(layout="CHW", kernel_layout="OIHW")
    assert_close(jp.conv(CHW, layer.weight, layer.bias.ravel(), **options, **layouts), layer(CHW))


@rows("Equinox", "`ConvTranspose` weights", '`ConvTranspose`, `"SAME"` with `output_padding`')
def test_equinox_transposed_convolutions():
    layer = eqx.nn.ConvTranspose2d(4, 6, (3, 2), 2, padding=1, groups=2, key=KEY)
    kernel = np.concatenate(np.split(layer.weight[:, :, ::-1, ::-1], 2), axis=1)
    ours = partial(jp.conv_transpose, CHW, kernel, groups=2, layout="CHW", kernel_layout="OIHW")
    assert_close(ours(layer.bias.ravel(), 2, 1), layer(CHW))
    same = eqx.nn.ConvTranspose2d(4, 6, (3, 2), 2, padding="SAME", output_padding=1, key=KEY)
    assert same(CHW).shape == (6, 9, 11)
    assert ours(None, 2, "SAME", output_padding=1).shape == (6, 11, 13)


@rows("PyTorch", "Argument names", "`dilation`, `groups`, `ceil_mode`, `output_padding`")
def test_pytorch_arguments():
    theirs = F.lp_pool2d(TENSOR, norm_type=2, kernel_size=2, stride=1)
    assert_close(jp.lp_pool(NCHW, p=2, window=2, strides=1, layout="NCHW"), theirs)
    ours = jp.max_pool(NCHW, 2, 2, 0, dilation=2, ceil_mode=True, layout="NCHW")
    assert_equal(ours, F.max_pool2d(TENSOR, 2, 2, 0, 2, True))
    with pytest.raises(TypeError, match="positional"):
        jp.max_pool(NCHW, 2, 2, 0, 2, True)


@rows("PyTorch", "Convolution weights", "`padding_mode`")
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_pytorch_convolutions(mode):
    options = dict(padding=(2, 1), padding_mode=mode, dilation=(1, 2), groups=2)
    layer = torch.nn.Conv2d(4, 6, (3, 2), **options).requires_grad_(False)
    weights = (layer.weight.numpy(), layer.bias.numpy())
    ours = jp.conv(NCHW, *weights, layout="NCHW", kernel_layout="OIHW", **options)
    assert_close(ours, layer(TENSOR))


@rows("PyTorch", "A transposed convolution's `output_size`")
def test_pytorch_output_size():
    layer = torch.nn.ConvTranspose2d(4, 6, (3, 2), 3, 1, bias=False).requires_grad_(False)
    layouts = dict(layout="NCHW", kernel_layout="IOHW")
    ours = jp.conv_transpose(
        NCHW, layer.weight.numpy(), None, 3, 1, output_size=(15, 16), **layouts
    )
    assert_close(ours, layer(TENSOR, output_size=(2, 6, 15, 16)))


@rows("PyTorch", "`count_include_pad`", "`divisor_override=d`")
def test_pytorch_averages():
    ours, theirs = (
        partial(jp.avg_pool, NCHW, 3, 2, 1, layout="NCHW"),
        partial(F.avg_pool2d, TENSOR, 3, 2, 1),
    )
    assert_close(ours(count_include_pad=True), theirs())
    assert_close(ours(), theirs(count_include_pad=False))
    assert_close(jp.sum_pool(NCHW, 3, 2, 1, layout="NCHW") / 7, theirs(divisor_override=7))
    ours = jp.adaptive_avg_pool(NCHW, (None, 4), layout="NCHW")
    assert_close(ours, F.adaptive_avg_pool2d(TENSOR, (None, 4)))


@rows("PyTorch", "`max_unpool`'s size", "Unpooling an index twice")
def test_pytorch_unpooling():
    values, indices = np.array([[[7, 7]]], np.float32), np.array([[[1, 1]]])
    tensor = torch.tensor(values, requires_grad=True)
    theirs = F.max_unpool1d(tensor, torch.tensor(indices), 2, 1)
    theirs.sum().backward()
    ours = partial(jp.max_unpool, indices=indices, output_size=3, layout="NCL")
    assert_equal(ours(values), theirs.detach())
    assert tensor.grad.tolist() == [[[1, 1]]]
    assert jax.grad(lambda v: ours(v).sum())(values).tolist() == [[[0, 1]]]


@rows("PyTorch", "Several NaN in a max window", "A max window that is all padding")
def test_pytorch_special_maxima():
    def both(x, *geometry, **options):
        options["return_indices"] = True
        theirs = F.max_pool1d(torch.tensor([[x]]), *geometry, **options)
        ours = jp.max_pool(x, *geometry, layout="W", **options)
        return [[result.item() for result in side] for side in (theirs, ours)]

    assert [index for _, index in both([np.nan, 1, np.nan], 3)] == [2, 0]
    (theirs, _), ours = both([5.0], 2, 1, 1, dilation=2)
    assert (theirs, ours) == (-np.inf, [0, -1])


@rows("PyTorch", "Lp pooling of negative values")
@rows("PyTorch", "Lp pooling of a partial last window in ceil mode")
def test_pytorch_norms():
    assert F.lp_pool1d(torch.tensor([[[-2.0, 1]]]), 3, 2).isnan().all()
    assert_close(jp.lp_pool([-2, 1], 2, p=3, layout="W"), [9 ** (1 / 3)])
    x, options = np.array([3, 4, 2], np.float32), dict(window=2, ceil_mode=True, layout="W")
    theirs = F.lp_pool1d(torch.tensor(x)[None], 2, 2, ceil_mode=True)[0]
    assert_close(jp.l2_pool(x, **options), [5, 2])
    assert_close((2 * jp.avg_pool(x**2, **options)) ** (1 / 2), theirs)


def test_the_recipe_for_deformable_convolution():
    (source,) = re.findall(r"def deformable_conv.*?\n\n\n", PAGE, re.DOTALL)
    exec(source, recipe := {"np": np, "jp": jp})
    offsets, kernel = 2 * normal((2, 5, 6, 3, 2, 2), 1), normal((3, 2, 4, 3), 2)

    def by_definition(x, offsets, kernel):
        """Bilinear weights are tents around each pixel."""
        rows = np.arange(5)[:, None, None, None] + np.arange(-1, 2)[:, None] + offsets[..., 0]
        columns = np.arange(6)[:, None, None] + np.arange(2) + offsets[..., 1]
        down = jax.nn.relu(1 - abs(rows[..., None] - np.arange(5)))
        across = jax.nn.relu(1 - abs(columns[..., None] - np.arange(6)))
        return jnp.einsum("nijaby,nijabx,nyxc,abco->nijo", down, across, x, kernel)

    def with_gradients(fn):
        y, pull_back = jax.vjp(fn, NHWC, offsets, kernel)
        return y, *pull_back(normal(y.shape, 3))

    sides = map(with_gradients, (recipe["deformable_conv"], by_definition))
    for ours, wanted in zip(*sides, strict=True):
        assert_close(ours, wanted)


def test_every_row_is_checked():
    listed = {
        (section.partition("\n")[0], label)
        for section in PAGE.split("\n## ")[1:4]  # the last has its tests with those functions
        for label in re.findall(r"^\| ([^|]+) \|", section, re.MULTILINE)
    }
    assert listed == CHECKED
