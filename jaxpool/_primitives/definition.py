"""A primitive that is computed by the method which is chosen for it."""

from collections.abc import Callable

from jaxpool._jax.primitive import PlannedPrimitive, Result
from jaxpool._plan.kinds import Kind
from jaxpool._select import choose


def define(kind: Kind, infer: Callable[..., list[Result]], results: int = 1) -> PlannedPrimitive:
    return PlannedPrimitive(kind, infer, choose, results)
