"""A GPU's fused passes against JAX: on a GPU, or else emulated with every access checked."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax

import jaxpool as jp
from jaxpool._backends.cuda import machine
from jaxpool._fusion import on_gpu
from tests.conftest import DEVICES, SEED
from tests.fusion.programs import BINARY, MAGNITUDES, assert_as_xla_has_it
from tests.scale.collectives import collectives
from tests.scale.meshes import mesh_of, shard_map, split
from tests.support.arrays import assert_close, assert_equal, normal, sprinkled, whole

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("launched")]
F32, BF16, F16 = np.float32, jnp.bfloat16, np.float16
x64 = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64


@pytest.fixture(autouse=True)
def small_scale(monkeypatch):
    """So that threads take several steps. Passes take any number of channels."""
    monkeypatch.setattr(on_gpu, "_LANES", 1)
    monkeypatch.setattr(machine, "multiprocessors", lambda: 2)


def conv(x, kernel, layout="NHWC"):
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, (layout, "HWIO", layout))


def fused(fn, *arrays):
    """A pool makes images of the arrays, and a sum makes the pass worthwhile."""

    def beside_a_pool(image, *arrays):
        return fn(*arrays), arrays[0].sum(), jp.max_pool(image, 2, layout="WC")

    arrays = arrays[0], *arrays
    assert jp.explain(jp.accelerate(beside_a_pool), *arrays).fused
    return jp.accelerate(beside_a_pool)(*arrays)[0]


@pytest.mark.parametrize("number", range(4))
def test_random_programs(number, monkeypatch):
    monkeypatch.setattr(on_gpu, "left_to_xla", lambda *_: set())
    assert_as_xla_has_it(f"{SEED} {number}")


def norm(x, scale, axes, groups):
    """As Flax has it: in float32, between arrays of the network's type."""
    grouped = x.reshape(*x.shape[:-1], groups, -1).astype(F32)
    return (jax.nn.standardize(grouped, axes).reshape(x.shape) * scale).astype(x.dtype)


