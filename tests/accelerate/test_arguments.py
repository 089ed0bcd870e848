"""An accelerated function is called like the original, and writes to no argument."""

import copy
import functools
import gc
import inspect
import pickle
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxpool as jp
from tests.accelerate.support import primitives

X = np.array([1, 5, 2, 4], np.float32)


def pool(x, width=2):
    """Pairs."""
    return lax.reduce_window(x, -np.inf, lax.max, (width,), (width,), "VALID")


def test_signature_and_documentation_are_kept():
    fast = jp.accelerate(pool)
    assert (fast.__name__, fast.__doc__) == ("pool", "Pairs.")
    assert inspect.signature(fast) == inspect.signature(pool)


def test_only_arrays_are_traced():
    @jp.accelerate
    def fn(inputs, *, train, mode):
        y = inputs["then"](pool(inputs["x"], inputs["width"]))
        return {"y": 2 * y if train else y, "rest": (mode.upper(), None, 3)}

    result = fn({"x": X, "width": 2, "then": jax.numpy.negative}, train=True, mode="max")
    assert result["y"].tolist() == [-10, -8]
    assert result["rest"] == ("MAX", None, 3)
    assert type(result["rest"][2]) is int


def test_a_call_is_traced_again_only_for_new_shapes_or_constants():
    traces = []

    @jp.accelerate
    def fn(x, constant):
        traces.append(constant)
        return pool(x)

    for x, constant in [(X, 1), (2 * X, 1), (X, True), (X, 1.0), (X[:2], 1), (X, 1), (X, {2})] * 2:
        fn(x, constant)
    assert list(map(repr, traces)) == ["1", "True", "1.0", "1", "{2}"]


def test_a_plain_object_that_changed_between_calls_is_read_again():
    fast = jp.accelerate(lambda x, options: pool(x, options.width) + options.shift)
    options = SimpleNamespace(width=2, shift=np.float32(0))
    assert fast(X, options).tolist() == [5, 4]
    options.width = 4
    assert fast(X, options).tolist() == [5]
    options.shift = np.float32(1)
    assert fast(X, options).tolist() == [6]


@functools.partial(jax.tree_util.register_dataclass, data_fields=["total"], meta_fields=[])
@dataclass
class Accumulator:
    total: np.ndarray

    def add(self, x):
        self.total = self.total + pool(x)
        return self.total

    def added(self, x):
        self.add(x)
        return self


def test_pytrees_are_copies():
    def fn(batch, history):
        batch["x"] = batch["x"] / 255
        batch["calls"] += 1
        history.append(batch.pop("label"))
        return batch["x"].sum() * batch["calls"]

    fast, x = jp.accelerate(fn), np.float32([255])
    batch, history = {"x": x, "calls": 0, "label": x}, []
    assert [fast(batch, history) for _ in range(3)] == [1] * 3
    assert jax.jit(lambda y: y * fast(batch, history))(2) == 2
    assert (batch["x"] is x, batch["calls"], list(batch), history) == (
        True,
        0,
        ["x", "calls", "label"],
        [],
    )


def test_the_object_of_a_method_is_read_anew_and_never_changed_in_silence():
    accumulator = Accumulator(np.zeros(2))
    with pytest.raises(ValueError, match=r"in its own object.*Return the new state"):
        jp.accelerate(accumulator.add)(X)
    added = jp.accelerate(accumulator.added)
    for total in ([5, 4], [10, 8]):
        accumulator.total = added(X).total
        assert accumulator.total.tolist() == total


def test_it_binds_copies_and_pickles_as_a_function_does():
    class Model:
        @jp.accelerate
        def apply(self, x):
            return pool(x)

    assert Model().apply(X).tolist() == [5, 4]
    assert copy.deepcopy(doubled) is pickle.loads(pickle.dumps(doubled)) is doubled


@jp.accelerate
def doubled(x):
    return 2 * x


def test_an_argument_whose_hash_raises():
    @dataclass(frozen=True)
    class Options:
        widths: list

    assert jp.accelerate(lambda x, o: pool(x, *o.widths))(X, Options([4])).tolist() == [5]


def test_a_change_to_an_object_that_is_not_a_pytree_is_refused_and_undone():
    options = SimpleNamespace(x=X)
    with pytest.raises(ValueError, match=r"changes args\[0\], which is not an.*Return the new"):
        jp.accelerate(lambda o: setattr(o, "x", o.x + 1))(options)
    assert options.x is X


def test_changes_that_cannot_be_seen_fare_as_under_jit():
    def fn(accumulator, state, numbers):
        accumulator.note, state["x"] = "not a leaf", None
        return next(numbers) * accumulator.total

    fast, arguments = jp.accelerate(fn), (Accumulator(X), {"x": X}, iter([2, 3]))
    assert fast(*arguments).tolist() == fast(*arguments).tolist() == (2 * X).tolist()
    accumulator, state, numbers = arguments
    assert (list(vars(accumulator)), state["x"] is X, list(numbers)) == (["total"], True, [3])


def test_nothing_is_patched():
    jitted = jax.jit(pool)
    jp.accelerate(jitted)(X)
    assert primitives(jitted, X) == primitives(pool, X) == {"reduce_window_max": 1}


def test_a_dropped_function_is_freed():
    def fn(x):
        return pool(x)

    jp.accelerate(fn)(X)
    reference = weakref.ref(fn)
    del fn
    gc.collect()
    assert reference() is None


def test_fn_must_be_callable():
    with pytest.raises(TypeError, match="fn must be a function or another callable, got ndarray"):
        jp.accelerate(X)


def test_any_array_can_give_way_to_a_constant():
    fast = jp.accelerate(lambda *values: [isinstance(value, bool) for value in values])
    arrays = [jnp.array(True), jnp.array(True), np.array(True)]
    for place in range(3):
        assert fast(*arrays) == [False] * 3
        mixed = [True if n == place else arrays[0] for n in range(3)]
        assert fast(*mixed) == [n == place for n in range(3)]
        assert fast(*arrays) == [False] * 3
        mixed = [True if n == place else array for n, array in enumerate(arrays)]
        assert fast(*mixed) == [n == place for n in range(3)]
