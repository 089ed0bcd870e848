"""What a device needs from its neighbours when an axis is sharded.

Where that is more than a neighbour holds, XLA's partitioner gets some operations wrong or aborts:
those that space out their input, padded pools, and padded convolutions of two sharded operands.
"""

from dataclasses import dataclass

from jaxpool._plan.axis import Axis
from jaxpool._plan.sizes import Size, ceil_div, is_static, surely_at_least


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

    def have_near_halos(self, axis: Axis, spacing: int = 1) -> bool:
        """Whether no window passes a neighbour, over an input with elements `spacing` apart."""
        if not axis.is_static:
            return not self.may_be_several
        if self.any_mesh:
            aligned = axis.stride == spacing == 1 and axis.outputs == axis.size
            return aligned and max(axis.before, axis.overrun) <= 1
        return not any(_passes_neighbour(axis, shards, spacing) for shards in self.shard_counts)

    def may_cut_a_short_run(self, size: Size, before: Size, after: Size) -> bool:
        """Whether padded data that is shorter than a shard may lie across the end of one."""
        if not self.may_be_several or size == 1 or before == 0:
            return False
        if self.any_mesh or not is_static(size, before, after):
            return not surely_at_least(size, before + after)
        shards = (ceil_div(before + size + after, count) for count in self.shard_counts)
        return any(size < shard < before % shard + size for shard in shards)


def _passes_neighbour(axis: Axis, shards: int, spacing: int) -> bool:
    held, windows = ceil_div(axis.size, shards), ceil_div(axis.outputs, shards)
    for shard in range(shards):
        start = shard * windows * axis.stride - axis.before
        first = ceil_div(start, spacing)
        end = ceil_div(start + (windows - 1) * axis.stride + axis.span, spacing)
        if max(shard * held - first, end - (shard + 1) * held) > held:
            return True
    return False
