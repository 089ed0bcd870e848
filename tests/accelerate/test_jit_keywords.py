"""`accelerate` takes `jax.jit`'s keywords, compiles ahead of time, and obeys `disable_jit`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax.ad_checkpoint import Offloadable, Recompute

import jaxpool as jp
from tests.accelerate.support import assert_all_replaced, assert_same, counted, integers
from tests.scale.meshes import mesh_of, split

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = np.array([1, 5, 2, 4], np.float32)


def pool(x, width=2):
    return lax.reduce_window(x, -np.inf, lax.max, (width,), (width,), "VALID")


def by_keyword(fn, state, x):
    return fn(x=x, state=state)


def update(state, x):
    return {name: value + x for name, value in state.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        functools.partial(jp.accelerate, donate_argnums=0),
        functools.partial(jp.accelerate, donate_argnums=[np.int64(-2)]),
        functools.partial(jp.accelerate, donate_argnames="state"),
        lambda fn: functools.partial(by_keyword, jp.accelerate(fn, donate_argnums=0)),
        lambda fn: jp.accelerate(jax.jit(fn, donate_argnums=0)),
        lambda fn: jax.jit(jp.accelerate(fn), donate_argnums=0),
    ],
    ids=["integer", "list", "name", "keyword", "jit_inside", "jit_outside"],
)
def test_donation(wrap):
    fast, x = wrap(step := counted(update)), jnp.ones(4)
    state = {"a": jnp.zeros(4), "b": jnp.ones(4)}
    for _ in range(2):
        old, state = state, fast(state, x)
        assert [array.is_deleted() for array in (*old.values(), x)] == [True, True, False]
    assert (state["b"].tolist(), step.traces) == ([3] * 4, 1)


def test_nothing_is_donated_unasked():
    state = {"a": jnp.zeros(4)}
    jp.accelerate(lambda *args: jax.jit(update, donate_argnums=0)(*args))(state, X)
    assert not state["a"].is_deleted()


@pytest.mark.parametrize(
    "wrap",
    [
        functools.partial(jp.accelerate, static_argnums=1),
        functools.partial(jp.accelerate, static_argnames="width"),
        lambda fn: jp.accelerate(jax.jit(fn, static_argnames=["width"])),
    ],
)
def test_static_arguments_may_be_numpy_numbers_and_change_without_a_warning(wrap):
    fast = wrap(pool)
    for width in (1, 2, 3, 4, np.int64(2)):
        assert_same([fast(X, width), fast(X, width=width)], [pool(X, width)] * 2)


def test_a_jitted_method():
    class Model:
        @functools.partial(jax.jit, static_argnums=(0, 2), donate_argnums=1)
        def apply(self, x, width, scale):
            return scale * x + pool(x, width).sum()

    fast = jp.accelerate(Model().apply)
    for scale in range(4):
        assert fast(x := jnp.array(X), 4, scale).tolist() == (scale * X + 5).tolist()
        assert x.is_deleted()


def test_a_static_argument_is_read_as_it_is_now():
    fast, widths = jp.accelerate(lambda x, widths: pool(x, *widths), static_argnums=1), [2]
    fast(X, widths)
    widths[0] = 1
    assert fast(X, widths).tolist() == X.tolist()
    assert fast(X[:2], [2]).tolist() == [5]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (dict(donate_argnums=5), ValueError, "donate_argnums"),
        (dict(static_argnames="height"), ValueError, "height"),
        (dict(static_argnums=1, donate_argnums=1), ValueError, "cannot intersect"),
        (dict(donate=0), TypeError, "donate"),
    ],
)
def test_bad_keywords_are_refused_at_once(options, error, message):
    with pytest.raises(error, match=message):
        jp.accelerate(pool, **options)


def test_shardings_lie_over_constants_too():
    mesh = mesh_of(N=2)
    halves, whole = split(mesh, "N"), split(mesh)
    fast = jp.accelerate(
        lambda batch, width, y: {"x": pool(batch["x"], width), "y": y, "name": batch["name"]},
        static_argnums=1,
        in_shardings=(halves, whole),
        out_shardings={"x": whole, "y": halves, "name": None},
        compiler_options={"xla_embed_ir_in_executable": True},
    )
    result = fast({"x": X, "name": "a"}, 2, X)
    assert (result["x"].tolist(), result["name"]) == ([5, 4], "a")
    assert (result["x"].sharding, result["y"].sharding) == (whole, halves)


def test_ahead_of_time_on_arrays_is_jaxs_own():
    fast = jp.accelerate(pool, static_argnames="width")
    spec = jax.ShapeDtypeStruct(X.shape, X.dtype)
    assert "jaxpool_" in str(fast.trace(spec, width=4).jaxpr)
    assert isinstance(compiled := fast.lower(spec, width=4).compile(), jax.stages.Compiled)
    assert compiled(X).tolist() == export.export(fast)(spec, width=4).call(X).tolist() == [5]


def test_ahead_of_time_with_constants():
    fast = jp.accelerate(lambda n, x, how: (how, pool(x, n)), static_argnums=0)
    lowered = fast.lower(2, X, "max")
    assert "stablehlo" in lowered.as_text()
    name, y = lowered.compile()(2 * X, "max")
    assert (name, y.tolist()) == ("max", [10, 8])
    with pytest.raises(TypeError, match="from those that this was compiled for"):
        lowered.compile()(X, "min")


def test_a_jit_around_it_keeps_its_own_stages():
    outer = jax.jit(jp.accelerate(lambda x, n: x * n))
    assert outer.lower(X, 2).compile()(X, 3).tolist() == (3 * X).tolist()


def test_disable_jit_shows_values():
    fast = jp.accelerate(lambda x: pool(x) if x[0] > 0 else x)
    with jax.disable_jit():
        assert (fast(X).tolist(), fast(-X).tolist()) == ([5, 4], (-X).tolist())


def test_a_checkpoint_policy_may_offload_convolutions():
    def policy(primitive, *_, **__):
        offloads = primitive is lax.conv_general_dilated_p
        return Offloadable("device", "pinned_host") if offloads else Recompute

    @functools.partial(jax.checkpoint, policy=policy)
    def loss(x, kernel):
        return (lax.conv_general_dilated(x, kernel, (1,), "SAME") ** 2).sum()

    arguments = integers(1, 2, 8), integers(2, 2, 3)
    stock, fast = jax.grad(loss), jax.grad(jp.accelerate(loss))
    assert_all_replaced(fast, *arguments)
    for gradient in (stock, fast):
        program = str(jax.make_jaxpr(gradient)(*arguments))
        assert program.count("device_put") == 2
    assert program.count("= jaxpool_conv[") == 1
    if jax.__version_info__ >= (0, 7):  # older CPU back ends have no host memory
        assert_same(jax.jit(fast)(*arguments), jax.grad(loss.__wrapped__)(*arguments))
