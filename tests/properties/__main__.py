"""Run many seeded cases, and print each that fails with the options that repeat it.

JAXPOOL_DEVICES sets the number of devices.
"""

import argparse
import os
import sys

import jax

from tests.properties.trials import SPLITS, every_trial, one_trial
from tests.properties.worker import Worker
from tests.support.variants import VARIANTS


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.properties", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1, help="how many seeds")
    parser.add_argument(
        "--variants", nargs="+", default=VARIANTS, choices=[*VARIANTS, "cuda-kernels"]
    )
    parser.add_argument("--splits", nargs="+", default=SPLITS, choices=SPLITS, help="axes to shard")
    parser.add_argument(
        "--every", action="store_true", help="every variant and split of a seed, instead of one"
    )
    parser.add_argument(
        "--optimize", action="store_true", help="run LLVM's optimizer, which doubles the time"
    )
    parser.add_argument("--timeout", type=float, default=300, help="seconds allowed for a trial")
    return parser.parse_args()


def main():
    options = parse_arguments()
    if not options.optimize:
        os.environ["XLA_FLAGS"] += " --xla_backend_optimization_level=0"
    choose = every_trial if options.every else one_trial
    worker, ran, failed = Worker(), 0, 0
    for seed in range(options.first, options.first + options.count):
        for trial in choose(seed, options.variants, options.splits):
            if worker.is_spent:
                worker.stop()
                worker = Worker()
            ran += 1
            if error := worker.error_of(trial, options.timeout):
                failed += 1
                lines = [line[:300] for line in error.splitlines() if line.strip()]
                print(f"FAILED {trial}", *lines[:4], sep="\n    ", flush=True)
            if ran % 100 == 0:
                print(f"{ran} trials, up to seed {seed}", flush=True)
    worker.stop()
    print(f"JAX {jax.__version__}: {failed} of {ran} trials failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
