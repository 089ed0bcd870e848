"""The conformance suite's cases reach every method, for each of its primitives.

Those for partitioned programs and symbolic sizes are reached by the cases of `tests/scale`.
"""

from functools import partial

import jax
import numpy as np
import pytest

from jaxpool._backends.cpu import convolution, pooling, sampling
from jaxpool._backends.cpu import library as cpu
from jaxpool._backends.xla import partitioner
from jaxpool._jax import jaxprs
from jaxpool._jax.primitive import kind_of
from jaxpool._plan.target import Target
from jaxpool._select import choose
from jaxpool._select.order import ORDER
from tests.conformance import (
    test_convolution,
    test_footprints,
    test_grid_sample,
    test_median_pool,
    test_movement,
    test_pooling,
    test_resize,
    test_roi_align,
    test_segments,
    test_types,
    test_unfold,
)
from tests.conformance.comparisons import Pooling
from tests.scale import cases as sharded_cases
from tests.scale import test_windows_and_boxes
from tests.scale.test_export import symbolic_arguments, values_and_gradients
from tests.support.variants import allow_cuda_kernels

VARIANTS = [
    ("auto", "cpu"),
    ("xla", "cpu"),
    ("lax", "cpu"),
    ("apple", "cpu"),
    ("xla", "cuda"),
    ("auto", "METAL"),
]


def shaped(*shapes, dtype=np.float32):
    return [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]


def programs():
    """Each function, its arguments, and how many devices the tests split it over."""
    for shape, options in test_pooling.CASES.values():
        for kind in ("max", "avg"):
            pool = Pooling(kind, "auto", **options)
            yield (
                pool.run,
                shaped(shape, shape, jax.eval_shape(pool.fn, *shaped(shape)).shape),
                1,
            )
    for case in test_convolution.CASES.values():
        yield case.compiled("auto"), shaped(*case.shapes), 1
    dilated = test_types.CONVOLUTIONS["dilated"]
    yield dilated.compiled("auto"), shaped(*dilated.shapes, dtype=np.float16), 1
    yield test_types.transposes("auto"), test_types.INTEGER_OPERANDS, 1
    for fn, arguments, _ in test_movement.CASES.values():
        yield partial(fn, lowering="auto"), arguments, 1
    for module in (
        test_unfold,
        test_median_pool,
        test_roi_align,
        test_resize,
        test_grid_sample,
        test_segments,
        test_footprints,
    ):
        yield from ((fn, arguments, 1) for fn, arguments in module.programs())
    for case in (sharded_cases.CASES | sharded_cases.WIDER_THAN_THE_IMAGE).values():
        yield case.train, case.arguments(), 4
    for case in (
        *sharded_cases.POOLS.values(),
        sharded_cases.CASES["dense"],
        test_windows_and_boxes.CASES["resized"],
    ):
        yield partial(values_and_gradients, case), symbolic_arguments(case, spatial=True), 1


def chosen(kind, equation, devices):
    plan = equation.params["plan"]
    plans = [plan, plan.plain] if hasattr(plan, "plain") else [plan]
    return [method for plan in plans for method in methods_for(kind, plan, equation, devices)]


def methods_for(kind, plan, equation, devices):
    operands = [variable.aval for variable in equation.invars]

    def method(lowering, platform, exported=False):
        target = Target.of([platform], devices, exported)
        return choose(kind, plan, operands, lowering, target).method

    methods = [method(*variant) for variant in (VARIANTS if devices == 1 else VARIANTS[:1])]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(partitioner, "ADDS_REPLICAS", True)
        methods += [method(*VARIANTS[0], exported) for exported in (False, True)]
    with pytest.MonkeyPatch.context() as patch:
        allow_cuda_kernels(patch, however_slow=True)
        return [*methods, method("auto", "cuda")]


def test_every_method_is_reached(monkeypatch):
    monkeypatch.setattr(partitioner, "ADDS_REPLICAS", False)
    reached = {
        (method, kind)
        for fn, arguments, devices in programs()
        for equation in jaxprs.equations(jax.make_jaxpr(fn)(*arguments))
        if (kind := kind_of(equation))
        for method in chosen(kind, equation, devices)
    }
    absent = (
        (*pooling.METHODS, *convolution.METHODS, convolution.WITHIN_SEGMENTS, *sampling.METHODS)
        if cpu.kernels().absence
        else ()
    )
    missed = [
        f"{kind.value}: {method.name} ({method.reason})"
        for method in ORDER
        for kind in method.kinds
        if (method, kind) not in reached and method not in absent
    ]
    assert not missed, "\n".join(missed)
