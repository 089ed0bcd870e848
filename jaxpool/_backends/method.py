"""A method says what it needs of a problem. The first whose needs all hold is the one used."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

from jaxpool._arrays.dtypes import is_float
from jaxpool._backends.flags import Flags
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import Shape, ceil_div
from jaxpool._plan.target import Target


class Operand(Protocol):
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> Any: ...


@dataclass(frozen=True)
class Problem:
    """One primitive to be lowered.

    `mode` is the form that was asked for, or else the family of platforms to tune for, and
    `methods` are what it tries. `choose(kind, plan, operands)` solves a step of this problem.
    """

    kind: Kind
    plan: Any
    operands: tuple[Operand, ...]
    lowering: str
    target: Target
    mode: str
    flags: Flags
    methods: tuple["Method", ...]
    choose: Callable[..., "Choice"]

    @property
    def is_static(self) -> bool:
        return all(axis.is_static for axis in self.plan.axes)

    @property
    def is_disjoint(self) -> bool:
        return all(axis.is_disjoint for axis in self.plan.axes)

    @property
    def splits_evenly(self) -> bool:
        """Whether a reshape can cut the axes into strides. If not, XLA gathers a sharded one."""
        strided = [axis for axis in self.plan.axes if axis.stride > 1 and axis.is_static]
        counts = (n for axis in strided for n in (axis.outputs, ceil_div(axis.size, axis.stride)))
        return all(self.target.devices.shardable(count) == count for count in counts)

    @property
    def reshapes_in_place(self) -> bool:
        """`splits_evenly`, and not into a few windows that each hold several devices' shards."""
        few = any(a.is_static and 1 < a.outputs < self.target.devices.count for a in self.plan.axes)
        return self.splits_evenly and not few


class Need(NamedTuple):
    """A condition on a problem, and what to tell people where it does not hold, if anything."""

    holds: Callable[[Any], object]
    otherwise: str | Callable[[], str] = ""


class Method:
    """`run(problem, *arrays)` computes the primitives of `kinds`.

    `name` and `reason` are only for people. A method that `builds_on` another choice gets that
    one's `run` before the arrays, and its name in place of `{}`. `cost` is a convolution's time
    for each product, in nanoseconds, where that is known.
    """

    def __init__(
        self,
        name: str,
        reason: str,
        run: Callable[..., Any],
        kinds: Kind | tuple[Kind, ...],
        *needs: Need,
        builds_on: Callable[[Any], "Choice"] | None = None,
        cost: Callable[[], float] | None = None,
    ) -> None:
        self.name, self.reason, self.run, self.needs = name, reason, run, needs
        self.kinds = kinds if isinstance(kinds, tuple) else (kinds,)
        self.builds_on, self.cost = builds_on, cost


class Choice(NamedTuple):
    """`run` takes the arrays. `declined` has the objection of each earlier method."""

    method: Method
    name: str
    reason: str
    declined: dict[Method, str]
    run: Callable[..., Any]


def first_willing(p: Problem) -> Choice:
    declined = {}
    for method in (method for method in p.methods if p.kind in method.kinds):
        if unmet := next((need for need in method.needs if not need.holds(p)), None):
            if objection := unmet.otherwise() if callable(unmet.otherwise) else unmet.otherwise:
                declined[method] = objection
        elif method.builds_on:
            inner = method.builds_on(p)
            declined |= {m: why for m, why in inner.declined.items() if m not in declined}
            name, reason = method.name.format(inner.name), method.reason or inner.reason
            return Choice(method, name, reason, declined, partial(method.run, p, inner.run))
        else:
            reason = method.reason or _why_untuned(p)
            return Choice(method, method.name, reason, declined, partial(method.run, p))
    raise LookupError(f"no method takes {p.kind} of {p.plan}")


def _why_untuned(p: Problem) -> str:
    if p.lowering == p.mode:
        return f'lowering="{p.lowering}" was asked for'
    if p.mode == "apple":
        return "the form that Apple's GPU plugins accept"
    return "no other form is known to be faster here"


def planned(function: Callable[..., Any]) -> Callable[..., Any]:
    """The `run` of a function of the arrays, the plan and the flags."""
    return lambda p, *arrays: function(*arrays, p.plan, p.flags)


ONE_DEVICE = Need(lambda p: not p.target.partitioned, "XLA partitions the program")
SEVERAL_DEVICES = Need(lambda p: p.target.partitioned, "it only serves to keep shards in place")
FLOATS = Need(lambda p: is_float(p.operands[0].dtype), "it takes only floats")
STATIC = Need(lambda p: p.is_static, "a size is symbolic")
DISJOINT = Need(lambda p: p.is_disjoint, "the windows overlap")
