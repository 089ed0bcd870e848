"""What a program is being compiled for."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxpool._plan.halos import Devices

APPLE_PLATFORMS = ("METAL", "metal", "mps", "mtl", "iree_metal")
GPU_PLATFORMS = ("cuda", "rocm", "gpu")
LOWERINGS = ("auto", "xla", "lax", "apple")


@dataclass(frozen=True, slots=True)
class Target:
    """`family` is "cpu", "gpu", "apple", "several" or "other"; `platforms` are JAX's names.

    A program that is `exported` must run without jaxpool. `after_convolution`, XLA stores a GPU's
    images channels last for cuDNN, whatever their layout; before one they lie as they are declared.
    """

    family: str
    platforms: tuple[str, ...]
    devices: Devices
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
        # An export for one device can be called on any mesh. An Apple GPU is never part of one.
        any_mesh = exported and devices == 1 and families != {"apple"} and bool(platforms)
        if "apple" in families:
            families = {"apple"}
        family = "several" if len(families) > 1 else next(iter(families), "other")
        return cls(
            family, tuple(platforms), Devices(devices, any_mesh), exported, after_convolution
        )

    @property
    def partitioned(self) -> bool:
        return self.devices.count > 1

    @property
    def is_stock(self) -> bool:
        """Whether the program is for tools that read JAX's, and so for no platform."""
        return not self.platforms


def _family(platform: str) -> str:
    if platform in APPLE_PLATFORMS:
        return "apple"
    if platform in GPU_PLATFORMS:
        return "gpu"
    return "cpu" if platform == "cpu" else "other"
