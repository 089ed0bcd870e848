"""Arrays that are kept in an arena: the same results, whatever runs around them."""

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxpool as jp
from tests.fusion.test_networks import KERNEL, X, assert_all_close, block, conv, training
from tests.support.arrays import assert_equal, normal, sprinkled

pytestmark = pytest.mark.usefixtures("always_an_arena")


def u_net(x, kernel, layout="NHWC"):
    channel, window = layout.index("C"), [1 + (letter in "HW") for letter in layout]
    skip = jax.nn.relu(conv(x, kernel, layout))
    low = jnp.tanh(
        conv(lax.reduce_window(skip, -np.inf, lax.max, window, window, "VALID"), kernel, layout)
    )
    joined = jnp.concatenate([skip, jax.image.resize(low, x.shape, "linear")], channel)
    y = conv(joined, jnp.concatenate([kernel, -kernel.mT], 2), layout)
    return jnp.tanh(conv(y + lax.slice_in_dim(joined, 8, 24, axis=channel), kernel, layout))


def compiled(fn, *arrays):
    program = jp.accelerate(fn).lower(*arrays).compile()
    assert "kept_results" in program.as_text()
    return program


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_network_with_pools_joins_and_slices(layout):
    x, step = (
        X.transpose(["NHWC".index(letter) for letter in layout]),
        training(partial(u_net, layout=layout)),
    )
    program = compiled(step, x, KERNEL)
    assert "jaxpool_join" in program.as_text()
    for given in x, 3 * x[::-1], x:
        assert_all_close(program(given, KERNEL), jax.jit(step)(given, KERNEL))


def test_xla_is_left_no_image_and_no_second_search_of_the_windows():
    def deep(x, kernel):
        for _ in range(3):
            x = jax.nn.silu(jax.nn.standardize(conv(x, kernel), (0, 1, 2)))
            x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 1, 1, 1), "SAME")
        return x

    step = jax.grad(lambda x, kernel: jnp.tanh(deep(x, kernel)).sum(), (0, 1))
    program = compiled(step, X, KERNEL)
    assert program.memory_analysis().temp_size_in_bytes < X.nbytes
    assert "window_extreme" not in program.as_text()
    assert_all_close(program(X, KERNEL), jax.jit(step)(X, KERNEL))


@pytest.mark.parametrize(
    "transform",
    [
        lambda fn: training(lambda x, k: jax.checkpoint(fn)(fn(x, k), k)),
        lambda fn: lambda x, k: jax.vmap(fn, (0, None))(jnp.stack([x, -x]), k),
        lambda fn: lambda x, k: jax.jvp(fn, (x, k), (x, k)),
        lambda fn: training(lambda x, k: lax.scan(lambda x, _: (fn(x, k), 0), x, length=3)[0]),
        lambda fn: lambda x, k: lax.cond(k[0, 0, 0, 0] < 9, fn, lambda *a: -fn(*a), x, k),
        lambda fn: lambda x, k: (fn(x, k), fn(x, k), fn(x, -k)),
    ],
)
def test_transformations(transform):
    assert_all_close(
        compiled(transform(u_net), X, KERNEL)(X, KERNEL), jax.jit(transform(u_net))(X, KERNEL)
    )


def test_two_programs_that_start_alike_share_nothing():
    first, second = (
        jp.accelerate(training(partial(lambda s, x, k: s * block(x, k), s))) for s in (1, 2)
    )

    def both(x, kernel):
        return first(x, kernel), second(x, kernel), first(x, kernel)

    assert_all_close(jax.jit(both)(X, KERNEL), both(X, KERNEL))


def test_results_that_a_caller_drops_are_not_computed():
    step = jp.accelerate(training(block))
    loss = jax.jit(lambda x, kernel: step(x, kernel)[0]).lower(X, KERNEL).compile()
    assert "conv_kernel_gradient" not in loss.as_text()
    assert_all_close(loss(X, KERNEL), step(X, KERNEL)[0])


def test_threads_and_programs_of_other_sizes_do_not_disturb_each_other():
    step = jp.accelerate(training(block))
    images = [normal((1 + n % 3, 18, 20, 16), n) for n in range(6)]
    images.append(sprinkled(images[2], np.nan, 0.5))
    expected = [jax.tree.leaves(step(x, KERNEL)) for x in images]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: jax.tree.leaves(step(x, KERNEL)), images * 10))
    for results, wanted in zip(found, expected * 10):
        for pair in zip(results, wanted, strict=True):
            assert_equal(*pair)


def test_a_run_that_fails_halfway_spoils_no_later_one():
    def refuse(total):
        if np.isnan(total):
            raise ValueError("no NaN")
        return total

    def fn(x, kernel):
        y = block(x, kernel)
        return block(y * jax.pure_callback(refuse, jnp.float32(0), y.mean()), kernel)

    program = compiled(fn, X, KERNEL)
    for _ in range(3):
        with pytest.raises(Exception, match="no NaN"):
            program(X * np.nan, KERNEL).block_until_ready()
        assert_all_close(program(X, KERNEL), jax.jit(fn)(X, KERNEL))


def test_a_training_loop_with_donated_weights():
    def step(kernel):
        return kernel - 1e-5 * training(u_net)(X, kernel)[1][1]

    ours, stock = jp.accelerate(step, donate_argnums=0), jax.jit(step)
    kernel, expected = jnp.array(KERNEL), KERNEL
    for _ in range(4):
        kernel, expected = ours(kernel), stock(expected)
    assert_all_close(kernel, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_an_idle_arena_is_offered_to_the_system_and_still_works():
    def offered():
        figures = Path("/proc/self/smaps_rollup").read_text()
        return 1024 * int(re.search(r"LazyFree:\s+(\d+)", figures)[1])

    x = normal((8, 128, 128, 16))
    program = compiled(training(block), x, KERNEL)
    first = jax.block_until_ready(program(x, KERNEL))
    for _ in range(600):
        if offered() >= x.nbytes:
            break
        time.sleep(0.1)
    assert offered() >= x.nbytes
    for pair in zip(*map(jax.tree.leaves, (program(x, KERNEL), first)), strict=True):
        assert_equal(*pair)
