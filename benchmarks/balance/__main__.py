"""Project how evenly the CPU kernels divide each network's layers among more threads.

The real kernels cut each layer into jobs. These are timed one after another, and each goes to the
simulated thread that is free first. Memory bandwidth and waking threads are not modelled.
"""

import argparse
import ctypes
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

HERE = Path(__file__).parent
BUILD = HERE.parent.parent / "build" / "balance"
SHARE_THAT_MATTERS = 0.01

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
from jaxpool._backends.cpu import library  # noqa: E402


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
    seconds = ctypes.CDLL(str(library._library(library.kernels().instruction_set))).jaxpool_seconds
    seconds.restype = ctypes.c_double
    return seconds


def layers(case: Case, seconds: Any) -> list[Layer]:
    """Each distinct call of a kernel, run alone."""
    with mock.patch.object(library, "call", wraps=library.call) as spy:
        jax.clear_caches()
        jax_side.compiled(case, Scale(), "ours", jax_side.operands(case, Scale()))
    # Those in an arena were first traced without it.
    calls = {repr(call): call for call in spy.call_args_list if "arena" not in call.kwargs}
    found, random = [], np.random.default_rng(0)

    def like(x: Any) -> np.ndarray:
        return random.standard_normal(x.shape, np.float32).astype(x.dtype)

    for call in calls.values():
        handler, _, *operands = call.args
        arrays = [jax.device_put(x if isinstance(x, np.ndarray) else like(x)) for x in operands]
        run = jax.jit(lambda *x, c=call: library.call(*c.args[:2], *x, **c.kwargs))
        times = []
        for _ in range(5):
            jax.block_until_ready(run(*arrays))
            times.append((seconds(False) / options.threads, seconds(True)))
        what = [handler, *(v for v in call.kwargs.values() if isinstance(v, str))]
        name = " ".join([*what, *(str(x.shape) for x in operands[:2])])
        found.append(Layer(name, *np.min(times, axis=0)))
    return found


def main() -> None:
    seconds = simulated_kernels()
    print(
        f"| Busiest of {options.threads} threads over the mean | All layers | Worst that matters |"
    )
    print("|---|--:|--:|")
    for case in rows.matching(Scale(), options.only):
        found = layers(case, seconds)
        mean, busiest = sum(x.mean for x in found), sum(x.busiest for x in found)
        large = [x for x in found if x.mean > SHARE_THAT_MATTERS * mean]
        worst = max(x.busiest / x.mean for x in large)
        print(f"| {case.title} | {busiest / mean:.2f}x | {worst:.2f}x |", flush=True)
        for x in sorted(found, key=lambda x: x.mean - x.busiest)[: options.worst]:
            print(f"    {x.busiest / x.mean:.2f}x of {x.mean / mean:.1%}: {x.name}")


main()
