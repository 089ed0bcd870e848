"""Computing an array once, where XLA would copy its producer into each reader."""

from jax import Array

from jaxpool._jax.primitive import broadcast_result
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Pool
from jaxpool._primitives.definition import define
from jaxpool._primitives.linear import define_transposes

_store = define(Kind.STORE, lambda x, plan: [broadcast_result([x], {}, x.dtype)])
define_transposes(_store, _store)


def stored(x: Array, lowering: str, pool: Pool | None = None) -> Array:
    """`pool` is what goes on to read it, for `explain`."""
    result: Array = _store(x, plan=pool, lowering=lowering)
    return result
