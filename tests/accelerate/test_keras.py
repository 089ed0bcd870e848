"""Keras 3 on the JAX back end."""

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.accelerate.support import assert_all_replaced, assert_same, counted

X = np.random.default_rng(0).normal(size=(8, 6, 5, 2)).astype(np.float32)
Y = np.random.default_rng(1).normal(size=(8, 2, 2, 2)).astype(np.float32)
TOLERANCE = 2e-5


@pytest.fixture(scope="module")
def keras():
    return pytest.importorskip("keras")


def build(keras, compiled=True):
    weights = keras.initializers.Constant(np.cos(np.arange(12)).reshape(3, 2, 2, 1))
    model = keras.Sequential(
        [
            keras.Input(X.shape[1:]),
            keras.layers.DepthwiseConv2D((3, 2), depthwise_initializer=weights, use_bias=False),
            keras.layers.BatchNormalization(momentum=0.5),
            keras.layers.Dropout(0.25, seed=1),
            keras.layers.MaxPooling2D(2),
        ]
    )
    if compiled:
        model.compile(keras.optimizers.SGD(0.1, momentum=0.9), "mse")
    return model


def values(variables):
    return [np.asarray(variable.value) for variable in variables]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_model_reads_and_updates_its_variables(keras, compiled):
    stock, model = build(keras, compiled), build(keras, compiled)
    fast = jp.accelerate(model)
    for training in (True, True, False):
        assert_same(fast(X, training=training), stock(X, training=training), TOLERANCE)
        assert_same(values(model.variables), values(stock.variables), TOLERANCE)
        for each in (stock, model):
            each.set_weights([2 * weight for weight in each.get_weights()])
    assert_all_replaced(fast, X)
    assert [row.name for row in jp.explain(model, X, training=True)] == ["conv", "max_pool"]
    with pytest.raises(ValueError, match=r"inside a JAX transformation.*stateless_call"):
        jax.eval_shape(lambda x: fast(x, training=True), X)
    assert_same(values(model.variables), values(stock.variables), TOLERANCE)


def test_a_model_must_be_built(keras):
    with pytest.raises(ValueError, match="the Keras Conv2D is not built"):
        jp.accelerate(keras.layers.Conv2D(2, 2))(X)


def test_custom_training_steps(keras):
    def gradients(model, weights, others, x):
        def loss(weights):
            y, new_others = model.stateless_call(weights, others, x, training=True)
            return ((y - Y) ** 2).mean(), new_others

        return jax.grad(loss, has_aux=True)(weights)

    def stateless(wrap):
        model = build(keras)
        model.optimizer.build(model.trainable_variables)

        @counted
        def step(weights, others, slots, x):
            changes, others = gradients(model, weights, others, x)
            weights, slots = model.optimizer.stateless_apply(slots, changes, weights)
            return weights, others, slots

        groups = model.trainable_variables, model.non_trainable_variables, model.optimizer.variables
        fast, state = wrap(step), [[v.value for v in group] for group in groups]
        for scale in (1, 2, 3):
            state = fast(*state, scale * X)
        return state, step.traces

    expected, traces = stateless(jax.jit)
    state, our_traces = stateless(jp.accelerate)
    assert_same(state, expected, TOLERANCE)
    assert our_traces == traces

    @counted
    def in_place(model, x):
        groups = model.trainable_variables, model.non_trainable_variables
        changes, others = gradients(model, *([v.value for v in group] for group in groups), x)
        for variable, value in zip(model.non_trainable_variables, others):
            variable.assign(value)
        model.optimizer.apply(changes, model.trainable_variables)

    model, fast = build(keras), jp.accelerate(in_place, donate_argnums=0)
    model.optimizer.build(model.trainable_variables)
    for scale in (1, 2, 3):
        fast(model, scale * X)
    assert_same(values(model.trainable_variables), expected[0], TOLERANCE)
    assert in_place.traces == 1


def test_fit_and_fine_tuning(keras):
    class Fast(keras.Model):
        def train_step(self, state, data):
            return jp.accelerate(super().train_step)(state, data)

    def train(kind, patch=()):
        layers = build(keras, compiled=False)
        model = kind(layers.inputs[0], layers.outputs[0])
        layers.layers[0].call = call = counted(layers.layers[0].call)
        for loss in ("mse", "mae"):
            model.compile(keras.optimizers.SGD(0.1), loss)
            if loss in patch:
                model.train_step = jp.accelerate(model.train_step)
            model.fit(X, Y, batch_size=4, shuffle=False, verbose=0)
        return model, call.traces

    stock, traces = train(keras.Model)
    patches = ("mse", "mae"), ("mse",)
    for model, our_traces in (train(Fast), *(train(keras.Model, p) for p in patches)):
        assert_same(values(model.variables), values(stock.variables), TOLERANCE)
        assert our_traces == traces
        groups = model.trainable_variables, model.non_trainable_variables, model.optimizer.variables
        state = tuple(map(values, (*groups, model.metrics_variables)))
        assert_all_replaced(model.train_step, state, (X, Y))


def test_a_stateless_step_sees_new_settings(keras):
    class Model(keras.Sequential):
        def stateless_step(self, x):
            return x + self.trainable + 10 * (self.loss == "mae")

    model = Model([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    fast, zero = jp.accelerate(model.stateless_step), np.zeros(1, np.float32)
    assert fast(zero) == fast(zero) == 1
    model.trainable = False
    assert fast(zero) == 0
    model.compile("sgd", "mae")
    assert fast(zero) == 10


def test_a_stateless_step_sees_a_change_inside_a_setting(keras):
    class Scaled:
        factor = 1

        def __call__(self, wanted, y):
            return self.factor * y

    class Model(keras.Sequential):
        def stateless_step(self, x):
            return self.loss(None, x)

    model, loss = Model([keras.Input((1,)), keras.layers.Dense(1)]), Scaled()
    model.compile("sgd", loss)
    fast, one = jp.accelerate(model.stateless_step), np.ones(1, np.float32)
    assert fast(one) == fast(one) == 1
    loss.factor = 2
    assert fast(one) == 2
