"""Inference as one call of the kernels, with its small arrays and its dense layers."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

import jaxpool as jp
from tests.fusion.programs import arguments, program
from tests.fusion.test_networks import assert_all_close
from tests.scale.meshes import mesh_of, shard_map
from tests.support.arrays import assert_equal, normal, sprinkled


def conv(x, kernel, stride=1):
    numbers, groups = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // kernel.shape[2]
    return lax.conv_general_dilated(x, kernel, (stride,) * 2, "SAME", None, None, numbers, groups)


def norm(x, statistics):
    mean, spread, scale, bias = statistics
    return (x - mean) * (lax.rsqrt(spread**2 + 0.5) * scale) + bias


def weights(window=3, wide=72):
    def kernel(*shape):
        return normal(shape, shape[-1]) / np.float32(np.prod(shape[:-1]) ** 0.5)

    shapes = dict(expand=(1, 1, 24, wide), depthwise=(window, window, 1, wide))
    shapes |= dict(
        squeeze=(wide, 8), excite=(8, wide), project=(1, 1, wide, 24), classes=(24, 1001)
    )
    norms = [[normal(wide, 4 * k + n) for n in range(4)] for k in range(2)]
    return {name: kernel(*shape) for name, shape in shapes.items()} | dict(norms=norms)


def block(x, w, activate=jax.nn.relu6, stride=1):
    y = activate(norm(conv(x, w["expand"]), w["norms"][0]))
    y = activate(norm(conv(y, w["depthwise"], stride), w["norms"][1]))
    gate = jax.nn.sigmoid(jax.nn.relu(y.mean((1, 2)) @ w["squeeze"]) @ w["excite"])
    y = conv(y * gate[:, None, None], w["project"])
    return x + y if stride == 1 else y


def network(x, w):
    return block(block(x, w), w, jax.nn.silu).mean((1, 2)) @ w["classes"] + w["classes_bias"]


X, WEIGHTS = normal((1, 19, 22, 24)), weights() | dict(classes_bias=normal(1001))


def test_a_small_network_is_one_call_and_leaves_xla_nothing():
    compiled = jp.accelerate(network).lower(X, WEIGHTS).compile()
    assert re.findall(r" (custom-call|fusion|dot)\(", compiled.as_text()) == ["custom-call"]
    assert_all_close(compiled(X, WEIGHTS), jax.jit(network)(X, WEIGHTS))


@pytest.mark.parametrize("activate", [jax.nn.relu6, jax.nn.hard_swish, jax.nn.silu, lambda x: x])
@pytest.mark.parametrize(
    ("shape", "window", "stride", "wide"),
    [
        ((1, 7, 6), 5, 1, 400),
        ((3, 15, 14), 3, 2, 72),
        ((1, 70, 90), 3, 1, 88),
        ((2, 41, 150), 7, 2, 144),
        ((1, 9, 9), 4, 1, 32),
    ],
)
def test_inverted_residual_blocks(activate, shape, window, stride, wide):
    fn, given = (
        partial(block, activate=activate, stride=stride),
        (normal((*shape, 24)), weights(window, wide)),
    )
    assert_all_close(jp.accelerate(fn)(*given), jax.jit(fn)(*given))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, y, k: (conv(y, k), y),
        lambda x, y, k: conv(y, k) + y,
        lambda x, y, k: conv(y + x, k),
        lambda x, y, k: conv(y, k) + x,
        lambda x, y, k: conv(y, k) * y.mean((1, 2), keepdims=True),
        lambda x, y, k: conv(y.reshape(1, 22, 19, 24), k),
        lambda x, y, k: conv(y * x.max(-1, keepdims=True), k),
    ],
)
def test_what_lies_between_a_pair_may_be_read_or_be_more_than_a_norm(fn):
    def both(x, w):
        x = conv(x, w["expand"][..., :24])
        return fn(x, conv(x, w["project"][:, :, :24]), w["depthwise"][..., :24])

    assert_all_close(jp.accelerate(both)(X, WEIGHTS), jax.jit(both)(X, WEIGHTS))


@pytest.mark.parametrize("pool", [jp.max_pool, jp.min_pool, jp.sum_pool, jp.avg_pool])
@pytest.mark.parametrize(
    "options", [{}, dict(padding=1, ceil_mode=True), dict(dilation=30, padding=15)]
)
def test_small_pools_between_passes(pool, options):
    def fn(x, w):
        return conv(pool(jnp.tanh(conv(x, w["expand"])), 2, 2, **options), w["project"])

    x = sprinkled(X, np.nan, 0.001)
    assert_all_close(jp.accelerate(fn)(x, WEIGHTS), jax.jit(fn)(x, WEIGHTS))
    if not options:
        assert jp.explain(jp.accelerate(fn), x, WEIGHTS)[1].lowering == "pooling kernel"


def test_nan_stays_in_its_windows():
    def fn(x, w):
        return conv(jax.nn.relu(conv(x, w["expand"])), w["depthwise"], 2)

    x = sprinkled(X, np.nan, 0.002)
    assert_all_close(jp.accelerate(fn)(x, WEIGHTS), jax.jit(fn)(x, WEIGHTS))


@pytest.mark.parametrize(
    "product",
    [
        jnp.matmul,
        lambda x, w: x[0, 0, 0] @ w,
        lambda x, w: x[0, 0, :3] @ jnp.tile(w, 9000),
        lambda x, w: jax.nn.gelu(x @ w + w[0]) @ w.T,
        lambda x, w: jnp.einsum("nhwc,cd->dnhw", x, w),
        lambda x, w: jnp.einsum("nhwc,dc->nhwd", x, w.T),
        lambda x, w: x @ w[:, 0],
        lambda x, w: x[:, :0] @ w,
        lambda x, w: x[..., :0] @ w[:0],
        lambda x, w: jnp.matmul(x, w, precision="highest"),
        lambda x, w: lax.dot_general(x, w.astype("float16"), (([3], [0]), ([], []))),
    ],
)
def test_dense_layers(product):
    def fn(x, w):
        return product(conv(x, w["expand"]), w["squeeze"])

    assert_all_close(jp.accelerate(fn)(X, WEIGHTS), jax.jit(fn)(X, WEIGHTS))


@pytest.mark.parametrize("number", range(16))
def test_random_programs(number, request):
    if number % 4 == 0:
        request.getfixturevalue("always_an_arena")
    (fn, _), given = program(number), arguments(number)
    assert_all_close(jp.accelerate(fn)(*given), jax.jit(fn)(*given))


@pytest.mark.parametrize(
    "transform",
    [
        lambda fn: jax.vmap(lambda x, w: fn(x[None], w), (0, None)),
        lambda fn: lambda x, w: lax.map(lambda x: fn(x[None], w), x),
        lambda fn: jax.grad(lambda x, w: jnp.tanh(fn(x, w)).sum()),
        lambda fn: shard_map(fn, mesh=mesh_of(N=2), in_specs=(P("N"), P()), out_specs=P("N")),
    ],
)
def test_transformations(transform):
    fn, x = transform(network), normal((2, 9, 8, 24))
    assert_all_close(jp.accelerate(fn)(x, WEIGHTS), jax.jit(fn)(x, WEIGHTS))


def test_new_weights_count_at_once_and_threads_share_nothing():
    fn = jp.accelerate(network)
    given = [(X * n, jax.tree.map(lambda w, n=n: w / n, WEIGHTS)) for n in range(1, 5)]
    expected = [fn(*each) for each in given]
    assert_all_close(expected, [jax.jit(network)(*each) for each in given])
    with ThreadPoolExecutor(4) as pool:
        for pair in zip(pool.map(lambda each: fn(*each), given * 20), expected * 20):
            assert_equal(*pair)


def test_a_donated_image_is_read_before_it_is_overwritten():
    fn = jp.accelerate(lambda x, w: block(block(x, w), w), donate_argnums=0)
    assert_all_close(fn(jnp.array(X), WEIGHTS), block(block(X, WEIGHTS), WEIGHTS))
