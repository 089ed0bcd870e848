"""Print what each side's networks gain from one core to all of this process's. It needs Linux."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

from benchmarks import means

SIDES = {"ours": "Ours", "torch": "PyTorch", "onnx": "ONNX Runtime"}


def timed_on(cores: list[int]) -> list[means.Row]:
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "run.json")
        options = ["--only", "network", "--sides", *SIDES, "--save", saved]
        subprocess.run(
            [sys.executable, "-m", "benchmarks", *options],
            check=True,
            stdout=subprocess.DEVNULL,
            preexec_fn=partial(os.sched_setaffinity, 0, cores),
        )
        return json.loads(saved.read_text())["rows"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="each time is the best of so many")
    cores, best = sorted(os.sched_getaffinity(0)), defaultdict(dict)
    for _ in range(parser.parse_args().runs):
        for count, some in ("one", cores[:1]), ("all", cores):
            for row in timed_on(some):
                own = best[row["group"], row["name"]]
                for side in SIDES.keys() & row.keys():
                    own[f"{side} {count}"] = min(row[side], own.get(f"{side} {count}", row[side]))
    for group in dict.fromkeys(group for group, _ in best):
        rows = [row for (own, _), row in best.items() if own == group]
        for side, title in SIDES.items():
            gain = means.Ratio(title, f"{side} one", f"{side} all")
            if gain.rows_with(rows):
                print(
                    f"{group}, {title}: {gain.mean(rows):.2f}x ({gain.of(gain.worst(rows)):.2f}x)"
                )


main()
