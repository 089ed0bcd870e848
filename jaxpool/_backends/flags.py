"""How XLA's methods spell their steps."""

from dataclasses import dataclass, field

from jaxpool._plan.target import Devices


@dataclass(frozen=True, slots=True)
class Flags:
    """They follow from the target, and a method may change them for its own steps.

    `low_rank`: keep `pad` and `reduce` at rank 4 or less, as Apple's plugins need.
    `barriers`: store intermediate arrays, so that XLA does not recompute them for each reader.
    `pad_each_tap`: pad every tap's slice on its own, which XLA fuses, instead of copying the input.
    `on_cpu`: steer XLA's CPU back end.
    `loses_nan`: the program may run on a CPU, whose max and min reductions can lose NaN.
    """

    low_rank: bool = False
    barriers: bool = False
    pad_each_tap: bool = False
    on_cpu: bool = False
    loses_nan: bool = False
    devices: Devices = field(default_factory=Devices)
