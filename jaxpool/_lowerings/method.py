"""A method is a row of a table. The first row that does not decline is the one used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from jaxpool._arrays.dtypes import is_float
from jaxpool._lowerings.situation import MODES, Situation
from jaxpool._plan.kinds import Kind


class Situated(Protocol):
    @property
    def situation(self) -> Situation: ...


Problem = TypeVar("Problem", bound=Situated)


@dataclass(frozen=True)
class Need(Generic[Problem]):
    """A condition, and what to tell people where it does not hold, if anything."""

    holds: Callable[[Problem], bool]
    otherwise: str | Callable[[], str]


@dataclass(frozen=True, eq=False)
class Method(Generic[Problem]):
    """`run(problem, *arrays)` computes the primitives of `kinds`, in the given `modes`.

    `name` and `reason` are only for people. Where a method `builds_on` another choice, that one's
    name fills the `{}` in `name`. With no reason of its own, it has that choice's or the mode's.
    """

    name: str
    reason: str
    run: Callable[..., Any]
    kinds: tuple[Kind, ...]
    modes: tuple[str, ...] = MODES
    needs: tuple[Need[Problem], ...] = ()
    builds_on: Callable[[Problem], "Choice"] | None = None

    def declines(self, problem: Problem) -> str | None:
        objection = next((need.otherwise for need in self.needs if not need.holds(problem)), None)
        return objection() if callable(objection) else objection


class Choice(NamedTuple):
    """`run` takes the arrays. `declined` has the name and the objection of each earlier method."""

    method: Method[Any]
    name: str
    reason: str
    declined: tuple[tuple[str, str], ...]
    run: Callable[..., Any]


def first_willing(table: Sequence[Method[Problem]], problem: Problem) -> Choice:
    situation = problem.situation
    declined = []
    for method in table:
        if situation.kind not in method.kinds or situation.mode not in method.modes:
            continue
        if (objection := method.declines(problem)) is not None:
            declined += [(method.name, objection)] * bool(objection)
            continue
        name, reason = method.name, method.reason
        if method.builds_on:
            inner = method.builds_on(problem)
            name, reason = name.format(inner.name), reason or inner.reason
            declined += inner.declined
        run, distinct = partial(method.run, problem), tuple(dict.fromkeys(declined))
        return Choice(method, name, reason or situation.why_untuned, distinct, run)
    raise LookupError(f"no method takes {situation}")


ONE_DEVICE: Need[Any] = Need(
    lambda p: not p.situation.target.partitioned, "XLA partitions the program"
)
SEVERAL_DEVICES: Need[Any] = Need(
    lambda p: p.situation.target.partitioned, "it only serves to keep shards in place"
)
FLOATS: Need[Any] = Need(lambda p: is_float(p.situation.operands[0].dtype), "it takes only floats")
STATIC: Need[Any] = Need(lambda p: p.is_static, "a size is symbolic")
