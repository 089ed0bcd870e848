"""Check values, then time jaxpool, stock lax and PyTorch side by side on the default device."""

import argparse
import json
import os
import platform
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs memory too

import jax
import torch

from benchmarks import means, overheads, pages, report, rows, torch_side
from benchmarks.case import Scale
from benchmarks.measure import measure

DOCS = Path(__file__).parent.parent / "docs"
PEERS = ("xla", "lax", "torch", "onnx")


def machine(scale: Scale) -> str:
    hardware = jax.devices()[0].device_kind
    if not scale.gpu:
        capability = torch.backends.cpu.get_cpu_capability()
        hardware = f"{os.cpu_count()} {platform.machine()} cores with {capability}"
    return f"{hardware}; JAX {jax.__version__}, PyTorch {torch.__version__}."


def run(scale: Scale, only: list[str] | None, peers: list[str], save: Path | None) -> dict:
    cases = rows.matching(scale, only)
    torch_bests = {}
    if "torch" in peers and not scale.quick and any(case.torch for case in cases):
        print("Timing PyTorch in both layouts, in a process of its own.", flush=True)
        torch_bests = torch_side.best_without_jax(scale, only)
    device = "gpu" if scale.gpu else "cpu"
    results = {"device": device, "machine": machine(scale), "rows": []}
    results |= {"eager": {}, "growth": {}}

    def keep() -> None:
        if save:
            save.write_text(json.dumps(results))

    print(*report.header("Milliseconds"), sep="\n")
    for case in cases:
        row = measure(case, scale, ["ours", *peers], torch_bests.get(case.title))
        results["rows"].append(row)
        print(report.line(row), case.group, flush=True)
        keep()
    if not scale.quick and (only is None or "overheads" in only):
        results["eager"] = overheads.eager_microseconds()
        results["growth"] = overheads.tenfold_growth(scale)
    keep()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small inputs, values only")
    parser.add_argument(
        "--only", nargs="+", metavar="TEXT", help='rows whose "group: name" holds a TEXT'
    )
    parser.add_argument(
        "--sides",
        nargs="+",
        choices=("ours", *PEERS),
        help="what to run beside ours; xla is ours without kernels, and not a default",
    )
    parser.add_argument("--save", type=Path, metavar="JSON", help="save the run; leave docs/ alone")
    parser.add_argument("--load", type=Path, metavar="JSON", help="write a saved run to docs/")
    options = parser.parse_args()
    sides = options.sides or PEERS[1:]
    peers = [peer for peer in PEERS if peer in sides]
    if options.load:
        results = json.loads(options.load.read_text())
    else:
        scale = Scale(gpu=jax.default_backend() == "gpu", quick=options.quick)
        results = run(scale, options.only, peers, options.save)
    if not results["rows"] and not results["eager"]:
        parser.error(f"no row matches {options.only}")
    if options.quick:
        print(f"All sides agree on {len(results['rows'])} rows.")
        return
    groups = means.grouped(results["rows"])
    table = report.means("Geometric mean (worst row)", groups, means.SPEEDUPS + means.COSTS)
    print("", results["machine"], *table, sep="\n")
    print(*report.losses(results["rows"]), *report.overheads(results), sep="\n")
    if not (options.only or options.save or options.sides):
        pages.write(results, DOCS)


main()
