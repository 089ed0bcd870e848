"""The faults of XLA's partitioner, each with the JAX version that ends it, and their workarounds.

`steps` avoids those of single operations, and `convolution` has methods for the rest. Each of these
gives wrong values, fails XLA's verifier or aborts. No version has yet ended these:

- A stride along an axis with one output. Plans drop it, as does `steps.strided_slice`.
- A halo that passes a neighbouring device, in a padded pool, a padded kernel gradient or a strided
  input gradient: `steps.has_near_halos`.
- Two unpadded taps over spaced outputs: `steps.padding_of_spaced`.
- Interior padding: `steps.spaced_in_blocks`.
"""

from jaxpool._jax.versions import is_before

CONFUSES_FILLS = is_before(0, 12, 0)
"""A sharded array is padded once for all windows of one shape, whatever their fills."""

DROPS_SHORT_RUNS = is_before(0, 12, 0)
"""Padding can lose data that is shorter than a shard and lies across the end of one."""

SCATTERS_FILLER = is_before(0, 12, 1)
"""A scatter also writes what fills up an uneven shard of its indices."""

ADDS_REPLICAS = is_before(0, 12, 1)
"""The parts of a sharded convolution are summed over all devices, replicas included."""

MISCUTS_GROUPS = is_before(0, 12, 2)
"""A grouped convolution goes wrong if it has one tap, or its shards end inside a group."""
