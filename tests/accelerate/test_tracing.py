"""When a call is traced again, and which lowering it gets."""

import warnings
from collections import namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxpool as jp
from tests.accelerate.support import counted

X = np.array([1, 5, 2, 4], np.float32)


def pool(x, width=2):
    return lax.reduce_window(x, -np.inf, lax.max, (width,), (width,), "VALID")


def test_the_third_value_of_a_number_warns():
    fast = jp.accelerate(step := counted(lambda x, rate: x * rate))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for rate in (0.1, 0.2, 0.1, 0.2):
            fast(X, rate)
    with pytest.warns(UserWarning, match="value of rate keeps changing: pass an array") as caught:
        for rate in (0.3, 0.4):
            fast(X, rate)
    assert (len(caught), step.traces) == (1, 4)


@pytest.mark.parametrize(
    "wrap", [lambda f: jp.accelerate(jax.jit(f)), lambda f: jax.jit(jp.accelerate(f))]
)
def test_a_jit_inside_or_outside_traces_numbers(wrap):
    fast = wrap(step := counted(lambda x, n, on: jnp.where(on, x * n, 0)))
    assert [fast(X, n, n < 3)[0] for n in range(5)] == [0, 1, 2, 0, 0]
    assert step.traces == 1


def test_only_the_step_of_a_train_state_is_traced():
    state, other = (namedtuple(name, "step size") for name in ("TrainState", "Slice"))
    fast = jp.accelerate(lambda *trees: [type(leaf) is int for leaf in jax.tree.leaves(trees)])
    assert fast(other(1, 2), {"step": 1}, [state(1, 2)]) == [True, True, True, False, True]


@pytest.mark.parametrize(
    ("first", "second"),
    [(None, X), (X, None), (X, [X]), ((X,), [X]), ({"a": X}, {"b": X}), ("a", ("a",))],
    ids=["none", "to_none", "nested", "list", "key", "constant"],
)
def test_a_new_structure_is_noticed(first, second):
    fast = jp.accelerate(lambda tree: str(jax.tree.structure(tree)))
    for tree in (first, first, second, first):
        assert fast(tree) == str(jax.tree.structure(tree))


def test_a_call_that_fails_gives_its_own_error_and_has_no_consequences():
    fast = jp.accelerate(step := counted(lambda x, n: x.reshape(2, 2) * n))
    fast(X, 4)
    with pytest.raises(TypeError, match="cannot reshape"):
        fast(X[:3], 3)
    assert (fast(X, 4)[0, 0], step.traces) == (4, 2)


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        (lambda n: {"name": str(n)}, r"the value of options\['name'\]"),
        (lambda n: lambda: n, "the value of options"),
        (lambda n: np.ones(n), "the shape or type of options"),
        (lambda n: [X] * n, "the structure of options"),
    ],
)
def test_one_warning_names_the_argument_that_keeps_causing_traces(argument, cause):
    fast = jp.accelerate(lambda x, options: x)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for n in range(4):
            fast(X, argument(n))
    with pytest.warns(UserWarning, match=f"because {cause} keeps changing") as caught:
        for n in range(4, 14):
            fast(X, argument(n))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("lowering", ["lax", "APPLE", "xla"])
def test_the_lowering_reaches_every_operation(lowering):
    def loss(x):
        return jnp.convolve(pool(x, 2), x[:2]).sum()

    fast = jp.accelerate(jax.grad(loss), lowering=lowering)
    printed = str(jax.make_jaxpr(fast)(X))
    assert printed.count("lowering=") == printed.count(f"lowering={lowering.lower()}") > 3
    assert fast(X).tolist() == jax.grad(loss)(X).tolist()


def test_bad_options():
    with pytest.raises(ValueError, match=r"lowering must be .*, got 'fast'"):
        jp.accelerate(pool, lowering="fast")
    with pytest.raises(TypeError, match="donate_argnums must be an integer, got 'x'"):
        jp.accelerate(pool, donate_argnums="x")
