"""Defining a JAX primitive whose method is chosen when the target platform is known."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxpool._jax import checkpoints, jaxprs, meshes
from jaxpool._jax.batch_splits import BatchSplit, batch_split
from jaxpool._plan.batches import batched_operands
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import Shape, check_result_size
from jaxpool._plan.target import STOCK, Devices, Target

_PREFIX = "jaxpool_"
NAMES = {_PREFIX + kind.value: kind for kind in Kind}
_OBSERVER: ContextVar[Callable[..., None]] = ContextVar("observer", default=lambda *_: None)


class Result(NamedTuple):
    shape: Shape
    dtype: Any
    spec: meshes.Spec


class PlannedPrimitive:
    """A primitive with the parameters `plan` and `lowering`.

    `infer(*operand_types, plan)` gives its results. Operands have equal rank unless a batching rule
    says otherwise, and leading axes of size 1 broadcast, which is all that `vmap` needs.
    `choose(kind, plan, operand_types, lowering, target).run` computes them.
    """

    def __init__(
        self,
        kind: Kind,
        infer: Callable[..., list[Result]],
        choose: Callable[..., Any],
        results: int,
    ) -> None:
        self._kind = kind
        self._choose = partial(choose, kind)
        self._infer = infer
        self.primitive = Primitive(_PREFIX + kind.value)
        self.primitive.multiple_results = results > 1
        self.primitive.def_impl(self._run_eagerly)
        self.primitive.def_abstract_eval(self._result_types)
        self._compiled = jax.jit(self.primitive.bind, static_argnames=("plan", "lowering"))
        mlir.register_lowering(self.primitive, self._lower)
        meshes.allow_in_shard_map(self.primitive)
        self.define_batching(lambda arrays, dims, plan: (stacked(arrays, dims), plan, 0))

    def __call__(self, *arrays: Array, plan: object, lowering: str) -> Any:
        return self.primitive.bind(*meshes.varying_alike(arrays), plan=plan, lowering=lowering)

    def define_batching(self, rule: Callable[..., tuple[Sequence[Array], object, int]]) -> None:
        """`rule(arrays, dims, plan)` gives new operands, their plan and the mapped result axis."""

        def batch(_: Any, arrays: Any, dims: Any, *, plan: object, lowering: str) -> Any:
            dim = None
            if any(d is not None for d in dims):
                arrays, plan, dim = rule(arrays, dims, plan)
            results = self(*arrays, plan=plan, lowering=lowering)
            return results, [dim] * len(results) if self.primitive.multiple_results else dim

        batching.fancy_primitive_batchers[self.primitive] = batch

    def define_jvp(self, rule: Callable[..., Any]) -> None:
        ad.primitive_jvps[self.primitive] = rule

    def save_as_stock(self, name: str) -> None:
        """Have `jax.checkpoint`'s policies treat this as the stock primitive that it replaces."""

        def stand_in(equation: Any) -> Any:
            operands = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in equation.invars]
            if any(0 in operand.shape for operand in operands):
                return equation
            run = self._choose(equation.params["plan"], operands, "lax", STOCK).run
            steps = jaxprs.equations(jax.make_jaxpr(run)(*operands))
            return next((step for step in steps if step.primitive.name == name), equation)

        checkpoints.ask_policies_about(self.primitive, stand_in)

    def _result_types(self, *avals: Any, plan: object, lowering: str) -> Any:
        results = self._infer(*avals, plan)
        check_result_size(results[0].shape)
        types = [meshes.derived_type(avals, *result) for result in results]
        return types if self.primitive.multiple_results else types[0]

    def _run_eagerly(self, *arrays: Array, **params: Any) -> Any:
        # On finding NaN, a jitted function runs its primitives eagerly, which would lead back here.
        with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
            results = self._compiled(*arrays, **params)
        _raise_if_debugging(self.primitive.name, jax.tree.leaves(results))
        return results

    def _lower(self, context: Any, *values: Any, plan: object, lowering: str) -> Any:
        target, avals = target_of(context), context.avals_in
        batched = batched_operands(self._kind, plan, [aval.shape for aval in avals])
        split = batched and lowering == "auto" and split_of(context, (*avals, *context.avals_out))
        split = split if split and split.holds(avals[0]) else None
        target = replace(target, devices=Devices()) if split else target
        _OBSERVER.get()(self._kind, plan, target, meshes.is_per_device(context))

        def compute(*arrays: Array) -> list[Array]:
            results = self._choose(plan, arrays if split else avals, lowering, target).run(*arrays)
            return list(results) if self.primitive.multiple_results else [results]

        def run(*arrays: Array) -> list[Array]:
            if any(0 in aval.shape for aval in (*avals, *context.avals_out)):
                return [jnp.zeros(aval.shape, aval.dtype) for aval in context.avals_out]
            if split and batched:
                adds_up = self._kind is Kind.KERNEL_GRADIENT
                return list(split.on_shards(compute, arrays, batched, adds_up))
            return compute(*arrays)

        def lenient(*arrays: Array) -> list[Array]:
            # Users' strictness about promotion is for their own code.
            with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
                return run(*arrays)

        placed = meshes.with_automatic_sharding(lenient, context.avals_out)
        # A kernel's result does not say that it varies, so it could not share a `cond` otherwise.
        blocks = context.replace(avals_in=tuple(map(meshes.unvarying, context.avals_in)))
        return mlir.lower_fun(placed, multiple_results=True)(blocks, *values)


