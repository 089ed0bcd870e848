"""The choice among methods: a pure function of plan, shapes and target, which says why."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from jaxpool._backends.convolution import ConvProblem
from jaxpool._backends.flags import Flags
from jaxpool._backends.method import Choice, Method, Operand, Problem, first_willing
from jaxpool._backends.xla.pooling import tuning
from jaxpool._plan.finished_sum import FinishedSum
from jaxpool._plan.kinds import Kind
from jaxpool._plan.patches import Patches
from jaxpool._plan.plans import Convolution, Pool
from jaxpool._plan.target import Target
from jaxpool._select import trimming
from jaxpool._select.order import ORDER


def choose(
    kind: Kind,
    plan: object,
    operands: Sequence[Operand],
    lowering: str,
    target: Target,
    preferred: Sequence[Method] = (),
) -> Choice:
    p = problem(kind, plan, operands, lowering, target)
    p = replace(p, methods=(*preferred, *p.methods), choose=partial(p.choose, preferred=preferred))
    if isinstance(plan, FinishedSum):  # its divisors count the padding that trimming would drop
        return tuning.choose(p)
    if isinstance(plan, Pool) and kind is not Kind.STORE:
        return trimming.of_windows(tuning.choose, p)
    if isinstance(plan, Convolution) and len(operands) == 3:  # its segments fix the length
        return first_willing(ConvProblem.of(p))
    if isinstance(plan, Convolution):
        return trimming.of_windows(lambda p: first_willing(ConvProblem.of(p)), p)
    return trimming.of_patches(p) if isinstance(plan, Patches) else first_willing(p)


def problem(
    kind: Kind, plan: object, operands: Sequence[Operand], lowering: str, target: Target
) -> Problem:
    tuned = "lax" if target.family == "other" else target.family
    mode = lowering if lowering in ("lax", "apple") else tuned
    flags = Flags(
        low_rank=mode == "apple",
        barriers=mode == "cpu",
        on_cpu=mode in ("cpu", "several"),
        loses_nan="cpu" in target.platforms,
        devices=target.devices,
    )
    methods = tuple(method for method, modes in ORDER.items() if mode in modes)
    step = partial(choose, lowering=lowering, target=target)
    return Problem(kind, plan, tuple(operands), lowering, target, mode, flags, methods, step)
