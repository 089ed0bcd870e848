"""`python -m jaxpool bench`: what `accelerate` gains on the default device, as Markdown."""

import statistics
import sys
import time
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxpool
from jaxpool._check import environment
from jaxpool._check.worker import Worker, WorkerError, first_line
from jaxpool._check.workloads import WORKLOADS

_ROUNDS, _ROUND_SECONDS = 4, 0.3
_CPU_BATCH, _GPU_BATCH = 8, 64
_BAR = 26

Time = float | str
"""Seconds, or why there are none."""


def bench() -> int:
    """Print the report, and return the exit status."""
    with Worker() as worker:
        if not environment.introduce(worker):
            return 1
        times = dict[str, list[Time]]()
        for name in WORKLOADS:
            filled = _BAR * len(times) // len(WORKLOADS)
            print(f"\r[{'#' * filled:{_BAR}}] {name:30}", end="", file=sys.stderr, flush=True)
            try:
                times[name] = worker.run(partial(race, name))
            except WorkerError as error:
                times[name] = [str(error)] * 2
        print(f"\r{'':{_BAR + 33}}\r", end="", file=sys.stderr)
    print(*table(times), sep="\n")
    return int(any(isinstance(ours, str) for _, ours in times.values()))


def race(name: str) -> list[Time]:
    """Stock lax's time and ours: the median of the best of some alternating rounds."""
    fn, image, kernels = WORKLOADS[name]
    batch = _CPU_BATCH if jax.default_backend() == "cpu" else _GPU_BATCH
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, np.float32) for shape in ((batch, *image), *kernels)]
    arrays = jax.device_put(arrays)

    def step(*arrays: Any) -> Any:
        y, pull_back = jax.vjp(fn, *arrays)
        return y, pull_back(y)

    sides: Any = jax.jit(step), jaxpool.accelerate(step)
    times = list[Time]((np.inf, np.inf))
    for _ in range(_ROUNDS):
        for n, side in enumerate(sides):
            if not isinstance(best := times[n], str):
                try:
                    times[n] = min(best, _round(partial(side, *arrays), first=best == np.inf))
                except Exception as error:  # Apple's plugins refuse some stock gradients
                    times[n] = first_line(error)
    return times


def _round(call: Any, first: bool) -> float:
    if first:
        jax.block_until_ready(call())
    times = list[float]()
    while sum(times) < _ROUND_SECONDS:
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def table(times: dict[str, list[Time]]) -> list[str]:
    lines = [
        f"With gradients, in float32, at batch {_CPU_BATCH} on a CPU and {_GPU_BATCH} on a GPU.",
        "",
        "| Workload | Stock lax, ms | jaxpool, ms | Speed-up |",
        "|---|--:|--:|--:|",
    ]
    gains, errors = {}, []
    for name, (stock, ours) in times.items():
        cells = ["ERROR" if isinstance(t, str) else f"{1e3 * t:.2f}" for t in (stock, ours)]
        errors += [f"- {name}: {t}" for t in dict.fromkeys((stock, ours)) if isinstance(t, str)]
        gain = ""
        if not isinstance(stock, str) and not isinstance(ours, str):
            gains[name] = stock / ours
            gain = f"{gains[name]:.2f}x" + " **loss**" * (ours > stock)
        lines.append(f"| {name} | {' | '.join(cells)} | {gain} |")
    if gains:
        mean, worst = statistics.geometric_mean(gains.values()), min(gains, key=gains.__getitem__)
        lines += ["", f"Geometric mean {mean:.2f}x. The worst is {gains[worst]:.2f}x: {worst}."]
    return lines + [""] * bool(errors) + errors
