"""Sections of rows that are raced and printed, for what the main tables do not hold."""

import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.timing import Side, race, timed

Row = tuple[str, dict[str, Side]]
GPU = jax.default_backend() == "gpu"


def normal(*shape: int, dtype: Any = np.float32) -> jax.Array:
    return jnp.asarray(np.random.default_rng(0).standard_normal(shape, np.float32), dtype)


def compiled(fn: Callable[..., Any], *arrays: Any) -> Side:
    arrays = tuple(map(jnp.asarray, arrays))
    return Side(partial(jax.jit(fn).lower(*arrays).compile(), *arrays), jax.block_until_ready)


def with_gradients(fn: Callable[..., Any], *arrays: jax.Array) -> Side:
    def train(cotangent: jax.Array, *arrays: jax.Array) -> Any:
        y, pull_back = jax.vjp(fn, *arrays)
        return y, pull_back(cotangent)

    result = jax.eval_shape(fn, *arrays)
    return compiled(train, normal(*result.shape, dtype=result.dtype), *arrays)


def plain(fn: Callable[..., Any], *arguments: Any) -> Side:
    return Side(partial(fn, *arguments), lambda results: results)


def main(*sections: Callable[[], Iterator[Row]]) -> None:
    """Runs the sections that the command line names, or all. A row's first side is ours."""
    for section in sections:
        if sys.argv[1:] and section.__name__ not in sys.argv:
            continue
        print(f"\n{section.__name__}: {section.__doc__} The last column is our speed-up.")
        gains = []
        for label, sides in section():
            first_calls = {name: timed(side)[1] for name, side in sides.items()}
            ours, *others = (times := race(sides, first_calls, GPU)).values()
            gains.append(min(others) / ours)
            columns = "  ".join(
                f"{name} {seconds * 1e3:8.3f} ms" for name, seconds in times.items()
            )
            print(f"{label:48}{columns}  {gains[-1]:.2f}x", flush=True)
        if gains:
            print(
                f"geometric mean {statistics.geometric_mean(gains):.2f}x, worst {min(gains):.2f}x"
            )
