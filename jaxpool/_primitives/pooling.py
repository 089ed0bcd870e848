"""The pooling primitives, a family that is closed under differentiation.

A window sum transposes to a spread. A maximum's derivative gathers by winner, which transposes to
a scatter by winner. Winners are tap numbers: one byte per output for up to 255 taps.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from jax import Array

from jaxpool._arrays.dtypes import widened
from jaxpool._jax import autodiff, meshes
from jaxpool._jax.primitive import Result, broadcast_result
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Pool
from jaxpool._plan.staging import tap_dtype
from jaxpool._primitives.definition import define
from jaxpool._primitives.linear import define_transposes
from jaxpool._select.staging import stages_of_winners

Trail: TypeAlias = Sequence[tuple[Pool, Array]]
"""Each stage of a max or min pool, with its winning taps."""


def _infer_pooled(*args: Any) -> list[Result]:
    *avals, plan = args
    meshes.refuse_explicit_split(avals, [axis.position for axis in plan.axes])
    return [broadcast_result(avals, {a.position: a.outputs for a in plan.axes}, avals[0].dtype)]


def _infer_unpooled(*args: Any) -> list[Result]:
    *avals, plan = args
    return [broadcast_result(avals, {a.position: a.size for a in plan.axes}, avals[0].dtype)]


def _infer_winner(x: Any, plan: Pool) -> list[Result]:
    (values,) = _infer_pooled(x, plan)
    return [values, values._replace(dtype=tap_dtype(plan))]


window_sum = define(Kind.WINDOW_SUM, _infer_pooled)
window_spread = define(Kind.WINDOW_SPREAD, _infer_unpooled)
window_extreme = define(Kind.WINDOW_EXTREME, _infer_pooled)
window_winner = define(Kind.WINDOW_WINNER, _infer_winner, results=2)
gather_winners = define(Kind.GATHER_WINNERS, _infer_pooled)
scatter_winners = define(Kind.SCATTER_WINNERS, _infer_unpooled)

define_transposes(window_sum, window_spread)
define_transposes(window_spread, window_sum)
define_transposes(gather_winners, scatter_winners, None)
define_transposes(scatter_winners, gather_winners, None)


def find_winners(x: Array, plan: Pool, lowering: str) -> tuple[Array, Trail]:
    """The pooled values, and where they came from."""
    trail = []
    for stage in stages_of_winners(plan, x, lowering):
        x, winners = window_winner(x, plan=stage, lowering=lowering)
        trail.append((stage, winners))
    return x, trail


def follow_winners(x: Array, trail: Trail, lowering: str) -> Array:
    """The elements of `x` at the winners."""
    # The transpose adds up at every stage, and should round only once.
    followed = widened(x) if len(trail) > 1 else x
    for stage, winners in trail:
        followed = gather_winners(followed, winners, plan=stage, lowering=lowering)
    return followed.astype(x.dtype)


def _extreme_jvp(primals: Any, tangents: Any, *, plan: Pool, lowering: str) -> tuple[Array, Array]:
    values, trail = find_winners(primals[0], plan, lowering)
    return values, follow_winners(tangents[0], trail, lowering)


def _winner_jvp(primals: Any, tangents: Any, *, plan: Pool, lowering: str) -> Any:
    values, winners = window_winner(primals[0], plan=plan, lowering=lowering)
    tangent = gather_winners(tangents[0], winners, plan=plan, lowering=lowering)
    return [values, winners], [tangent, autodiff.Zero(meshes.type_of(winners).to_tangent_aval())]


window_extreme.define_jvp(_extreme_jvp)
window_winner.define_jvp(_winner_jvp)
