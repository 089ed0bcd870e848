"""The one choice that looks at this machine while tracing: whether winners come in stages."""

from jaxpool._backends.cuda import launcher, machine, pooling
from jaxpool._backends.method import Operand
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Pool
from jaxpool._plan.stages import without_idle_taps
from jaxpool._plan.staging import winner_stages
from jaxpool._plan.target import Target
from jaxpool._select import choose


def stages_of_winners(plan: Pool, x: Operand, lowering: str) -> list[Pool]:
    """`winner_stages`, unless this machine has one GPU and a kernel takes the whole window.

    Stages would double that kernel's traffic. Either answer is right on every platform.
    """
    stages = winner_stages(plan)
    if len(stages) == 1 or launcher.absence() or len(machine.gpus()) > 1:
        return stages
    whole = plan.over(tuple(map(without_idle_taps, plan.axes)))
    target = Target.of(["cuda"], after_convolution=True)  # as in most programs that train
    method = choose(Kind.WINDOW_WINNER, whole, (x,), lowering, target).method
    return [whole] if method in pooling.METHODS else stages
