"""Unmodified models of Flax Linen, Flax NNX, Equinox and Haiku."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from tests.accelerate.support import assert_accelerates, assert_all_replaced, assert_same
from tests.support.apple_subset import violations

IMAGES = np.random.default_rng(0).normal(size=(2, 8, 6, 4)).astype(np.float32)
TOLERANCE = 2e-5


def random_like(tree):
    """Weights without the cost of compiling a library's initializers."""
    rng = np.random.default_rng(1)
    return jax.tree.map(lambda a: (0.3 * rng.normal(size=a.shape)).astype(a.dtype), tree)


def check_training(apply, weights, images, not_ours=()):
    """Wrapping the model, or the whole step, changes no result and is legal on Apple's GPUs."""

    def step(apply):
        return jax.value_and_grad(lambda w, x: (apply(w, x) ** 2).mean(), (0, 1))

    expected = jax.jit(step(apply))(weights, images)
    for fast in (jax.jit(step(jp.accelerate(apply))), jp.accelerate(step(apply))):
        assert_all_replaced(fast, weights, images)
        assert_same(fast(weights, images), expected, TOLERANCE)
        assert set(violations(fast, weights, images)) <= set(not_ours)
    assert set(violations(step(apply), weights, images)) - set(not_ours)


def test_flax_linen():
    nn = pytest.importorskip("flax.linen")

    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.relu(nn.Conv(4, (3, 2), feature_group_count=2, padding="CIRCULAR")(x))
            x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
            x = nn.ConvTranspose(3, (4, 3), (2, 2))(x)
            return nn.avg_pool(x, (3, 2), (2, 1), "SAME", count_include_pad=False)

    weights = random_like(jax.eval_shape(Model().init, jax.random.key(0), IMAGES))
    check_training(Model().apply, weights, IMAGES)


def test_equinox():
    eqx = pytest.importorskip("equinox")

    def build(key):
        return eqx.nn.Sequential(
            [
                eqx.nn.Conv2d(4, 4, (3, 2), padding=1, groups=4, key=key),
                eqx.nn.Lambda(jax.nn.relu),
                eqx.nn.MaxPool2d(3, 2, 1),
                eqx.nn.ConvTranspose2d(4, 2, 3, 2, key=key),
                eqx.nn.AvgPool2d(2, 2),
            ]
        )

    shapes = eqx.filter_eval_shape(build, jax.random.key(0))
    weights, rest = eqx.partition(shapes, lambda leaf: isinstance(leaf, jax.ShapeDtypeStruct))
    weights, images = random_like(weights), IMAGES.transpose(0, 3, 1, 2)
    # Equinox adds a batch axis of its own around each convolution, and the gradient sums over it.
    not_ours = ["reduce has rank 5"]
    check_training(lambda w, x: jax.vmap(eqx.combine(w, rest))(x), weights, images, not_ours)

    model = eqx.combine(jax.device_put(weights), rest)
    assert_accelerates(lambda x: model(x), images[0], tolerance=TOLERANCE)
    assert_same(jp.accelerate(model)(images[0]), eqx.filter_jit(model)(images[0]), TOLERANCE)


def test_haiku():
    hk = pytest.importorskip("haiku")

    @hk.without_apply_rng
    @hk.transform
    def model(x):
        x = jax.nn.relu(hk.DepthwiseConv2D(2, 3)(x))
        x = hk.MaxPool((1, 2, 2, 1), (1, 2, 2, 1), "VALID")(x)
        x = hk.Conv2DTranspose(3, 3, 2)(hk.Conv2D(4, 2, rate=2)(x))
        return hk.AvgPool((1, 3, 3, 1), (1, 2, 2, 1), "SAME")(x)

    weights = random_like(jax.eval_shape(model.init, jax.random.key(0), IMAGES))
    check_training(model.apply, weights, IMAGES)


@pytest.fixture(scope="module")
def nnx():
    return pytest.importorskip("flax.nnx")


@pytest.fixture(scope="module")
def network(nnx):
    class Network(nnx.Module):
        def __init__(self, rngs):
            self.conv = nnx.Conv(4, 4, (3, 3), feature_group_count=4, use_bias=False, rngs=rngs)
            self.norm = nnx.BatchNorm(4, momentum=0.5, rngs=rngs)
            self.dropout = nnx.Dropout(0.25, rngs=rngs)

        def __call__(self, x):
            return self.dropout(nnx.max_pool(self.norm(self.conv(x)), (2, 2), (2, 2)))

    return Network(nnx.Rngs(0))


def numbers(nnx, *objects):
    return jax.tree.leaves(nnx.state(objects, nnx.Not(nnx.RngKey)))


def test_an_nnx_model_keeps_its_batch_statistics_and_random_state(nnx, network):
    stock, model = nnx.clone(network), nnx.clone(network)
    call, fast = nnx.jit(lambda m, x: m(x)), jp.accelerate(model)
    for switch in (None, None, nnx.Module.eval):
        if switch:
            switch(stock), switch(model)
        assert_same(fast(IMAGES), call(stock, IMAGES), TOLERANCE)
        assert_same(numbers(nnx, model), numbers(nnx, stock), TOLERANCE)
    assert jnp.all(model.norm.mean[...] != 0)


