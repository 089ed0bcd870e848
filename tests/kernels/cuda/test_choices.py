"""Which programs get the CUDA kernels, and that `explain` says why the others do not."""

from functools import partial
from types import SimpleNamespace

import jax
import pytest
from jax import export

import jaxpool as jp
from jaxpool._backends.cuda import launcher as cuda
from jaxpool._backends.cuda import machine, nvrtc
from tests.scale.meshes import mesh_of, split
from tests.support.variants import allow_cuda_kernels

IMAGES, PLANES = (32, 28, 30, 64), (64, 64, 28, 30)
X, KERNEL = (jax.ShapeDtypeStruct(shape, "float32") for shape in (IMAGES, (3, 3, 1, 64)))
LAUNCH = "@jaxpool_launch"


def gpus(*capabilities):
    return lambda: [SimpleNamespace(compute_capability=c, core_count=100) for c in capabilities]


def compilers(*version):
    return lambda _: SimpleNamespace(version=version, capabilities=[75, 80, 86, 89, 90])


def failing(error):
    def fail():
        raise error

    return fail


@pytest.fixture
def h100(monkeypatch):
    """A machine that has all that the kernels need, with a compiler that does no work."""
    monkeypatch.delenv("JAXPOOL_KERNELS", raising=False)
    monkeypatch.setattr(machine, "gpus", gpus("9.0"))
    monkeypatch.setattr(machine, "_driver_version", lambda: (13, 0))
    monkeypatch.setattr(machine, "_toolchain", machine._toolchain.__wrapped__)
    monkeypatch.setattr(machine, "register", str)
    monkeypatch.setattr(nvrtc, "newest", compilers(13, 0))
    monkeypatch.setattr(cuda, "_failed_step", cuda._failed_step.__wrapped__)
    monkeypatch.setattr(cuda, "_trial", str)
    monkeypatch.setattr(cuda, "compiled", lambda kernel, _: (kernel.name, ""))
    return monkeypatch


def network(x, kernel, lowering="auto"):
    def loss(x, kernel):
        y = jp.conv(x, kernel, padding=1, groups=64, lowering=lowering)
        return jp.max_pool(y, 3, 1, lowering=lowering).sum()

    return jax.grad(loss, (0, 1))(x, kernel)


def assert_declined(report, objection):
    assert LAUNCH not in report.stablehlo()
    assert all(objection in operation.declined[0][1] for operation in report)


def test_a_training_step_is_five_calls(h100):
    report = jp.explain(network, X, KERNEL, platform="cuda")
    assert all(operation.lowering.startswith("CUDA") for operation in report)
    assert report.stablehlo().count(LAUNCH) == 5


@pytest.mark.parametrize(
    ("owner", "name", "value", "objection"),
    [
        (machine, "gpus", list, "compute capability 8.0"),
        (machine, "gpus", gpus("9.0", "7.5"), "compute capability 8.0"),
        (machine, "gpus", gpus("gfx90a"), "NVIDIA GPUs"),
        (machine, "_driver_version", failing(OSError("libcuda.so.1: none")), "libcuda.so.1"),
        (machine, "register", lambda: "the launcher did not load", "the launcher"),
        (nvrtc, "newest", lambda _: None, "no NVRTC for the driver's CUDA 13"),
        (cuda, "_trial", failing(RuntimeError("loading gave an error")), "loading gave"),
    ],
)
def test_a_machine_that_lacks_something(h100, owner, name, value, objection):
    h100.setattr(owner, name, value)
    assert_declined(jp.explain(network, X, KERNEL, platform="cuda"), objection)


@pytest.mark.parametrize(
    ("capabilities", "setting", "architecture"),
    [
        (["8.6"], "", "sm_86"),
        (["9.0", "9.0"], "", "sm_90"),
        (["8.0", "9.0"], "", "compute_80"),
        (["12.0"], "", "compute_90"),
        (["9.0"], "compute_80", "compute_80"),
    ],
)
def test_machine_code_where_it_suits_every_gpu(h100, capabilities, setting, architecture):
    h100.setattr(machine, "gpus", gpus(*capabilities))
    h100.setenv("JAXPOOL_KERNELS", setting)
    assert machine.toolchain().architecture == architecture


def test_an_older_driver_takes_machine_code_and_no_ptx(h100):
    h100.setattr(nvrtc, "newest", compilers(13, 1))
    assert not cuda.absence()
    h100.setattr(machine, "gpus", gpus("12.0"))
    assert cuda.absence() == "NVRTC 13.1 is newer than the driver's CUDA 13.0"


def test_explain_on_the_default_gpu(h100):
    h100.setattr(jax, "default_backend", lambda: "gpu")
    assert all(row.lowering.startswith("CUDA") for row in jp.explain(network, X, KERNEL))


def test_turning_them_off(h100):
    assert_declined(jp.explain(network, X, KERNEL, "xla", platform="cuda"), 'lowering="xla"')
    h100.setenv("JAXPOOL_KERNELS", "0")
    assert_declined(jp.explain(network, X, KERNEL, platform="cuda"), "JAXPOOL_KERNELS")


