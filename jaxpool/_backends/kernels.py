"""What a program must be like to call jaxpool's own kernels, on any platform."""

import os

from jaxpool._backends.method import ONE_DEVICE, STATIC, Need
from jaxpool._plan.sizes import is_static

OLDEST_PTX = "compute_80"
"""The setting that has the driver compile the CUDA kernels from what the oldest GPUs run."""


def setting() -> str:
    return os.environ.get("JAXPOOL_KERNELS", "").strip().lower() or "1"


def turned_off() -> str:
    return "JAXPOOL_KERNELS turns the kernels off" if setting() in ("0", "false", "off") else ""


def needs(*present: Need) -> tuple[Need, ...]:
    """`present` say whether this machine has the kernels."""
    return (
        Need(lambda p: p.lowering == "auto", 'lowering="xla" was asked for'),
        Need(lambda p: not p.target.exported, "an export holds only standard StableHLO"),
        ONE_DEVICE,
        *present,
        Need(lambda p: all(is_static(*a.shape) for a in p.operands), STATIC.otherwise),
    )