def target_of(context: Any) -> Target:
    # One rule serves all platforms: JAX refuses a rule for a plugin that is not installed.
    platforms = context.platforms or context.module_context.platforms
    exporting = context.module_context.lowering_parameters.for_export
    return Target.of(
        platforms, meshes.automatic_devices(context), exporting, _has_convolved(context)
    )


def split_of(context: Any, avals: Sequence[Any]) -> BatchSplit | None:
    """On the platforms that have kernels. An export may meet another mesh."""
    target = target_of(context)
    usable = target.family in ("cpu", "gpu") and not target.exported
    return batch_split(context, avals) if usable else None


def _has_convolved(context: Any) -> bool:
    """Whether XLA's own convolution is in the program so far. Old versions of JAX do not say."""
    lowered = getattr(context.module_context, "lowering_cache", ())
    return any(getattr(key, "primitive", None) is lax.conv_general_dilated_p for key in lowered)


def _raise_if_debugging(name: str, results: Sequence[Array]) -> None:
    checks = (("nan", jax.debug_nans, np.isnan), ("inf", jax.debug_infs, np.isinf))
    for value, setting, holds in checks:
        shards = (shard.data for result in results for shard in result.addressable_shards)
        if setting.value and any(holds(np.asarray(shard)).any() for shard in shards):
            raise FloatingPointError(f"invalid value ({value}) encountered in {name}")


def kind_of(equation: Any) -> Kind | None:
    """None for a primitive that is not ours."""
    return NAMES.get(equation.primitive.name)


@contextlib.contextmanager
def observing(observer: Callable[[Kind, object, Target, bool], None]) -> Iterator[None]:
    """Tell `observer` each primitive's kind, plan and target, and if under a `shard_map`."""
    token = _OBSERVER.set(observer)
    try:
        yield
    finally:
        _OBSERVER.reset(token)


def stacked(arrays: Sequence[Array], dims: Sequence[int | None]) -> list[Array]:
    """Operands with `vmap`'s axis in front; it has size 1 where they do not have it."""
    # Not `a[None]`, whose transpose is a `reduce` of a rank that Apple's plugins refuse.
    return [
        a.reshape(1, *a.shape) if d is None else jnp.moveaxis(a, d, 0) for a, d in zip(arrays, dims)
    ]


def broadcast_result(avals: Sequence[Any], sizes: dict[int, Any], dtype: Any) -> Result:
    """The operands broadcast together, with new sizes at some positions, which are not sharded."""
    shape, spec = [], []
    for position in range(-avals[0].ndim, 0):
        entries = [meshes.spec_of(aval)[position] for aval in avals]
        shape.append(next((a.shape[position] for a in avals if a.shape[position] != 1), 1))
        spec.append(next((entry for entry in entries if entry is not None), None))
    for position, size in sizes.items():
        shape[position], spec[position] = size, None
    return Result(tuple(shape), dtype, meshes.first_use_only(spec))
