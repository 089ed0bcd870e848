"""Finding that a program splits only its batch over the devices, and running on each shard.

Explicit meshes show it in types. On automatic ones nothing is placed until after lowering, so the
program's arguments decide. XLA's own hook for that, `custom_partitioning`, would miss the
persistent cache and gather images that are split by rows.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxpool._jax import meshes

_SHARDING = re.compile(r"mesh<\[([^\]]*)\]>, \[(\{[^}]*\})?(.*?)\]")


class BatchSplit(NamedTuple):
    """First axes of the sizes `batches` are split over `axes`, which span all devices."""

    mesh: Any
    axes: tuple[str, ...]
    batches: frozenset[int]

    @property
    def shards(self) -> int:
        return int(self.mesh.size)

    def holds(self, aval: Any) -> bool:
        return aval.ndim > 0 and aval.shape[0] in self.batches

    def on_shards(
        self,
        run: Callable[..., Any],
        arrays: Sequence[Array],
        split: Sequence[bool],
        adds_up: bool = False,
    ) -> Any:
        """`run` on those that are `split`. Its results are split too, unless it `adds_up`."""
        mesh = self.mesh.update_axis_types(
            dict.fromkeys(self.mesh.axis_names, jax.sharding.AxisType.Auto)
        )
        specs = PartitionSpec(), PartitionSpec(self.axes)

        def on_one(*shards: Array) -> Any:
            return lax.psum(run(*shards), self.axes) if adds_up else run(*shards)

        options: Any = dict(in_specs=tuple(specs[s] for s in split), out_specs=specs[not adds_up])
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.shard_map(on_one, mesh=mesh, check_vma=False, **options)(*arrays)


def batch_split(context: Any, avals: Sequence[Any]) -> BatchSplit | None:
    """For what computes these values in a lowering context."""
    devices = meshes.automatic_devices(context)
    if devices == 1 or meshes.is_per_device(context) or not hasattr(jax.sharding, "reshard"):
        return None
    typed = [a for a in avals if meshes.is_on_a_mesh(a) and a.sharding.mesh.explicit_axes]
    found = list(map(_of_type, typed) if typed else _of_arguments(context.module_context.module))
    used = [(mesh, axes, size) for mesh, axes, size, _ in found if axes]
    if not used or any(others for *_, others in found) or len({u[:2] for u in used}) > 1:
        return None
    mesh, axes, _ = used[0]
    sizes = frozenset(size for *_, size in used if isinstance(size, int) and size % devices == 0)
    return (
        BatchSplit(mesh, axes, sizes) if math.prod(mesh.shape[a] for a in axes) == devices else None
    )


def _of_type(aval: Any) -> tuple[Any, tuple[str, ...], Any, bool]:
    """Its mesh, what splits its first axis, that axis's size, and whether another is split."""
    first, *others = meshes.spec_of(aval) or (None,)
    return aval.sharding.mesh, meshes.axis_names(first), aval.shape[0] if first else 0, any(others)


def _of_arguments(module: Any) -> list[tuple[Any, tuple[str, ...], Any, bool]]:
    main = next(
        op for op in module.body if getattr(op, "sym_name", None) and op.sym_name.value == "main"
    )
    found = []
    for argument, attributes in zip(
        main.arguments, main.arg_attrs if "arg_attrs" in main.attributes else ()
    ):
        if match := _SHARDING.search(str(attributes)):
            sizes = {name: int(n) for name, n in re.findall(r'"(.*?)"=(\d+)', match[1])}
            automatic = (jax.sharding.AxisType.Auto,) * len(sizes)
            mesh = jax.sharding.AbstractMesh(tuple(sizes.values()), tuple(sizes), automatic)
            axes = tuple(re.findall(r'"(.*?)"', match[2] or ""))
            found.append((mesh, axes, argument.type.shape[0] if axes else 0, '"' in match[3]))
    return found