NORMS = {
    "batch": (BF16, 40, (0, 1, 2), 1, jax.nn.relu6),
    "batch, wide": (F16, 264, (0, 1, 2), 1, jax.nn.hard_swish),
    "batch, odd": (BF16, 7, (0, 1, 2), 1, jax.nn.relu),
    "group": (BF16, 24, (1, 2, 4), 4, jax.nn.silu),
    "layer": (BF16, 96, (4,), 1, jax.nn.gelu),
    "layer, wide": (F32, 164, (4,), 1, jnp.tanh),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_is_as_accurate_as_stock(name):
    dtype, channels, axes, groups, activation = NORMS[name]

    def step(x, kernel, scale, g):
        def block(x, kernel, scale):
            return activation(norm(conv(x, kernel), scale, axes, groups) + x)

        y, pull_back = jax.vjp(block, x, kernel, scale)
        return y, *pull_back(g)

    x, g = (normal((3, 9, 11, channels), seed) for seed in range(2))
    kernel = normal((1, 1, channels, channels), 2) * channels**-0.5
    given = [jnp.asarray(a, dtype) for a in (x, kernel, 1 + normal(channels, 3) / 4, g)]
    assert len(jp.explain(jp.accelerate(step), *given).fused) == 4
    with x64():
        exact = step(*(np.asarray(a, np.float64) for a in given))
    for ours, stock, wanted in zip(jp.accelerate(step)(*given), step(*given), exact, strict=True):
        assert ours.dtype == dtype
        errors = [np.linalg.norm(np.float64(a) - np.asarray(wanted)) for a in (ours, stock)]
        assert errors[0] <= max(1.5 * errors[1], 1e-6 * np.linalg.norm(wanted))


@pytest.mark.parametrize("dtype", [BF16, F16])
def test_halves_are_rounded_where_jax_rounds_them(dtype):
    def fn(a, b, row):
        c = (a * b + row).astype(F32) * 1.0625
        return jnp.maximum(c.astype(dtype) - a, b), c, a > b

    given = [jnp.asarray(normal(s, n), dtype) for n, s in enumerate([(50, 24), (50, 24), (50, 1)])]
    for result, wanted in zip(fused(fn, *given), fn(*given), strict=True):
        assert result.dtype == wanted.dtype
        assert_equal(result, wanted)


NUMBERS = np.float32([MAGNITUDES, -MAGNITUDES] * 4)


def test_functions_are_within_a_few_roundings():
    names = ["exp", "expm1", "log", "log1p", "tanh", "logistic", "erf", "erfc", "sqrt", "abs"]
    for name, result in zip(names, fused(lambda x: [getattr(lax, n)(x) for n in names], NUMBERS)):
        exact = getattr(np, name, None) or getattr(scipy.special, name, scipy.special.expit)
        with np.errstate(all="ignore"):
            wanted = exact(np.float64(NUMBERS)).astype(F32)
        assert np.isclose(result, wanted, 5 * 2.0**-23, 2e-38, equal_nan=True).all(), name


def test_every_pair_of_special_values():
    def fn(a, b):
        return [each(a, b) for each in BINARY], jax.nn.relu6(a) + jnp.minimum(b, 1)

    special = np.float32([0, -0.0, 0.5, -2, np.inf, -np.inf, np.nan, 3e38])
    a, b = (np.tile(each, 40) for each in np.meshgrid(special, special))
    for result, wanted in zip(*map(jax.tree.leaves, (fused(fn, a, b), jax.jit(fn)(a, b)))):
        np.testing.assert_allclose(result, wanted, 1e-6)


@pytest.mark.parametrize("shape", [(1301, 3), (3, 1302), (70, 520), (333, 16)])
@pytest.mark.parametrize("axes", [(0, 1), (None,)])
def test_sums_are_exact_and_keep_nan_to_themselves(shape, axes):
    def fn(x):
        return [(x * x).sum(axis) for axis in axes]

    for x in whole(shape, -3, 3), sprinkled(whole(shape, -3, 3), np.nan, 0):
        for result, wanted in zip(fused(fn, x), fn(x)):
            assert_equal(result, wanted)


@pytest.mark.parametrize("start, stop", [(0, 16), (8, 24), (6, 40)])
def test_some_channels_are_read_where_they_lie(start, stop):
    def fn(x, wide):
        parts = wide[:, start:stop], jnp.split(wide, [start, stop], 1)[1]
        return x * parts[0] - 3 * parts[1]

    given = jnp.asarray(whole((70, stop - start), -3, 3), BF16), whole((70, 40), -3, 3, 1, BF16)
    assert_equal(fused(fn, *given), fn(*given))


def normed(x, kernel, layout="NHWC", axes=(0, 1, 2)):
    return jax.nn.relu(jax.nn.standardize(conv(x, kernel, layout), axes))


X, KERNEL = normal((4, 8, 16, 16)), normal((3, 3, 16, 16), 1) / 12


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, k: jax.nn.relu(conv(x, k) + k[0, 0, 0]),
        lambda x, k: normed(x.transpose(0, 2, 1, 3), k, "NCHW", (0, 2, 3)),
        lambda x, k: jax.nn.standardize(conv(x, k).transpose(0, 3, 1, 2), (0, 2, 3)),
    ],
)
def test_xla_keeps_what_has_no_sum_and_what_it_stores_in_another_order(fn):
    assert jp.explain(normed, X, KERNEL).fused
    assert not jp.explain(fn, X, KERNEL).fused


def test_xla_keeps_odd_channels_and_what_it_would_fuse_with_other_work(monkeypatch):
    def snake(x, k):
        y = jax.nn.standardize(conv(x, k), (0, 1, 2))
        return y + jnp.sin(y) ** 2

    monkeypatch.setattr(on_gpu, "_LANES", 4)
    assert jp.explain(normed, X, KERNEL).fused
    assert not jp.explain(normed, X, KERNEL[..., :7]).fused
    assert not jp.explain(snake, X, KERNEL).fused


