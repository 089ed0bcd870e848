"""What a program is being compiled for."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxpool._plan.sizes import Size, is_static

APPLE_PLATFORMS = ("METAL", "metal", "mps", "mtl", "iree_metal")
GPU_PLATFORMS = ("cuda", "rocm", "gpu")
LOWERINGS = ("auto", "xla", "lax", "apple")
MOST_APPLE_CHANNELS = 2**16
"""MPSGraph has silently given wrong values for a convolution with more."""


@dataclass(frozen=True, slots=True)
class Devices:
    """The compiler may split arrays over `count` devices. An export may meet `any_mesh` later."""

    count: int = 1
    any_mesh: bool = False

    @property
    def may_be_several(self) -> bool:
        return self.any_mesh or self.count > 1

    @property
    def shard_counts(self) -> list[int]:
        return [shards for shards in range(2, self.count + 1) if self.count % shards == 0]

    def shardable(self, blocks: Size) -> Size:
        """`blocks`, rounded up to divide among the devices, unless they are too few to be split."""
        if not is_static(blocks) or blocks < self.count:
            return blocks
        return blocks + -blocks % self.count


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


STOCK = Target.of((), exported=True)
"""No platform in particular, and without jaxpool."""
