"""Whether a primitive treats the images along its first axis one by one."""

from collections.abc import Sequence
from typing import Any

from jaxpool._plan.finished_sum import FinishedSum
from jaxpool._plan.grids import Grid
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Convolution, Pool
from jaxpool._plan.resizing import Resize
from jaxpool._plan.roles import ROLES
from jaxpool._plan.sizes import Shape


def batched_operands(kind: Kind, plan: Any, shapes: Sequence[Shape]) -> list[bool] | None:
    """Which operands have that batch axis. None if it has none, or no kernel would gain."""
    batched = [True] * len(shapes)
    if isinstance(plan, Convolution) and not plan.mapped:
        batched[1] = ROLES[kind][1] != "kernel"
        busy = [plan.channel_position, *(axis.position for axis in plan.axes)]
    elif isinstance(plan, (Pool, FinishedSum)) and kind is not Kind.STORE:
        busy = [axis.position for axis in plan.axes]
    elif isinstance(plan, Resize):
        busy = list(plan.sizes)
    elif isinstance(plan, Grid):
        busy = [-len(plan.sizes) - 1]
    else:
        return None
    sizes = {shape[0] for shape, has_it in zip(shapes, batched) if has_it}
    return batched if len(sizes) == 1 and -len(shapes[0]) not in busy else None
