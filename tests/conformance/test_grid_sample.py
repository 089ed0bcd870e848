"""`grid_sample` in every lowering, against the reference and its finite differences."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.conformance.test_transforms import along
from tests.support import reference_sampling as reference
from tests.support.apple_subset import assert_legal_under_transforms
from tests.support.arrays import assert_close, assert_equal, normal

CASES = {
    "default": ((2, 5, 7, 3), (4, 3), {}),
    "border": ((1, 6, 4, 41), (3, 5), dict(padding_mode="border", align_corners=True)),
    "nearest": ((2, 5, 1, 9), (2, 6), dict(method="nearest", padding_mode="reflection")),
    "cubic": ((2, 5, 7, 2), (4, 3), dict(method="cubic")),
    "cubic, reflected": ((1, 3, 4, 8), (4, 3), dict(method="cubic", padding_mode="reflection")),
    "volume": ((2, 3, 4, 5, 2), (2, 3, 2), dict(padding_mode="reflection", align_corners=True)),
    "volume with zeros": ((1, 4, 3, 2, 1), (3, 2, 4), {}),
}


def arguments(name, seed=0):
    shape, points, _ = CASES[name]
    return normal(shape, seed), normal((shape[0], *points, len(points)), seed + 1)


def programs():
    for name, (*_, options) in CASES.items():
        fn = partial(jp.grid_sample, **options)
        yield (
            lambda *a, fn=fn: (jax.jvp(fn, a, a), jax.grad(lambda a: fn(*a).sum())(a)),
            arguments(name),
        )


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(lowering, name):
    fn = partial(jp.grid_sample, lowering=lowering, **CASES[name][2])
    oracle = partial(reference.grid_sample, **CASES[name][2])
    args, tangents = arguments(name), arguments(name, 2)
    cotangent = normal(oracle(*args).shape, 4)

    @jax.jit
    def run(*args):
        return *jax.jvp(fn, args, tangents), jax.vjp(fn, *args)[1](cotangent)

    values, pushed, pulled = run(*args)
    assert_close(values, oracle(*args))
    assert_close(pushed, along(lambda *args: [oracle(*args)], args, tangents)[0], tolerance=1e-4)
    for n, gradient in enumerate(pulled):
        one = [tangent * (place == n) for place, tangent in enumerate(tangents)]
        (change,) = along(lambda *args: [oracle(*args)], args, one)
        wanted = (change * cotangent).sum()
        assert np.vdot(gradient, tangents[n]) == pytest.approx(wanted, 1e-4, 1e-4)


def test_nan_stays_with_the_points_that_weigh_it(lowering):
    x = np.array([[1, np.nan, 3], [4, 5, np.inf]], np.float32)
    grid = [[[-1, -1], [0, 1], [-0.5, -1], [np.nan, 0], [np.inf, 0], [0, -1e30], [0.5, 1]]]
    result = jp.grid_sample(x, grid, align_corners=True, layout="HW", lowering=lowering)
    assert_equal(result, [[1, 5, np.nan, np.nan, 0, 0, np.inf]])


@pytest.mark.parametrize("name", ["default", "cubic"])
def test_second_derivatives(lowering, name):
    args, tangents = arguments(name), arguments(name, 2)

    def loss(fn, *args):
        return (fn(*args, **CASES[name][2]) ** 2).sum()

    gradient = jax.grad(lambda args: loss(partial(jp.grid_sample, lowering=lowering), *args))
    both = jax.jit(
        lambda args: (
            jax.jvp(gradient, (args,), (tangents,))[1],
            jax.vjp(gradient, args)[1](tangents)[0],
        )
    )

    def slope(*args):
        return along(lambda *args: [loss(reference.grid_sample, *args)], args, tangents, 2e-5)

    (curvature,) = along(slope, args, tangents, 2e-5)
    for products in both(args):
        assert sum(map(np.vdot, products, tangents)) == pytest.approx(curvature, 1e-3)


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_vmap(lowering, axes):
    each = [
        arguments("default", seed if axis == 0 else 0)[n]
        for seed in (0, 2)
        for n, axis in enumerate(axes)
    ]
    pairs = [each[:2], each[2:]]
    args = [np.stack(a) if axis == 0 else a[0] for a, axis in zip(zip(*pairs), axes)]
    gradient = jax.grad(lambda *a: (jp.grid_sample(*a, lowering=lowering) ** 2).sum(), (0, 1))
    for result, wanted in zip(
        jax.jit(jax.vmap(gradient, axes))(*args), zip(*(jax.jit(gradient)(*p) for p in pairs))
    ):
        assert_close(result, np.stack(wanted))


@pytest.mark.parametrize("name", ["default", "nearest", "cubic, reflected", "volume"])
def test_it_stays_inside_apples_subset(name):
    assert_legal_under_transforms(
        partial(jp.grid_sample, **CASES[name][2]), *arguments(name), indexed=True
    )
