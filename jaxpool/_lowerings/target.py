"""What a program is being compiled for."""

from collections.abc import Sequence
from dataclasses import dataclass

APPLE_PLATFORMS = ("METAL", "metal", "mps", "mtl", "iree_metal")
GPU_PLATFORMS = ("cuda", "rocm", "gpu")
LOWERINGS = ("auto", "xla", "lax", "apple")


@dataclass(frozen=True, slots=True)
class Target:
    """`family` is "cpu", "gpu", "apple", "several" or "other"; `platforms` are JAX's names.

    `devices` is how many the compiler may split the arrays over. A program that is `exported`
    must run without jaxpool. `after_convolution`, XLA stores a GPU's images channels last for
    cuDNN, whatever their layout; before one they lie as they are declared.
    """

    family: str
    platforms: tuple[str, ...]
    devices: int
    exported: bool
    after_convolution: bool

    @classmethod
    def of(
        cls,
        platforms: Sequence[str],
        devices: int = 1,
        exported: bool = False,
        after_convolution: bool = False,
    ) -> "Target":
        families = {_family(platform) for platform in platforms}
        if "apple" in families:
            families = {"apple"}
        family = families.pop() if len(families) == 1 else "several"
        return cls(family, tuple(platforms), devices, exported, after_convolution)

    @property
    def partitioned(self) -> bool:
        return self.devices > 1


def _family(platform: str) -> str:
    if platform in APPLE_PLATFORMS:
        return "apple"
    if platform in GPU_PLATFORMS:
        return "gpu"
    return "cpu" if platform == "cpu" else "other"
