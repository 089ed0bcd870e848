"""Whole training loops, with each framework's own jit and with `accelerate`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from tests.accelerate.support import assert_same, counted

BATCHES = np.random.default_rng(0).normal(size=(4, 2, 6, 5, 2)).astype(np.float32)
TOLERANCE = 2e-5

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def optax():
    return pytest.importorskip("optax")


def ramp(_, shape, dtype=np.float32):
    """Weights without the cost of compiling a random initializer."""
    return jnp.asarray(np.cos(np.arange(np.prod(shape))).reshape(shape) / 2, dtype)


def assert_trains_alike(train, stock, *wrappers):
    """`train(wrap)` gives the final state and the number of traces."""
    expected, traces = train(stock)
    for wrap in wrappers:
        state, our_traces = train(wrap)
        assert_same(state, expected, TOLERANCE)
        assert our_traces <= traces


def test_linen_with_a_train_state(optax):
    nn = pytest.importorskip("flax.linen")
    from flax.training.train_state import TrainState

    class Model(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            x = nn.Conv(2, (3, 2), feature_group_count=2, kernel_init=ramp)(x)
            return nn.max_pool(nn.relu(x) if train else x, (2, 2), (2, 2))

    model = Model()
    weights = model.init(jax.random.key(0), BATCHES[0], True)
    optimizer = optax.sgd(0.1, momentum=0.9)

    def train(wrap):
        @counted
        def step(state, x, train):
            gradients = jax.grad(lambda w: (state.apply_fn(w, x, train) ** 2).mean())(state.params)
            return state.apply_gradients(grads=gradients)

        fast, own = wrap(step), jax.tree.map(jnp.copy, weights)
        state = TrainState.create(apply_fn=model.apply, params=own, tx=optimizer)
        for x in BATCHES:
            state = fast(state, x, train=True)
        assert state.step == len(BATCHES)
        return state, step.traces

    stock = partial(jax.jit, static_argnames="train")
    assert_trains_alike(train, stock, partial(jp.accelerate, donate_argnums=0))


def test_nnx_with_batch_norm_dropout_and_tied_weights(optax):
    nnx = pytest.importorskip("flax.nnx")

    def train(wrap):
        @counted
        def step(model, optimizer, x):
            loss, gradients = nnx.value_and_grad(lambda model: (model(x) ** 2).mean())(model)
            optimizer.update(model, gradients)
            return loss

        rngs = nnx.Rngs(0)
        conv = nnx.Conv(2, 2, (3, 2), kernel_init=ramp, rngs=rngs)
        norm, dropout = nnx.BatchNorm(2, momentum=0.5, rngs=rngs), nnx.Dropout(0.25, rngs=rngs)
        model = nnx.Sequential(conv, norm, dropout, conv)
        optimizer = nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)
        fast = wrap(step)
        losses = [fast(model, optimizer, x) for x in BATCHES]
        assert model.layers[0] is model.layers[3] is conv
        assert losses[-1] < losses[0]
        return (
            losses,
            jax.tree.leaves(nnx.state((model, optimizer), nnx.Not(nnx.RngKey))),
        ), step.traces

    donating = partial(jp.accelerate, donate_argnums=(0, 1))
    assert_trains_alike(train, nnx.jit, donating, lambda step: nnx.jit(jp.accelerate(step)))


def test_equinox(optax):
    eqx = pytest.importorskip("equinox")
    conv = eqx.nn.Conv2d(6, 2, (3, 2), padding=1, key=jax.random.key(0))
    layers = [conv, eqx.nn.Lambda(jax.nn.relu), eqx.nn.Dropout(0.25), eqx.nn.MaxPool2d(2, 2)]
    optimizer = optax.sgd(0.1, momentum=0.9)

    def train(wrap):
        @counted
        def step(model, state, x, key):
            gradients = eqx.filter_grad(lambda m: jax.vmap(partial(m, key=key))(x).mean())(model)
            updates, state = optimizer.update(gradients, state)
            return eqx.apply_updates(model, updates), state

        fast, model = wrap(step), eqx.nn.Sequential(layers)
        state = optimizer.init(eqx.filter(model, eqx.is_array))
        for number, x in enumerate(BATCHES):
            model, state = fast(model, state, x, jax.random.key(number))
        assert type(model.layers[2].p) is float
        return eqx.filter((model, state), eqx.is_array), step.traces

    inside = lambda step: eqx.filter_jit(jp.accelerate(step))  # noqa: E731
    assert_trains_alike(train, eqx.filter_jit, jp.accelerate, inside)


def test_haiku_with_state_and_a_changing_learning_rate():
    hk = pytest.importorskip("haiku")

    @hk.transform_with_state
    def model(x):
        x = hk.Conv2D(2, (3, 2), w_init=partial(ramp, None))(x)
        return (
            hk.avg_pool(hk.BatchNorm(True, True, 0.9)(x, True), (2, 2, 1), 1, "VALID") ** 3
        ).mean()

    initial = jax.jit(model.init)(jax.random.key(0), BATCHES[0])

    def train(wrap):
        @counted
        def step(weights, state, x, rate):
            gradients, state = jax.grad(model.apply, has_aux=True)(weights, state, None, x)
            return jax.tree.map(lambda w, g: w - rate * g, weights, gradients), state

        fast, state = wrap(step), initial
        for number, x in enumerate(BATCHES):
            state = fast(*state, x, np.float32(0.1 / (1 + number)))
        return state, step.traces

    assert_trains_alike(train, jax.jit, jp.accelerate)