def test_rocm(h100):
    assert_declined(jp.explain(network, X, KERNEL, platform="rocm"), "NVIDIA")


def test_an_export(h100):
    exported = export.export(jax.jit(network), platforms=["cuda"])(X, KERNEL)
    assert "custom_call" not in exported.mlir_module()


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it needs four devices")
def test_a_partitioned_program(h100):
    mesh = mesh_of(N=4)
    sharded = jax.jit(network, in_shardings=(split(mesh, "N"), split(mesh)))
    assert_declined(jp.explain(sharded, X, KERNEL, platform="cuda"), "partitions")


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "objection"),
    [
        (IMAGES, "float32", dict(window=3, strides=1), None),
        (IMAGES, "bfloat16", dict(window=3, strides=2), None),
        (IMAGES, "float32", dict(window=3, strides=2), "overlap so little"),
        (IMAGES, "bfloat16", dict(window=2), "overlap so little"),
        (PLANES, "bfloat16", dict(window=3, strides=1, layout="NCHW"), None),
        (PLANES, "bfloat16", dict(window=3, strides=2, layout="NCHW"), "overlap so little"),
        ((64, 256, 13, 13), "float32", dict(window=9, strides=1, layout="NCHW"), "very short"),
        (PLANES, "float32", dict(window=13, strides=1, layout="NCHW"), None),
        ((1, 28, 30, 64), "float32", dict(window=3, strides=1), "small arrays"),
        ((2**15, 28, 30, 128), "float16", dict(window=3, strides=1), "too large"),
        (IMAGES, "float32", dict(window=3, strides=1, dilation=2), "dilated"),
    ],
)
def test_classes_of_max_pooling_in_training(monkeypatch, shape, dtype, options, objection):
    allow_cuda_kernels(monkeypatch)
    monkeypatch.setattr(cuda, "compiled", lambda kernel, _: (kernel.name, ""))
    step = jax.grad(lambda x: jp.max_pool(x, **options).sum())
    report = jp.explain(step, jax.ShapeDtypeStruct(shape, dtype), platform="cuda")
    if objection:
        assert_declined(report, objection)
    else:
        assert {row.lowering for row in report} == {"CUDA pooling kernel"}


PLANAR_LAYERS = {
    "max": partial(jp.max_pool, window=5, strides=1, padding=2),
    "avg": partial(jp.avg_pool, window=3, strides=1, padding=1),
    "depthwise": lambda x, layout: jp.conv(
        x, x[:, :1, :3, :3], padding=1, groups=64, layout=layout, kernel_layout="OIHW"
    ),
}
needs_lowering_cache = pytest.mark.skipif(
    jax.__version_info__ < (0, 10, 0), reason="this JAX does not say what it has lowered"
)


def convolved(x):
    return jp.conv(x, x[..., :1, :2], padding="SAME", layout="NCHW", kernel_layout="OIHW")


@needs_lowering_cache
@pytest.mark.parametrize("name", PLANAR_LAYERS)
@pytest.mark.parametrize(("before", "channels"), [(jax.nn.relu, 1), (convolved, 64)])
def test_channels_first_images_are_read_as_xla_stores_them(h100, name, before, channels):
    kernels = []
    h100.setattr(cuda, "compiled", lambda kernel, _: kernels.append(kernel) or (kernel.name, ""))
    step = jax.grad(lambda x: (PLANAR_LAYERS[name](before(x), layout="NCHW") ** 2).sum())
    jp.explain(step, jax.ShapeDtypeStruct(PLANES, "float32"), platform="cuda")
    assert len(kernels) == 2 + (name == "depthwise")
    assert all(f"constexpr auto kChannels = {channels};" in k.declarations for k in kernels)


@needs_lowering_cache
@pytest.mark.parametrize(("before", "calls"), [(jax.nn.relu, 0), (convolved, 2)])
@pytest.mark.parametrize("pool", [jp.max_pool, jp.avg_pool])
def test_explain_knows_what_came_before(h100, pool, before, calls):
    step = jax.grad(lambda x: (pool(before(x), 3, 2, layout="NCHW") ** 2).sum())
    report = jp.explain(step, jax.ShapeDtypeStruct(PLANES, "bfloat16"), platform="cuda")
    assert sum(row.lowering.startswith("CUDA") for row in report) == calls
    assert report.stablehlo().count(LAUNCH) == calls


@pytest.mark.parametrize(("window", "rolls"), [(17, True), (6000, True), (7000, False)])
def test_rolling_windows_that_fit_shared_memory(h100, window, rolls):
    pool = partial(jp.avg_pool, window=window, strides=1, layout="NL")
    (row,) = jp.explain(pool, jax.ShapeDtypeStruct((64, 2**15), "float32"), platform="cuda")
    assert (row.lowering == "CUDA rolling kernel") == rolls
