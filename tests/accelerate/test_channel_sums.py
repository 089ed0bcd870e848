"""The sums for each channel in a batch norm's gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from jaxpool._backends.xla.movement.sums import FUSES_INTO_SUMS
from tests.accelerate.support import assert_same, integers, primitives, with_gradients
from tests.scale.collectives import collectives
from tests.scale.meshes import mesh_of, split

SHAPE = (4, 12, 10, 72)
BLOCKS = "blocks, then reduce" if FUSES_INTO_SUMS else "reduce"
on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="this form is a CPU's")


def channel_products(x, y, channel=-1):
    return (x * y).sum(tuple(axis for axis in range(x.ndim) if axis != channel % x.ndim))


def methods(fn, *args, **options):
    return [row.lowering for row in jp.explain(fn, *args, **options) if row.name == "channel sum"]


@pytest.mark.parametrize(
    ("shape", "channel", "method"),
    [
        (SHAPE, 3, BLOCKS),
        ((3, 7, 11, 150), 3, BLOCKS),
        ((16, 9, 23, 11), 1, BLOCKS),
        ((3, 50, 25, 9), 1, BLOCKS),
        ((40, 2, 18, 25), 0, BLOCKS),
        ((2, 3, 4, 5, 300), 4, BLOCKS),
        ((3, 11, 1000), 2, "reduce"),
    ],
)
def test_values_and_gradients(shape, channel, method):
    x, y = integers(*shape), integers(*shape, seed=1)
    fast = jp.accelerate(lambda x, y: channel_products(x, y, channel))
    assert methods(fast, x, y, platform="cpu") == [method]
    sums, gradients = jax.jit(with_gradients(fast))(x, y)
    np.testing.assert_array_equal(sums, channel_products(x, y, channel))
    weights = integers(shape[channel], seed=9).reshape(-1, *[1] * (len(shape) - channel - 1))
    assert_same(gradients, (weights * y, weights * x))


def test_under_vmap_and_jvp():
    x, y = integers(2, *SHAPE), integers(*SHAPE, seed=1)
    fast = jp.accelerate(channel_products)
    expected = np.stack([channel_products(each, y) for each in x])
    assert_same(jax.vmap(fast, (1, None))(x.swapaxes(0, 1), y), expected)
    assert_same(jax.jvp(lambda x: fast(x, y), (x[0],), (x[1],)), tuple(expected))


def test_special_values_stay_in_their_channels():
    x = np.ones(SHAPE, np.float32)
    x[0, 0, 0, :3], x[-1, -1, -1, 2] = (np.nan, np.inf, np.inf), -np.inf
    sums = jp.accelerate(channel_products)(x, np.ones_like(x))
    np.testing.assert_array_equal(sums[:4], [np.nan, np.inf, np.nan, 480])


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.sum((0, 1, 2)),
        lambda x: (x * x).sum((0, 1, 2)),
        lambda x: (x * 2).sum(-1),
        lambda x: (x * 2).sum(),
        lambda x: (x[:1] * 2).sum((0, 1, 2)),
        lambda x: (x.astype(jnp.int32) * 2).sum((0, 1, 2)),
    ],
)
def test_other_sums_are_left_without_a_word(fn):
    x = integers(*SHAPE)
    assert not primitives(jp.accelerate(fn), x)
    assert not jp.explain(fn, x).skipped


@pytest.mark.parametrize("platform", ["cuda", "tpu", "METAL"])
def test_other_platforms_get_one_reduce(platform):
    x = integers(*SHAPE)
    report = jp.explain(jp.accelerate(channel_products), x, x, platform=platform)
    assert [row.lowering for row in report] == ["reduce"]
    assert report.stablehlo().count("stablehlo.reduce") == 1


def test_a_sharded_batch_is_not_gathered():
    x = integers(*SHAPE)
    sharded = jax.device_put(x, split(mesh_of(N=4), "NHWC"))
    program = jax.jit(jp.accelerate(channel_products)).lower(sharded, sharded).compile()
    assert [collective.kind for collective in collectives(program)] == ["all-reduce"]
    assert_same(program(sharded, sharded), channel_products(x, x))


def standardize():
    return lambda x: jax.nn.standardize(x, (0, 1, 2))


def linen():
    norm = pytest.importorskip("flax.linen").BatchNorm(use_running_average=False)
    variables = norm.init(jax.random.key(0), jnp.zeros(SHAPE))
    return lambda x: norm.apply(variables, x, mutable=True)[0]


def haiku():
    hk = pytest.importorskip("haiku")
    norm = hk.transform_with_state(lambda x: hk.BatchNorm(True, True, 0.9)(x, is_training=True))
    weights, state = norm.init(jax.random.key(0), jnp.zeros(SHAPE))
    return lambda x: norm.apply(weights, state, None, x)[0]


def equinox():
    eqx = pytest.importorskip("equinox")
    norm, state = eqx.nn.make_with_state(eqx.nn.BatchNorm)(SHAPE[1], "batch", mode="batch")
    return jax.vmap(lambda x: norm(x, jax.tree.map(jnp.copy, state))[0], axis_name="batch")


def keras():
    norm = pytest.importorskip("keras").layers.BatchNormalization()
    norm.build(SHAPE)
    groups = norm.trainable_variables, norm.non_trainable_variables
    weights = [[variable.value for variable in group] for group in groups]
    return lambda x: norm.stateless_call(*weights, x, training=True)[0]


@on_cpu
@pytest.mark.parametrize("make", [standardize, linen, haiku, equinox, keras])
def test_a_batch_norms_gradient_is_the_same(make):
    step = with_gradients(make())
    x = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)
    assert set(methods(step, x)) == {BLOCKS}
    assert_same(jp.accelerate(step)(x), jax.jit(step)(x), 2e-5)
