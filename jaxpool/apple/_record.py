"""What descriptors and layers share: validation, copying, a short repr, and being pytrees."""

import dataclasses
import math
from enum import Enum
from typing import Any, ClassVar, TypeVar

import jax

from jaxpool._arguments.arrays import array
from jaxpool.apple._checks import Check, optional

AnyRecord = TypeVar("AnyRecord", bound="Record")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Record:
    """A frozen dataclass whose fields named in `_leaves` are arrays; all others are static."""

    _leaves: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if cls._leaves:  # a property, where they depend on the static fields
            jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)
        else:
            jax.tree_util.register_static(cls)

    def replace(self: AnyRecord, **changes: Any) -> AnyRecord:
        """A validated copy with some arguments changed. It stands for Apple's setters."""
        return dataclasses.replace(self, **changes)

    def __repr__(self) -> str:
        arguments = (
            f"{field.name}=" * bool(field.kw_only) + _literal(value, field.name in self._leaves)
            for field in sorted(dataclasses.fields(self), key=lambda field: bool(field.kw_only))
            if (value := getattr(self, field.name)) is not field.default
            and (field.name in self._leaves or value != field.default)
        )
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _clean(self, check: Check, *names: str) -> None:
        for name in names:
            vars(self)[name] = check(name, getattr(self, name))

    def _arrays(self) -> list[Any]:
        """The leaves as plain arrays or None, even if wrapped in something like `nnx.Param`."""
        return [optional(array)(name, getattr(self, name)) for name in self._leaves]

    def _unchecked(self: AnyRecord, **changes: Any) -> AnyRecord:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def _flatten(self) -> tuple[list[tuple[Any, Any]], tuple[tuple[str, Any], ...]]:
        leaves = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in self._leaves]
        # By fields, since an older pickle lacks the attributes that were added later.
        static = (
            field.name for field in dataclasses.fields(self) if field.name not in self._leaves
        )
        return leaves, tuple((name, getattr(self, name)) for name in static)

    @classmethod
    def _unflatten(cls: type[AnyRecord], static: Any, leaves: Any) -> AnyRecord:
        # JAX puts placeholders of any type in the leaves, so they cannot be validated here.
        record = object.__new__(cls)._unchecked(**dict(static))
        vars(record).update(zip(record._leaves, leaves))
        return record


def _literal(value: Any, is_leaf: bool) -> str:
    if is_leaf and hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"<{value.dtype}{list(value.shape)}>"
    if isinstance(value, Enum):
        return repr(getattr(value, "_spelling", value.name))
    return f"float('{value}')" if isinstance(value, float) and math.isinf(value) else repr(value)
