"""Sharding in types, for the JAX versions that have it. On older ones it has no effect."""

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxpool._plan.sizes import Shape

Spec: TypeAlias = tuple[Any, ...]
"""For each axis of an array, the explicit mesh axes that it is split over, or None."""

PLACING = ("sharding_constraint", "device_put", "layout_constraint")
"""Primitives that JAX looks for in a program, to learn where it runs."""
VARYING = ("pvary", "pbroadcast")
"""Primitives that only change which mesh axes a type varies over."""

_SHARDING_IN_TYPES = hasattr(jax, "typeof")


def spec_of(aval: Any) -> Spec:
    spec: Spec = tuple(aval.sharding.spec) if _SHARDING_IN_TYPES else ()
    return spec + (None,) * (len(aval.shape) - len(spec))


def first_use_only(spec: Sequence[Any]) -> Spec:
    """`spec` without the later mentions of a mesh axis, which can split only one array axis."""
    used: set[str] = set()
    kept = []
    for entry in spec:
        kept.append(entry if used.isdisjoint(axis_names(entry)) else None)
        used.update(axis_names(kept[-1]))
    return tuple(kept)


def shard_count(avals: Sequence[Any], entry: Any) -> int:
    count = 1
    for name in axis_names(entry):
        count *= _on_a_mesh(avals).sharding.mesh.shape[name]
    return count


def axis_names(entry: Any) -> tuple[str, ...]:
    return () if entry is None else entry if isinstance(entry, tuple) else (entry,)


def _on_a_mesh(avals: Sequence[Any]) -> Any:
    return next((aval for aval in avals if not aval.sharding.mesh.empty), avals[0])


def is_on_a_mesh(aval: Any) -> bool:
    return _SHARDING_IN_TYPES and not aval.sharding.mesh.empty


def is_explicit(operands: Sequence[Any]) -> bool:
    """Whether the operands' types show a mesh on which the compiler places nothing."""
    return any(not mesh.auto_axes for mesh in _meshes_of(operands))


def has_one_axis(operands: Sequence[Any]) -> bool:
    """Whether the operands' types show a mesh with all its devices along one axis."""
    return any(mesh.size in mesh.axis_sizes for mesh in _meshes_of(operands))


def _meshes_of(operands: Sequence[Any]) -> list[Any]:
    typed = (operand for operand in operands if isinstance(operand, jax.core.ShapedArray))
    return [aval.sharding.mesh for aval in typed if is_on_a_mesh(aval)]


def derived_type(avals: Sequence[Any], shape: Shape, dtype: Any, spec: Spec) -> Any:
    """A result's type. It starts from an operand's, which knows the mesh and its varying axes."""
    if not _SHARDING_IN_TYPES:
        return avals[0].update(shape=shape, dtype=dtype, weak_type=False)
    aval = _on_a_mesh(avals)
    sharding = aval.sharding.update(spec=PartitionSpec(*spec))
    return aval.update(shape=shape, dtype=dtype, weak_type=False, sharding=sharding)


def sharded_like(x: Array, aval: Any) -> Array:
    if not _SHARDING_IN_TYPES or spec_of(jax.typeof(x)) == spec_of(aval):
        return x
    # An array that was never placed counts as whole on every device.
    sharding = _on_a_mesh([aval, jax.typeof(x)]).sharding.update(spec=aval.sharding.spec)
    result: Array = jax.sharding.reshard(x, sharding)
    return result


def varying_alike(arrays: Sequence[Array]) -> Sequence[Array]:
    """Under `shard_map`, make all operands vary over the mesh axes that any of them varies over."""
    if not _SHARDING_IN_TYPES or len(arrays) == 1:
        return arrays
    varying = [_varying_axes(jax.typeof(array)) for array in arrays]
    missing = [tuple(sorted(frozenset().union(*varying) - own)) for own in varying]
    return [_vary(array, axes) if axes else array for array, axes in zip(arrays, missing)]


