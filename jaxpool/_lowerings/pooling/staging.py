"""The one choice that looks at this machine while tracing: whether winners come in stages."""

from jaxpool._kernels import cuda
from jaxpool._lowerings.pooling import choice, cuda_choice
from jaxpool._lowerings.situation import Operand, Situation
from jaxpool._lowerings.target import Target
from jaxpool._plan.kinds import Kind
from jaxpool._plan.plans import Pool
from jaxpool._plan.stages import without_idle_taps
from jaxpool._plan.staging import winner_stages


def stages_of_winners(plan: Pool, x: Operand, lowering: str) -> list[Pool]:
    """`winner_stages`, unless this machine has one GPU and a kernel takes the whole window.

    Stages would double that kernel's traffic. Either answer is right on every platform.
    """
    stages = winner_stages(plan)
    if len(stages) == 1 or cuda.absence() or len(cuda.gpus()) > 1:
        return stages
    whole = plan.over(tuple(map(without_idle_taps, plan.axes)))
    target = Target.of(["cuda"], after_convolution=True)  # as in most programs that train
    situation = Situation(Kind.WINDOW_WINNER, (x,), lowering, target)
    return [whole] if choice.choose(whole, situation).method in cuda_choice.METHODS else stages
