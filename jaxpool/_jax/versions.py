"""Which JAX this is."""

import jax


def is_before(*version: int) -> bool:
    return bool(jax.__version_info__ < version)
