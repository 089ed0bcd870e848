"""Objects that are not pytrees: never stale, never harmed, and no cause for needless traces."""

import enum
import functools
import gc
import logging
import threading
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp

X = np.array([1, 5], np.float32)
Mode = enum.Enum("Mode", "TRAIN TEST")


class Unreadable(list):
    def __iter__(self):
        raise AssertionError("a call looked at data that the step does not use")


class Trainer:
    def __init__(self):
        self.log, self.lock = logging.getLogger("trainer"), threading.Lock()
        self.history, self.files, self.weights = [], ["a.png"], X
        self.scales, self.traces = {Mode.TRAIN: 2.0, Mode.TEST: 1.0}, 0
        self.step = jp.accelerate(self._step)

    @functools.cached_property
    def offset(self):
        return jnp.ones(2)

    def _scale(self):
        return self.scales[Mode.TRAIN]

    def _step(self, x):
        self.traces += 1
        self.log.debug("tracing")
        return x * self._scale() + self.offset


def test_a_method_is_traced_once_whatever_else_its_object_holds():
    trainer = Trainer()
    for _ in range(3):
        trainer.weights = trainer.step(trainer.weights)
        trainer.history.append(trainer.weights)
        trainer.files = Unreadable()
    assert (trainer.weights.tolist(), trainer.traces) == ([15, 47], 1)
    assert trainer.offset.tolist() == [1, 1]


def test_what_a_method_reads_from_its_object_is_never_stale():
    trainer = Trainer()
    assert trainer.step(X).tolist() == [3, 11]
    trainer.scales[Mode.TRAIN] = 3.0
    assert trainer.step(X).tolist() == [4, 16]


def test_an_object_that_holds_its_own_step_is_freed():
    trainer = Trainer()
    trainer.step(X)
    reference = weakref.ref(trainer)
    del trainer
    gc.collect()
    assert reference() is None


@dataclass(slots=True)
class Slotted:
    scale: float


class Options(dict):
    pass


@dataclass(frozen=True)
class Frozen:
    inner: object


class Plain:
    def __init__(self, scale):
        self.scale = scale


@pytest.mark.parametrize(
    ("options", "read", "change"),
    [
        (Slotted(2), lambda o: o.scale, lambda o: setattr(o, "scale", 3)),
        (Options(scale=2), lambda o: o["scale"], lambda o: o.update(scale=3)),
        (Plain(np.array([2.0])), lambda o: o.scale, lambda o: o.scale.fill(3)),
        (
            Plain({Mode.TEST: [2]}),
            lambda o: o.scale[Mode.TEST][-1],
            lambda o: o.scale[Mode.TEST].append(3),
        ),
        (Frozen(Plain(2)), lambda o: o.inner.scale, lambda o: setattr(o.inner, "scale", 3)),
    ],
    ids=["slots", "dict_subclass", "numpy", "nested", "frozen"],
)
def test_an_argument_that_changed_gives_the_new_value(options, read, change):
    fast = jp.accelerate(lambda x, options: x * read(options))
    assert fast(X, options).tolist() == [2, 10]
    change(options)
    assert fast(X, options).tolist() == [3, 15]


def test_equal_arguments_share_a_trace_and_come_back_as_themselves():
    traces = []
    fast = jp.accelerate(lambda x, o: traces.append(0) or (x * o.scale, o))
    first, second = Slotted(2), Slotted(2)
    assert fast(X, first)[1] is first
    first.scale = 9
    assert fast(X, second)[1] is second
    assert len(traces) == 1
    assert fast(X[:1], second)[0].tolist() == [2]


def test_an_argument_may_refer_to_itself():
    options = Plain(2)
    options.parent = options
    assert jp.accelerate(lambda x, o: x * o.parent.scale)(X, options).tolist() == [2, 10]


@pytest.mark.parametrize("box", [Slotted, Plain, lambda x: Options(x=[x])])
def test_arrays_cannot_be_returned_in_an_object(box):
    with pytest.raises(TypeError, match=r"result\[1\] is a \w+ that holds arrays.*register"):
        jp.accelerate(lambda x: (x, box(x + 1)))(X)


@pytest.mark.parametrize(
    "store",
    [
        lambda self, x: setattr(self, "last", x),
        lambda self, x: setattr(self.norm, "mean", x),
        lambda self, x: self.outputs.append(x),
    ],
    ids=["attribute", "nested", "list"],
)
def test_a_model_that_assigns_to_itself_is_refused_and_unharmed(store):
    class Model(SimpleNamespace):
        def __call__(self, x):
            self.calls += 1
            store(self, x)

    model = Model(calls=0, norm=SimpleNamespace(mean=0), outputs=[])
    with pytest.raises(ValueError, match="stores a traced array in its own object"):
        jp.accelerate(model)(X)
    assert model == Model(calls=0, norm=SimpleNamespace(mean=0), outputs=[])


def test_any_change_is_fine_in_an_argument_that_is_returned():
    def fn(state):
        state["count"] += 1
        state["history"].append(jnp.ones(1))
        return state

    state = jp.accelerate(fn)({"count": 0, "history": []})
    assert (state["count"], len(state["history"])) == (1, 1)


@pytest.mark.skipif(not hasattr(jax, "new_ref"), reason="needs mutable arrays")
def test_a_mutable_array_is_updated():
    def add(total, x):
        total[...] += x

    fast, total = jp.accelerate(add), jax.new_ref(jnp.zeros(2))
    fast(total, X), fast(total, X)
    assert total[...].tolist() == [2, 10]
