"""Print the time of compiling one side of a benchmark row, and of each fusion and custom call."""

import argparse
import gzip
import json
import os
import re
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import jax

from benchmarks import jax_side, rows
from benchmarks.case import Case, Scale
from benchmarks.timing import Side, timed

_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%?(\S+) = (.*?) ([\w-]+)\((.*)$", re.MULTILINE)
_CONTAINERS = ("while", "call", "conditional")
"""Their time is that of the instructions inside them."""


class Instruction(NamedTuple):
    kind: str
    result: str


def instructions(hlo: str) -> dict[str, Instruction]:
    """By name. A custom call's kind is its target, and any other's is its name less the number."""
    found = {}
    for name, result, opcode, rest in _INSTRUCTION.findall(hlo):
        if opcode not in _CONTAINERS:
            target = re.search(r'custom_call_target="(.*?)"', rest)
            kind = target[1] if target else name.partition(".")[0]
            found[name] = Instruction(kind, re.sub(r"\{.*?\}|/\*.*?\*/", "", result))
    return found


def trace(side: Side, calls: int) -> tuple[list[dict[str, Any]], float]:
    """The profiler's events over some calls, and the seconds that a call took."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, create_perfetto_trace=True):
            seconds = sum(timed(side)[1] for _ in range(calls)) / calls
        with gzip.open(next(Path(folder).rglob("perfetto_trace.json.gz"))) as file:
            return json.load(file)["traceEvents"], seconds


def microseconds(events: list[dict[str, Any]]) -> Counter[str]:
    """By instruction. On a CPU, one that hands its work to the pool lasts until its "end" event."""
    totals: Counter[str] = Counter()
    returned_at = {}
    for event in sorted((e for e in events if e.get("ph") == "X"), key=lambda e: e["ts"]):
        if name := event.get("args", {}).get("hlo_op"):
            totals[name] += event["dur"]
            returned_at[name] = event["ts"] + event["dur"]
        elif (name := event["name"].partition("end: ")[2]) in returned_at:
            totals[name] += max(0, event["ts"] - returned_at.pop(name))
    return totals


def profile(case: Case, scale: Scale, side_name: str, calls: int, top: int) -> None:
    given = jax_side.operands(case, scale)
    program, compiling = timed(lambda: jax_side.compiled(case, scale, side_name, given))
    side = jax_side.side(program, given)
    for _ in range(2):
        side()
    events, seconds = trace(side, calls)
    known = instructions(program.as_text())
    times = {n: t / calls / 1e3 for n, t in microseconds(events).most_common() if n in known}
    kinds = defaultdict(list)
    for name, time in times.items():
        kinds[known[name].kind].append(time)

    total = sum(times.values())
    print(f"\n{case.title}, compiled in {compiling:.1f} s")
    print(f"{1e3 * seconds:.2f} ms a call; {total:.2f} ms in instructions, which can overlap")
    print(f"\n{'ms':>9} {'share':>6} {'count':>6}  kind")
    for kind, each in sorted(kinds.items(), key=lambda item: -sum(item[1]))[:top]:
        print(f"{sum(each):9.2f} {sum(each) / total:6.1%} {len(each):6}  {kind}")
    print(f"\n{'ms':>9}  slowest instructions")
    for name, time in list(times.items())[:top]:
        print(f"{time:9.2f}  {known[name].kind} {known[name].result}  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profile", description=__doc__)
    parser.add_argument(
        "texts", nargs="+", metavar="TEXT", help='rows whose "group: name" holds it'
    )
    parser.add_argument("--side", choices=[*jax_side.LOWERINGS, "lax"], default="ours")
    parser.add_argument("--calls", type=int, default=5, help="how many calls to average")
    parser.add_argument("--top", type=int, default=15, help="how many lines a table has")
    options = parser.parse_args()
    # A trace does not name the instructions inside a CUDA graph.
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_enable_command_buffer="
    scale = Scale(gpu=jax.default_backend() == "gpu")
    cases = rows.matching(scale, options.texts)
    if not cases:
        parser.error(f"no row matches {options.texts}")
    for case in cases:
        profile(case, scale, options.side, options.calls, options.top)


if __name__ == "__main__":
    main()
