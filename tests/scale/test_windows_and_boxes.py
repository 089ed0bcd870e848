"""Patches, filters, resizing and sampling on meshes and in exports."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

import jaxpool as jp
from tests.scale.cases import Case, assert_same, pool
from tests.scale.collectives import collectives
from tests.scale.meshes import (
    compile_training,
    mesh_of,
    needs_explicit_meshes,
    shard_map,
    spec,
    split,
)
from tests.scale.test_export import round_trip


def refolded(window, strides, padding="SAME"):
    def fn(x):
        patches = jp.unfold(x, window, strides, padding)
        return jp.fold(patches * patches, x.shape[1:3], strides, padding)

    return Case(fn, halo=window[0])


def boxes_on(x):
    """The boxes come from the image, so they are sharded with it and have a gradient."""
    boxes = jp.sum_pool(x, 1)[:, :3, 0, :1] * 0.37 + jnp.array([[[1.1, 2.2, 6.3, 13.4]]])
    bins = jp.roi_align(x, boxes, (2, 1), sampling_ratio=0)
    return bins.reshape(*bins.shape[:3], x.shape[-1])


def in_segments(x):
    ids = jnp.broadcast_to(jnp.arange(x.shape[1]) // 7, x.shape[:2])
    return jp.conv(x.sum(2), np.float32([1, 2, 3]), padding="SAME", segment_ids=ids, layout="NWC")[
        :, :, None
    ]


WINDOWS = {
    "patches": refolded((3, 2), (2, 1)),
    "tiles": refolded((4, 5), (4, 5)),
    "long patches": refolded((19, 2), (1, 2)),
    "median": pool(jp.median_pool, (3, 1), 1, "SAME"),
    "blur": pool(jp.blur_pool),
    "footprint": pool(
        functools.partial(jp.max_pool, footprint=[[1, 0], [1, 1], [0, 1]]), (3, 2), 1, "SAME"
    ),
    "variance": pool(jp.var_pool, (3, 2), 1, "SAME"),
    "resized": Case(functools.partial(jp.resize, scale=(2, 1.5), method="cubic"), halo=4),
}
CASES = WINDOWS | {
    "large median": pool(jp.median_pool, (51, 1), (2, 1)),
    "boxes": Case(boxes_on),
    "thumbnail": Case(functools.partial(jp.resize, size=(7, 3))),
    "nearest": Case(functools.partial(jp.resize, size=(31, 7), method="nearest")),
    "warped": Case(
        lambda x: jp.grid_sample(x, x[:, :3, :1, :1] * 0.5 + jnp.array([[[[0.1, -0.2]]]]))
    ),
    "segments": Case(in_segments),
}


@functools.cache
def on_one_device(name):
    case = CASES[name]
    arguments = case.arguments(height=96)
    return case, arguments, jax.jit(case.train)(*arguments)


@pytest.mark.parametrize("name", CASES)
def test_sharded_batch_and_channels(name):
    case, arguments, expected = on_one_device(name)
    compiled = compile_training(case, mesh_of(N=2, C=2), arguments)
    assert_same(compiled(*arguments), expected)
    # Boxes come from one channel, and their gradient sums over all.
    most = 4 * 3 * 2 * 96 if name in ("boxes", "warped") else 0
    assert all(found.size <= most for found in collectives(compiled)), collectives(compiled)


@pytest.mark.parametrize("name", WINDOWS)
def test_a_sharded_image_exchanges_halos(name):
    case, arguments, expected = on_one_device(name)
    compiled = compile_training(case, mesh_of(H=4), arguments)
    assert_same(compiled(*arguments), expected)
    found, row = collectives(compiled), arguments[0][:, 0].size
    # A reflected row travels as a sum, and a row of patches has several taps.
    assert {c.kind for c in found} <= {"collective-permute", "all-reduce"}, found
    assert all(c.size <= 4 * row * case.halo for c in found), found


@needs_explicit_meshes
@pytest.mark.parametrize(
    "name",
    [
        "patches",
        "large median",
        "blur",
        "boxes",
        "resized",
        "warped",
        "variance",
        "footprint",
        "segments",
    ],
)
def test_explicit_meshes(name):
    case, (x, _, cotangent), expected = on_one_device(name)
    mesh = mesh_of(explicit=True, **({"N": 4} if name in ("boxes", "warped") else {"N": 2, "C": 2}))
    with jax.set_mesh(mesh):
        data = split(mesh, "NHWC")
        results = jax.jit(case.train)(jax.device_put(x, data), (), jax.device_put(cotangent, data))
    assert_same(results, expected)
    assert all(result.sharding.is_equivalent_to(data, 4) for result in results[:2])


@needs_explicit_meshes
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: jp.unfold(x, 2),
        lambda x: jp.fold(x, 9, layout="NWC"),
        lambda x: jp.median_pool(x, 2),
        lambda x: jp.roi_align(x, np.ones((1, 1, 4)), 2),
        jp.blur_pool,
        lambda x: jp.resize(x, 3),
        lambda x: jp.grid_sample(x, np.ones((1, 1, 1, 2))),
    ],
)
def test_an_image_on_an_explicit_mesh_is_refused(fn):
    x = jax.device_put(np.ones((1, 8, 4, 2)), split(mesh_of(explicit=True, H=4), "NHWC"))
    with pytest.raises(ValueError, match="windowed axis 1 is sharded over explicit mesh axis"):
        fn(x)


@pytest.mark.parametrize(
    "name", ["patches", "large median", "boxes", "resized", "warped", "variance", "segments"]
)
def test_shard_map(name):
    case, arguments, expected = on_one_device(name)
    mesh = mesh_of(N=4)
    fn = shard_map(case.fn, mesh=mesh, in_specs=spec(mesh, "N"), out_specs=spec(mesh, "N"))
    compiled = compile_training(case._replace(fn=fn), mesh, arguments)
    assert_same(compiled(*arguments), expected)
    assert collectives(compiled) == []


@pytest.mark.parametrize("name", CASES)
def test_an_export_with_symbolic_sizes(name):
    case, (x, _, cotangent), expected = on_one_device(name)
    shape = jax.ShapeDtypeStruct(export.symbolic_shape("b, h + 3, w, c + 1"), np.float32)
    loaded = round_trip(case.fn, [shape], ("cpu",), vjp_order=1)
    assert_same(jax.jit(case._replace(fn=loaded.call).train)(x, (), cotangent), expected)
