"""Timing calls that return only when their work is done."""

import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

_CPU_ROUNDS, _GPU_ROUNDS = 3, 2
_ROUND_SECONDS, _ROUND_CALLS, _LONGEST_ROUND = 0.1, 6, 1.0
"""A round has both the seconds and the calls, as a training loop would, unless that takes long."""
_SIDE_SECONDS = 2.0
"""A side that has been timed for this long sits out the remaining rounds."""
_SLOW_SECONDS = 5.0
"""A side that takes this long on a CPU is timed by its first call."""


class Side(NamedTuple):
    """`start` launches the work, and `wait` takes what it gave and returns the finished arrays."""

    start: Callable[[], Any]
    wait: Callable[[Any], Any]

    def __call__(self) -> Any:
        return self.wait(self.start())


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the seconds it took."""
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def race(sides: dict[str, Side], first_calls: dict[str, float], gpu: bool) -> dict[str, float]:
    """Seconds per call, from alternating rounds. Each side has had its first call."""
    rounds: dict[str, list[list[float]]] = {name: [] for name in sides}
    for _ in range(_GPU_ROUNDS if gpu else _CPU_ROUNDS):
        for name, side in sides.items():
            if first_calls[name] > _SLOW_SECONDS and not gpu:
                rounds[name] = [[first_calls[name]]]
            elif sum(itertools.chain(*rounds[name])) < _SIDE_SECONDS:
                rounds[name].append(_round(side, gpu))
    return {name: _typical(times, gpu) for name, times in rounds.items()}


def alone(side: Side, gpu: bool) -> float:
    """Seconds per call of a side with no rival."""
    side()  # the first touch of a large heap can take seconds
    return _typical([_round(side, gpu) for _ in range(_CPU_ROUNDS + 1)], gpu)


def _typical(rounds: list[list[float]], gpu: bool) -> float:
    """The median. A shared CPU has slow spells of seconds, so there it is the best round's."""
    if gpu:
        return statistics.median(itertools.chain(*rounds))
    return min(map(statistics.median, rounds))


def _round(side: Side, gpu: bool) -> list[float]:
    """Seconds per call. On a GPU, calls are queued ten at a time, as in a training loop."""
    queued = 10 if gpu else 1

    def calls() -> None:
        for _ in range(queued - 1):
            side.start()
        side()

    time.sleep(0.01 if gpu else 0.05)  # the other side's threads stop spinning
    times: list[float] = []
    while sum(times) * queued < (
        _ROUND_SECONDS if len(times) * queued >= _ROUND_CALLS else _LONGEST_ROUND
    ):
        times.append(timed(calls)[1] / queued)
    return times[len(times) // 3 :]  # caches and the heap settle over the first calls
