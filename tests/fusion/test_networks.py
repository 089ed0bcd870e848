"""Norms and activations as the frameworks write them, under transformations, and on meshes."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxpool as jp
from jaxpool import apple
from jaxpool._backends.cpu.library import has_sme
from tests.apple.builders import cnn_descriptor, cnn_layer
from tests.scale.collectives import collectives
from tests.scale.meshes import mesh_of, shard_map, split
from tests.support.arrays import assert_close, assert_equal, normal

X, KERNEL = normal((4, 18, 20, 16)), normal((3, 3, 16, 16), 1) / 12


def conv(x, kernel, layout="NHWC"):
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, (layout, "HWIO", layout))


def block(x, kernel):
    y = jax.nn.silu(jax.nn.standardize(conv(x, kernel), (0, 1, 2)))
    return jp.max_pool(jnp.tanh(conv(y, kernel) + x), 3, 1)


def training(fn):
    return jax.value_and_grad(lambda *arrays: (fn(*arrays) ** 2).sum(), (0, 1))


def assert_all_close(results, expected):
    for result, wanted in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
        assert_close(result, wanted, tolerance=1e-4)


def large_fusions(compiled, elements):
    """The results of XLA's own loops that have so many elements."""
    found = re.findall(r"= f32\[([\d,]+)\]\S* fusion\(", compiled.as_text())
    return [sizes for sizes in found if np.prod(list(map(int, sizes.split(",")))) >= elements]


def flax_norm(name, **options):
    layer = getattr(pytest.importorskip("flax.linen"), name)(**options)
    variables = layer.init(jax.random.key(0), X)
    return lambda x: layer.apply(variables, x, mutable="batch_stats")[0]


def haiku_norm(name, *options, **call):
    haiku = pytest.importorskip("haiku")
    layer = haiku.transform_with_state(lambda x: getattr(haiku, name)(*options)(x, **call))
    return lambda x: layer.apply(*layer.init(None, x), None, x)[0]


def keras_norm(name, **options):
    layer = getattr(pytest.importorskip("keras").layers, name)(**options)
    layer.build(X.shape)
    variables = (
        [v.value for v in layer.trainable_variables],
        [v.value for v in layer.non_trainable_variables],
    )
    call = dict(training=True) if name.startswith("Batch") else {}
    return lambda x: layer.stateless_call(*variables, x, **call)[0]


def equinox_norm(name, *options):
    return jax.vmap(getattr(pytest.importorskip("equinox").nn, name)(*options))


