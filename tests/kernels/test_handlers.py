"""The handlers refuse what would make a kernel read or write out of bounds."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from jaxpool._backends.cpu import library as cpu

TRIVIAL = [1, 1, 1, 1, 0, 1] * 2


def convolve(result=(2, 6, 5), dtype=np.float32, axis=(8, 3, 1, 1, 0, 6), **changes):
    attributes = dict(kind="conv", algorithm="direct", batch=2, groups=1, inputs=4, outputs=5)
    attributes |= dict(planes=False, axes=np.array([*TRIVIAL, *axis], np.int64), **changes)
    operands = np.ones((2, 8, 4), dtype), np.ones((3, 4, 5), np.float32)
    return np.asarray(
        cpu.call("convolve", jax.ShapeDtypeStruct(result, np.float32), *operands, **attributes)
    )


def pool(results=1, kind="window_sum", axis=(8, 3, 1, 1, 0, 6)):
    types = [jax.ShapeDtypeStruct((6,), dtype) for dtype in (np.float32, np.uint8)][:results]
    attributes = dict(kind=kind, smallest=False, batch=1, channels=1, planes=False)
    axes = np.array([*TRIVIAL, *axis], np.int64)
    return np.asarray(cpu.call("pool", types, np.ones(8, np.float32), axes=axes, **attributes)[0])


def join(pieces=(4, 1, 2), **arena):
    """Of a 2x4 array. With an `arena`, it is the only call of its chain."""
    types = [jax.ShapeDtypeStruct((4,), np.float32), jax.ShapeDtypeStruct((1,), np.int32)]
    x = np.arange(8, dtype=np.float32)
    return np.asarray(
        cpu.call("join", types[: 1 + bool(arena)], x, rows=2, pieces=pieces, **arena)[0]
    )


def in_arena(arena=(128, True, True), kept_operands=()):
    return join(arena=arena, kept_operands=kept_operands, kept_results=())


def sequence(operand=(0, 0, 8, 0), result=(1, 0, 4, 0), handler=3, end=None):
    """Of that one `join`."""
    attributes = [3, 0, 1, handler, 1, 1, 2, 2, 3, 4, 1, 2]
    calls = [False, 1, *operand, 1, *result, *attributes][:end]
    types, x = [jax.ShapeDtypeStruct((4,), np.float32)], np.arange(8, dtype=np.float32)
    return np.asarray(
        cpu.call("sequence", types, x, calls=calls, words="handler rows pieces join")[0]
    )


def test_good_calls():
    assert join().tolist() == in_arena().tolist() == sequence().tolist() == [1, 2, 5, 6]
    assert (convolve() == 12).all()
    assert pool().tolist() == [3] * 6


@pytest.mark.parametrize(
    ("call", "changes", "message"),
    [
        (convolve, dict(result=(2, 5, 5)), "size does not match"),
        (convolve, dict(batch=3), "size does not match"),
        (convolve, dict(inputs=0), "at least 1"),
        (convolve, dict(groups=2**62), "too large"),
        (convolve, dict(dtype=np.float16), "wrong type"),
        (convolve, dict(axis=(8, 3, 0, 1, 0, 6)), "out of range"),
        (convolve, dict(axis=(8, 3, 1, 1, 2**40, 6)), "out of range"),
        (convolve, dict(axis=(8, 3)), "six numbers"),
        (convolve, dict(algorithm="winograd"), "does not take"),
        (convolve, dict(algorithm="fft"), "unknown algorithm"),
        (convolve, dict(kind="sum"), "unknown kind"),
        (pool, dict(kind="window_winner"), "wrong number"),
        (pool, dict(results=2, kind="window_winner", axis=(8, 256, 1, 1, 0, 6)), "fit a byte"),
        (join, dict(pieces=(4, 3, 2)), "outside its array"),
        (join, dict(pieces=(4, -1, 2)), "outside its array"),
        (join, dict(pieces=(4, 0, 3)), "size does not match"),
        (in_arena, dict(arena=(0, True, True)), "at least 1"),
        (in_arena, dict(arena=(128, False, True)), "wrong type"),
        (in_arena, dict(kept_operands=(0, 64, 17, 0)), "outside its memory"),
        (in_arena, dict(kept_operands=(0, -64, 8, 0)), "outside its memory"),
        (in_arena, dict(kept_operands=(2, 0, 8, 0)), "no such array"),
        (sequence, dict(operand=(2, 0, 8, 0)), "no such array"),
        (sequence, dict(result=(0, 0, 4, 0)), "no such array"),
        (sequence, dict(result=(1, 64, 4, 0)), "outside its memory"),
        (sequence, dict(operand=(0, 0, 8, 3)), "wrong type"),
        (sequence, dict(handler=4), "no such word"),
        (sequence, dict(end=-1), "wrong length"),
    ],
)
def test_bad_calls(call, changes, message):
    with pytest.raises(Exception, match=f"jaxpool kernel: .*{message}"):
        call(**changes)


def convolve_without_memory():
    """Its operands fit, but its patches, which are 24 times as long as the weights, do not."""
    import resource

    taps = 2**24
    weights = jax.numpy.ones((taps, 1, 1)).block_until_ready()
    convolve()
    with open("/proc/self/statm") as figures:
        used = int(figures.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, resource.RLIM_INFINITY))
    attributes = dict(kind="conv_input_gradient", algorithm="scattering", planes=False)
    attributes |= dict.fromkeys(("batch", "groups", "inputs", "outputs"), 1)
    axes = np.array([*TRIVIAL, 1, taps, 1, 1, 0, 1], np.int64)
    one = np.ones(1, np.float32)
    with pytest.raises(Exception, match="jaxpool kernel: out of memory"):
        np.asarray(
            cpu.call(
                "convolve",
                jax.ShapeDtypeStruct((1,), np.float32),
                one,
                weights,
                axes=axes,
                **attributes,
            )
        )
    assert (convolve() == 12).all()


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_a_failed_allocation_is_an_error():
    program = f"import {__name__} as tests; tests.convolve_without_memory()"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=600)