def unvarying(aval: Any) -> Any:
    """The type of one device's block under `shard_map`, without the axes that it varies over."""
    if not _SHARDING_IN_TYPES or not _varying_axes(aval):
        return aval
    return jax.core.ShapedArray(aval.shape, aval.dtype, aval.weak_type, sharding=aval.sharding)


def _varying_axes(aval: Any) -> frozenset[str]:
    return frozenset(aval.mat.varying if hasattr(aval, "mat") else getattr(aval, "vma", ()))


def _vary(x: Array, axes: tuple[str, ...]) -> Any:
    if hasattr(lax, "pcast"):
        return lax.pcast(x, axes, to="varying")
    return getattr(lax, "pvary")(x, axes)  # noqa: B009


def with_automatic_sharding(run: Callable[..., Any], results: Sequence[Any]) -> Callable[..., Any]:
    """Let the compiler place a method's steps, whose reshapes have no explicit sharding rules."""
    if not _SHARDING_IN_TYPES or not getattr(results[0].sharding.mesh, "explicit_axes", ()):
        return run
    mesh = results[0].sharding.mesh
    shardings = [result.sharding for result in results]

    def placed(*arrays: Array) -> Any:
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(run, axes=mesh.explicit_axes, out_sharding=shardings)(
                *arrays
            )

    return placed


def between_meshes(run: Callable[..., Any], arrays: Sequence[Any], results: Sequence[Any]) -> Any:
    """The same where only some of the operands and results have explicit axes."""

    def mesh_of(aval: Any) -> Any:
        return (
            aval.sharding.mesh if is_on_a_mesh(aval) and aval.sharding.mesh.explicit_axes else None
        )

    def cast(x: Array, mesh: Any, spec: Any) -> Any:
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.reshard(x, spec)

    given = list(map(type_of, arrays))
    if not (mesh := next(filter(None, map(mesh_of, (*given, *results))), None)):
        return run(*arrays)
    mesh = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, jax.sharding.AxisType.Auto))
    arrays = [cast(x, mesh, PartitionSpec()) if mesh_of(a) else x for x, a in zip(arrays, given)]
    with jax.sharding.use_abstract_mesh(mesh):
        made = zip(run(*arrays), results)
    return [cast(x, mesh_of(a), a.sharding) if mesh_of(a) else x for x, a in made]


def automatic_devices(context: Any) -> int:
    """How many devices a lowering context leaves the compiler to split arrays over."""
    axes = context.module_context.axis_context
    if hasattr(axes, "manual_axes"):
        return int(math.prod(n for a, n in axes.mesh.shape.items() if a not in axes.manual_axes))
    return int(getattr(axes, "num_devices", 1))


def is_per_device(context: Any) -> bool:
    """Whether a lowering context lies inside a `shard_map`."""
    return bool(getattr(context.module_context.axis_context, "manual_axes", ()))


def allow_in_shard_map(primitive: Any) -> None:
    """Before varying axes were part of types, `shard_map` needed a rule for each primitive."""
    if jax.__version_info__ < (0, 6, 1):
        rules = importlib.import_module("jax.experimental.shard_map")
        rules.register_standard_check(primitive)
        rules.register_standard_rewrite(primitive)


def type_of(x: Array) -> Any:
    return jax.typeof(x) if _SHARDING_IN_TYPES else getattr(jax.core, "get_aval")(x)  # noqa: B009


def refuse_explicit_split(avals: Sequence[Any], windowed: Sequence[int]) -> None:
    for aval in avals:
        for position in windowed:
            if (entry := spec_of(aval)[position]) is not None:
                raise ValueError(
                    f"windowed axis {position + aval.ndim} is sharded over explicit mesh axis "
                    f"{entry!r}; shard the batch or the channels instead, or give that mesh axis "
                    "the type AxisType.Auto (jax.sharding.auto_axes does so for one function), "
                    "which exchanges halos"
                )
