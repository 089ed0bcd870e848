"""What the XLA of this version of JAX does well, and what it gets wrong."""

import jax

FUSES_INTO_SUMS = jax.__version_info__ >= (0, 7, 2)
"""Whether a short sum on the CPU shares a loop with its terms. That of JAX 0.5 stores them."""

CONFUSES_FILLS = jax.__version_info__ < (0, 12, 0)
"""Whether a sharded array is padded once for all windows of one shape, whatever their fills."""

DROPS_SHORT_RUNS = jax.__version_info__ < (0, 12, 0)
"""Whether padding can lose data that is shorter than a shard and lies across the end of one."""

ADDS_REPLICAS = jax.__version_info__ < (0, 12, 1)
"""Whether the parts of a sharded convolution are summed over all devices, replicas included."""

MISCUTS_GROUPS = jax.__version_info__ < (0, 12, 2)
"""Whether a grouped convolution goes wrong if it has one tap, or its shards end inside a group."""