def test_xla_keeps_a_random_mask_and_cudnn_a_residual_sum():
    def block(x, k, key):
        y = jax.nn.standardize(conv(x, k) + k[0, 0, 0] + x, (0, 1, 2))
        return jnp.where(jax.random.bernoulli(key, 0.9, y.shape), y, 0)

    step, given = jax.grad(lambda *a: (block(*a) * a[0]).sum()), (X, KERNEL, jax.random.key(0))
    report = jp.explain(step, *given)
    assert report.fused[0].operations == ("sum", "mul", "sum")
    assert not any("lt" in each.operations for each in report.fused)
    assert_close(jp.accelerate(step)(*given), jax.jit(step)(*given), tolerance=1e-4)


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: jp.max_pool(x, 3, 2),
        lambda x: jp.median_pool(x, 2),
        lambda x: jp.adaptive_avg_pool(x, 3),
        lambda x: jp.resize(x, scale=2),
        lambda x: jp.unfold(x, 2),
        lambda x: jp.grid_sample(x, X[..., :2]),
        lambda x: jp.avg_pool(x, 3, 1, 1, padding_mode="reflect"),
    ],
)
def test_passes_beside_other_operations(operation):
    step = jax.grad(lambda x, k: jnp.sin(operation(normed(x, k))).sum())
    assert_close(jp.accelerate(step)(X, KERNEL), jax.jit(step)(X, KERNEL), tolerance=1e-4)


def test_before_hopper_only_halves_are_stored_channels_last(monkeypatch):
    monkeypatch.setattr(machine, "capability", lambda: 86)
    assert not jp.explain(normed, X, KERNEL).fused
    assert jp.explain(normed, X.astype(BF16), KERNEL.astype(BF16)).fused


def in_shards(fn):
    mesh = mesh_of(N=min(2, jax.device_count()))
    specs = split(mesh, "N").spec, split(mesh).spec
    return shard_map(fn, mesh=mesh, in_specs=specs, out_specs=specs[0])


@pytest.mark.parametrize(
    "transform",
    [
        jax.checkpoint,
        lambda fn: lambda x, k: jax.vmap(fn, (0, None))(jnp.stack([x, -x]), k),
        lambda fn: lambda x, k: lax.scan(lambda x, _: (fn(x, k), None), x, length=2)[0],
        in_shards,
    ],
)
def test_transformations(transform, launched):
    step = jax.grad(lambda x, k: (transform(normed)(x, k) * x).sum())
    assert_close(jp.accelerate(step)(X, KERNEL), jax.jit(step)(X, KERNEL), tolerance=1e-4)
    assert "pass" in launched


@pytest.mark.skipif(jax.__version_info__ < (0, 8), reason="it keeps XLA's forms")
@pytest.mark.skipif(jax.device_count() < DEVICES, reason="there are too few devices")
@pytest.mark.parametrize("axes, explicit", [((0, 1, 2), False), ((1, 2), True), ((3,), False)])
def test_a_split_batch(axes, explicit, launched):
    def loss(x, k):
        return (normed(x, k, axes=axes) * jnp.concatenate([x, -x], -1)[..., 4:20]).sum()

    mesh, step = mesh_of(explicit, N=2), jax.value_and_grad(loss, (0, 1))
    given = jax.device_put((X, KERNEL), (split(mesh, "N"), split(mesh)))
    with jax.set_mesh(mesh):
        compiled = jp.accelerate(step).lower(*given).compile()
    assert "pass" in launched
    for result, wanted in zip(*map(jax.tree.leaves, (compiled(*given), step(X, KERNEL)))):
        assert_close(result, wanted, tolerance=1e-4)
    assert {each.kind for each in collectives(compiled)} == {"all-reduce"}
