"""The tricks that steer XLA, read from the compiled HLO so that no release undoes them unseen."""

import re
from functools import partial

import jax
import numpy as np
import pytest

import jaxpool as jp
from jaxpool._primitives.rounding import round_to_half
from tests.scale.collectives import collectives
from tests.scale.meshes import mesh_of, split
from tests.support.stablehlo import named

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="these forms are a CPU's")
IMAGE = jax.ShapeDtypeStruct((2, 32, 48, 32), np.float32)
strided_max = partial(jp.max_pool, window=3, strides=2, padding=1, lowering="xla")


def compiled(fn, *arrays):
    return jax.jit(fn).lower(*arrays).compile()


def temporary_elements(fn, *arrays):
    return compiled(fn, *arrays).memory_analysis().temp_size_in_bytes / 4


@on_cpu
def test_a_stored_stage_is_not_recomputed_for_each_tap_of_the_next():
    program = compiled(partial(jp.max_pool, window=5, strides=1, lowering="xla"), IMAGE).as_text()
    per_computation = [text.count(" maximum(") for text in program.split("\n}\n")]
    assert [count for count in per_computation if count] == [4, 4]


@on_cpu
def test_padding_each_tap_makes_no_padded_copy():
    assert temporary_elements(strided_max, IMAGE) < IMAGE.size / 8


@on_cpu
def test_the_search_for_winners_stores_no_slices():
    # Each of the nine slices would be a quarter of the image, which itself is stored once.
    stored = temporary_elements(partial(strided_max, return_indices=True), IMAGE)
    assert stored - IMAGE.size < IMAGE.size / 2


@on_cpu
def test_a_gradient_pads_its_winners_outside_its_loop():
    y, pull_back = jax.vjp(strided_max, np.ones(IMAGE.shape, np.float32))
    program = compiled(lambda fn, g: fn(g), pull_back, y).as_text()
    loops = [text for text in program.split("\n}\n") if " select(" in text]
    assert loops
    assert not any(re.search(r"u8\S+ pad\(", text) for text in loops)


@on_cpu
@pytest.mark.parametrize("strides", [1, 4])
def test_patches_are_written_once_beside_another_result(strides):
    x = jax.ShapeDtypeStruct((2, 32, 32, 8), np.float32)
    use = compiled(lambda x: (jp.unfold(x, 4, strides), 1), x).memory_analysis()
    assert use.temp_size_in_bytes < use.output_size_in_bytes / 2


@on_cpu
def test_the_hint_keeps_a_strided_convolution_sharded_and_costs_nothing():
    def fn(x, kernel):
        return jp.conv(x, kernel, strides=2, padding="SAME", lowering="xla").sum((1, 2))

    x = jax.ShapeDtypeStruct((2, 132, 10, 8), np.float32, sharding=split(mesh_of(H=4), "NHWC"))
    program = compiled(fn, x, np.ones((3, 3, 8, 8), np.float32))
    assert [c for c in collectives(program) if c.kind != "collective-permute"] == [
        ("all-reduce", (2, 8))
    ]
    assert not re.search(r"f32\[2,\d+,5,1\]", program.as_text())  # the hint's slice


def test_rounding_to_float16_survives_compilation():
    rounding = partial(round_to_half, lowering="xla")
    assert re.search(r"f16\[.* convert\(", compiled(rounding, IMAGE).as_text())
    # Only CUDA's compiler deletes the casts, so elsewhere the program that it gets must do.
    (barrier,) = named("optimization_barrier", rounding, IMAGE, platform="cuda")
    assert barrier.element_type() == "f16"


@on_cpu
def test_the_gradient_of_a_median_does_not_repeat_its_sorting_network():
    median = partial(jp.median_pool, window=(3, 4), strides=2, padding="SAME", lowering="xla")

    def both_derivatives(x):
        y, push_forward = jax.linearize(median, x)
        return push_forward(x), jax.linear_transpose(push_forward, x)(y)

    def minima(fn):
        return compiled(fn, IMAGE).as_text().count(" minimum(")

    # Once for each of the two middles.
    assert minima(both_derivatives) <= 2 * minima(median)