def test_nnx_objects_keep_their_identity_and_may_grow(nnx, network):
    def fn(first, second, x):
        first.norm.mean[...] += 1
        first.total = nnx.Intermediate(second.norm.mean[...].sum() + x)
        return {"old": second.conv, "new": nnx.Param(x)}

    model = nnx.clone(network)
    result = jp.accelerate(fn)(model, model, np.float32(2))
    assert result["old"] is model.conv
    assert (result["new"][...], model.total[...]) == (2, 6)


def test_an_nnx_model_that_does_not_change_can_be_transformed(nnx, network):
    model = nnx.clone(network)
    model.eval()
    gradients = (
        jax.jit(jax.grad(lambda x, f=f: f(x).sum())) for f in (jp.accelerate(model), model)
    )
    assert_same(*(gradient(IMAGES) for gradient in gradients), TOLERANCE)
    assert_same(numbers(nnx, model), numbers(nnx, network))


def test_an_nnx_update_is_never_lost_in_silence(nnx, network):
    def scale(model):
        model.conv.kernel[...] *= 2

    model, fast = nnx.clone(network), jp.accelerate(scale)
    fast(nnx.clone(network))
    with pytest.raises(ValueError, match=r"jax\.jit gave it a copy.*nnx\.jit.*donate_argnums"):
        jax.jit(fast, donate_argnums=0)(model)
    with pytest.warns(UserWarning, match="the update is lost"):
        jax.jit(jp.accelerate(lambda model, x: model.norm(x)))(model, IMAGES)
    with pytest.raises(Exception, match="different trace level"):
        jp.accelerate(lambda x: model(x))(IMAGES)
    assert_same(numbers(nnx, model), numbers(nnx, network))
    returned = jax.jit(jp.accelerate(lambda model: scale(model) or model))(model)
    assert_same(returned.conv.kernel[...], 2 * model.conv.kernel[...])


def test_a_function_may_get_an_nnx_object_only_later(nnx, network):
    fast = jp.accelerate(lambda layer, x: layer(x))
    fast(jnp.abs, IMAGES)
    fast(norm := nnx.clone(network.norm), IMAGES)
    assert_same(norm.mean[...], IMAGES.mean((0, 1, 2)) / 2, TOLERANCE)


def test_a_split_nnx_state_is_a_pytree(nnx, network):
    def fn(state):
        (norm := nnx.merge(graph, state))(IMAGES)
        return nnx.state(norm)

    graph, state = nnx.split(nnx.clone(network.norm))
    fast = jp.accelerate(fn)
    for _ in range(2):
        assert_same(fast(state)["mean"][...], IMAGES.mean((0, 1, 2)) / 2, TOLERANCE)
    assert not state["mean"][...].any()


def test_compiling_an_nnx_step_ahead_of_time(nnx, network):
    stock, model = nnx.clone(network), nnx.clone(network)
    compiled = jp.accelerate(lambda model, x: model(x)).lower(model, IMAGES).compile()
    for _ in range(2):
        assert_same(numbers(nnx, model), numbers(nnx, stock), TOLERANCE)
        assert_same(compiled(model, IMAGES), stock(IMAGES), TOLERANCE)


def test_a_layer_inside_a_linen_module():
    nn = pytest.importorskip("flax.linen")

    class Model(nn.Module):
        wrap: object

        @nn.compact
        def __call__(self, x):
            norm = self.wrap(nn.BatchNorm(use_running_average=False, momentum=0.5))
            return self.wrap(nn.Conv(2, (3, 2), kernel_init=nn.initializers.ones))(norm(norm(x)))

    stock, fast = Model(lambda layer: layer), Model(jp.accelerate)
    weights = random_like(jax.eval_shape(stock.init, jax.random.key(0), IMAGES))
    apply = [jax.jit(partial(model.apply, mutable="batch_stats")) for model in (fast, stock)]
    assert_all_replaced(apply[0], weights, IMAGES)
    assert_same(*(run(weights, IMAGES) for run in apply), TOLERANCE)
    assert_same(*(jax.jit(model.init)(jax.random.key(0), IMAGES) for model in (fast, stock)))
    layer = nn.Conv(2, (3, 2)).bind({"params": weights["params"]["Conv_0"]})
    assert_same(jp.accelerate(layer)(IMAGES), layer(IMAGES), TOLERANCE)


def test_the_mobilenet_example_is_wholly_replaced_and_legal_on_apple_gpus():
    pytest.importorskip("flax")
    pytest.importorskip("optax")
    from examples.flax_mobilenet import MobileNet, initial_state, training_step

    model, images = MobileNet(), jax.ShapeDtypeStruct((4, 32, 32, 3), np.float32)
    state = jax.eval_shape(lambda images: initial_state(model, images), images)
    arguments = state, images, jax.ShapeDtypeStruct((4,), np.int32)
    fast = jp.accelerate(training_step(model))
    assert_all_replaced(fast, *arguments)
    assert violations(fast, *arguments, whole_model=True) == []
    assert violations(training_step(model), *arguments, whole_model=True) != []