NORMS = {
    "Flax batch": partial(flax_norm, "BatchNorm", use_running_average=False),
    "Flax group": partial(flax_norm, "GroupNorm", num_groups=4),
    "Flax layer": partial(flax_norm, "LayerNorm"),
    "Flax instance": partial(flax_norm, "InstanceNorm"),
    "Haiku batch": partial(haiku_norm, "BatchNorm", True, True, 0.9, is_training=True),
    "Haiku group": partial(haiku_norm, "GroupNorm", 4),
    "Keras batch": partial(keras_norm, "BatchNormalization"),
    "Keras group": partial(keras_norm, "GroupNormalization", groups=4),
    "Keras layer": partial(keras_norm, "LayerNormalization"),
    "Equinox group NCHW": partial(equinox_norm, "GroupNorm", 4, 16),
    "batch NCHW": lambda: partial(jax.nn.standardize, axis=(0, 2, 3)),
    "layer NCHW": lambda: partial(jax.nn.standardize, axis=1),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_leaves_xla_no_pass_over_the_images(name):
    norm, layout = NORMS[name](), "NCHW" if "NCHW" in name else "NHWC"
    x = X.transpose(0, 3, 1, 2) if layout == "NCHW" else X
    step = training(lambda x, k: conv(jax.nn.gelu(norm(conv(x, k, layout))), k, layout))
    compiled = jp.accelerate(step).lower(x, KERNEL).compile()
    assert_all_close(compiled(x, KERNEL), jax.jit(step)(x, KERNEL))
    assert not large_fusions(compiled, x.size)


@pytest.mark.parametrize(
    "activation",
    [jnp.tanh, jax.nn.gelu, partial(jax.nn.gelu, approximate=False), jax.nn.hard_swish, jax.nn.elu],
)
def test_an_activation_leaves_xla_no_pass_over_the_images(activation):
    step = training(lambda x, k: conv(activation(conv(x, k)), k))
    compiled = jp.accelerate(step).lower(X, KERNEL).compile()
    assert_all_close(compiled(X, KERNEL), jax.jit(step)(X, KERNEL))
    assert not large_fusions(compiled, X.size)


@pytest.mark.parametrize(
    "transform",
    [
        training,
        lambda fn: training(jax.checkpoint(fn)),
        lambda fn: lambda x, k: jax.vmap(fn, (0, None))(jnp.stack([x, -x]), k),
        lambda fn: lambda x, k: jax.jvp(fn, (x, k), (x, k)),
        lambda fn: training(lambda x, k: lax.map(lambda k: fn(x, k), jnp.stack([k, -k]))),
        lambda fn: lambda x, k: lax.cond(k[0, 0, 0, 0] < 9, fn, lambda *a: -fn(*a), x, k),
    ],
)
def test_transformations_inside_and_outside(transform):
    expected = jax.jit(transform(block))(X, KERNEL)
    inside = jp.accelerate(transform(block))
    assert "fused_convolve" in jax.jit(inside).lower(X, KERNEL).as_text()
    assert_all_close(inside(X, KERNEL), expected)
    assert_all_close(transform(jp.accelerate(block))(X, KERNEL), expected)


def test_both_sides_of_a_residual_sum_have_their_own_norms():
    def fn(x, kernel, mean, scale):
        main, shortcut = ((conv(x, k) - mean) * scale + 1 for k in (kernel, kernel[:1, :1]))
        return jax.nn.relu(main + shortcut)

    given = X, KERNEL, normal(16), normal(16, 2)
    assert [each.operations for each in jp.explain(fn, *given).fused] == [
        ("sub", "mul add"),
        ("sub", "mul add", "add", "clamp"),
    ]
    for each in fn, training(fn):
        assert_all_close(jp.accelerate(each)(*given), jax.jit(each)(*given))


@pytest.mark.parametrize(
    "activation",
    [
        jax.nn.hard_swish,
        lambda y: y * jax.nn.relu6(y + 3) / 6,
        lambda y: jax.nn.relu(y) * y,
        lambda y: jax.nn.hard_swish(y) + y,
        lambda y: (gated := jax.nn.hard_swish(y), gated.mean((0, 1, 2))),
    ],
)
@pytest.mark.parametrize("kernel", [KERNEL, KERNEL[:1, :1], KERNEL[:, :, :1]])
def test_a_gate_after_a_convolution(activation, kernel):
    def fn(x, bias):
        groups = x.shape[-1] // kernel.shape[2]
        return activation(jp.conv(x, kernel, bias, padding="SAME", groups=groups) + x)

    bias = 3 * normal(16, 2)
    bias[:3] = np.nan, np.inf, -np.inf
    assert [each.is_epilogue for each in jp.explain(fn, X, bias).fused] == [True]
    assert_all_close(jp.accelerate(fn)(X, bias), jax.jit(jp.to_lax(fn))(X, bias))


def test_effects_keep_their_order():
    seen = []

    def fn(x):
        for n in range(3):
            x = jax.nn.relu(conv(x, KERNEL))
            jax.debug.callback(lambda _, n=n: seen.append(n), x.sum(), ordered=True)
        return x

    assert len(jp.explain(fn, X).fused) == 3
    jp.accelerate(fn)(X)
    jax.effects_barrier()
    assert seen == [0, 1, 2]


def test_a_tile_that_winograd_gives_up_on_is_summed_once():
    x = X.copy()
    x[0, 3, 4], x[1, 7, 7, 2] = 1e6, np.inf

    def fn(x):
        return jnp.tanh(conv(x, normal((3, 3, 16, 32), 1) / 12)).sum((1, 2))

    assert "Winograd kernel" in {row.lowering for row in jp.explain(fn, x)} or has_sme()
    for given in x, np.where(np.isinf(x), 0, x):
        assert_all_close(jp.accelerate(fn)(given), jax.jit(fn)(given))


def test_repeated_calls_give_the_same_bits_and_keep_their_arguments():
    step, x = jp.accelerate(training(block)), jnp.asarray(X)
    first = jax.tree.leaves(step(x, KERNEL))
    for _ in range(5):
        for result, wanted in zip(jax.tree.leaves(step(x, KERNEL)), first):
            assert_equal(result, wanted)
    assert_equal(x, X)


def test_a_bias_and_a_neuron_need_no_accelerate():
    neuron = apple.MPSNNNeuronDescriptor("sigmoid")
    layer = cnn_layer(cnn_descriptor(16, 16, neuron=neuron), bias_terms=normal(16))
    for fn in partial(jp.conv, kernel=KERNEL, bias=normal(16)), layer:
        report = jp.explain(fn, X)
        assert [each.is_epilogue for each in report.fused] == [True]
        assert "Fused passes: 1" in str(report)


@pytest.mark.parametrize("lowering", ["xla", "lax", "apple"])
def test_other_lowerings_and_exports_hold_no_pass(lowering):
    def fn(x):
        return jax.nn.relu(conv(x, KERNEL))

    assert "custom_call" not in jp.accelerate(fn, lowering=lowering).lower(X).as_text()
    assert "custom_call" not in jax.export.export(jax.jit(jp.accelerate(fn)))(X).mlir_module()


def test_inside_shard_map():
    mesh = mesh_of(N=2)
    specs = split(mesh, "N").spec, split(mesh).spec
    fn = shard_map(block, mesh=mesh, in_specs=specs, out_specs=specs[0])
    assert_all_close(jp.accelerate(training(fn))(X, KERNEL), jax.jit(training(fn))(X, KERNEL))


needs_shardy = pytest.mark.skipif(jax.__version_info__ < (0, 8), reason="it keeps XLA's forms")


@needs_shardy
@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("devices", [2, 4])
def test_a_split_batch_keeps_the_kernels_and_the_passes(explicit, devices):
    mesh, step = mesh_of(explicit, N=devices), training(block)
    given = jax.device_put((X, KERNEL), (split(mesh, "N"), split(mesh)))
    with jax.set_mesh(mesh):
        compiled = jp.accelerate(step).lower(*given).compile()
        report = jp.explain(jp.accelerate(step), *given)
    assert_all_close(compiled(*given), jax.jit(step)(X, KERNEL))
    assert {each.kind for each in collectives(compiled)} == {"all-reduce"}
    assert not large_fusions(compiled, X.size // devices)
    assert report.fused
    assert all("kernel" in row.lowering for row in report)


@needs_shardy
def test_images_that_are_split_by_rows_keep_their_halo_exchange():
    mesh = mesh_of(H=2)
    given = jax.device_put((X, KERNEL), (split(mesh, "NH"), split(mesh)))
    compiled = jp.accelerate(block).lower(*given).compile()
    assert {each.kind for each in collectives(compiled)} == {"all-reduce", "collective-permute"}
