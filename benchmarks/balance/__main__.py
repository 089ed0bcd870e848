"""Project how evenly the CPU kernels divide each network's layers among more threads.

The real kernels cut each layer into jobs. These are timed one after another, and each goes to the
simulated thread that is free first. Memory bandwidth and waking threads are not modelled.
"""

import argparse
import ctypes
import itertools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

HERE = Path(__file__).parent
BUILD = HERE.parent.parent / "build" / "balance"
SHARE_THAT_MATTERS = 0.01
RUNS = 7

parser = argparse.ArgumentParser(prog="python -m benchmarks.balance", description=__doc__)
parser.add_argument("threads", type=int)
parser.add_argument("--only", nargs="+", default=["network"], metavar="TEXT")
parser.add_argument("--worst", type=int, default=0, help="how many layers to list for each")
options = parser.parse_args()
# The size of XLA's pool, and no kernels before the simulated ones.
os.environ |= {"PJRT_NPROC": str(options.threads), "JAXPOOL_KERNELS": "0"}

import jax  # noqa: E402
import numpy as np  # noqa: E402

from benchmarks import jax_side, rows  # noqa: E402
from benchmarks.case import Case, Scale  # noqa: E402
from jaxpool._backends.cpu import library, sequences  # noqa: E402
from jaxpool._fusion.sequences import in_sequences  # noqa: E402


class Layer(NamedTuple):
    name: str
    mean: float
    busiest: float


def simulated_kernels() -> Any:
    defined = {"CMAKE_BUILD_TYPE": "Release", "JAXPOOL_THREADS": HERE / "threads.cc"}
    defined["Python_EXECUTABLE"] = sys.executable
    configure = ["-S", HERE.parent.parent, "-B", BUILD, *(f"-D{k}={v}" for k, v in defined.items())]
    for arguments in configure, ["--build", BUILD, "--parallel", str(os.cpu_count())]:
        subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)
    library._FOLDER = BUILD
    del os.environ["JAXPOOL_KERNELS"]
    kernels = ctypes.CDLL(str(library._library(library.kernels().instruction_set)))
    kernels.jaxpool_seconds.restype = ctypes.c_double
    return kernels


def distinct_layers(case: Case) -> Iterator[tuple[str, Callable[..., Any], list[Any]]]:
    """The name, function and operands of each call of a kernel, or pair that runs as one."""
    with (
        mock.patch.object(library, "call", wraps=library.call) as alone,
        mock.patch.object(sequences, "run", wraps=sequences.run) as joined,
    ):
        jax.clear_caches()
        jax_side.compiled(case, Scale(), "ours", jax_side.operands(case, Scale()))

    def key(attributes: Any) -> str:
        return repr(
            [
                np.ravel(attributes.get(name, 0)).tolist()
                for name in ("axes", "groups", "inputs", "outputs", "kind", "program")
            ]
        )

    # Those in an arena or a sequence were first traced by themselves.
    calls = {repr(c): c for c in alone.call_args_list if not {"arena", "calls"} & set(c.kwargs)}
    steps = (itertools.pairwise(each.args[0]) for each in joined.call_args_list)
    pairs = {
        (key(a.attributes), key(b.attributes)) for a, b in itertools.chain(*steps) if a.feeds_next
    }
    by_key, paired = {key(c.kwargs): c for c in calls.values()}, set(itertools.chain(*pairs))
    for call in calls.values():
        if key(call.kwargs) not in paired:
            yield name_of(call), partial(called, call), call.args[2:]
    for first, second in ((by_key[a], by_key[b]) for a, b in sorted(pairs)):

        def pair(*x: Any, a: Any = first, b: Any = second) -> list[Any]:
            count = len(a.args) - 2
            return called(b, *called(a, *x[:count]), *x[count:])

        operands = [*first.args[2:], *second.args[3:]]
        yield f"{name_of(first)}, then depthwise", partial(in_sequences, pair), operands


def called(call: Any, *arrays: Any) -> list[Any]:
    return jax.tree.leaves(library.call(*call.args[:2], *arrays, **call.kwargs))


def name_of(call: Any) -> str:
    what = [call.args[0], *(v for v in call.kwargs.values() if isinstance(v, str))]
    return " ".join([*what, *(str(x.shape) for x in call.args[2:4])])


def layers(case: Case, kernels: Any) -> list[Layer]:
    found, random = [], np.random.default_rng(0)

    def like(x: Any) -> np.ndarray:
        return random.standard_normal(x.shape, np.float32).astype(x.dtype)

    for name, fn, operands in distinct_layers(case):
        arrays = [jax.device_put(x if isinstance(x, np.ndarray) else like(x)) for x in operands]
        run = jax.jit(lambda _, *x, fn=fn: fn(*x), donate_argnums=0, keep_unused=True)
        results = jax.block_until_ready(jax.jit(fn)(*arrays))
        for n in range(RUNS):
            kernels.jaxpool_start_run(n == 0)
            # Into pages that are mapped, as an arena's are.
            results = jax.block_until_ready(run(results, *arrays))
        total, busiest = map(kernels.jaxpool_seconds, (False, True))
        found.append(Layer(name, total / options.threads, busiest))
    return found


def main() -> None:
    kernels = simulated_kernels()
    print(
        f"| Busiest of {options.threads} threads over the mean | All layers | Worst that matters |"
    )
    print("|---|--:|--:|")
    for case in rows.matching(Scale(), options.only):
        found = layers(case, kernels)
        mean, busiest = sum(x.mean for x in found), sum(x.busiest for x in found)
        large = [x for x in found if x.mean > SHARE_THAT_MATTERS * mean]
        worst = max(x.busiest / x.mean for x in large)
        print(f"| {case.title} | {busiest / mean:.2f}x | {worst:.2f}x |", flush=True)
        for x in sorted(large, key=lambda x: x.mean / x.busiest)[: options.worst]:
            print(f"    {x.busiest / x.mean:.2f}x of {x.mean / mean:.1%}: {x.name}")


main()
