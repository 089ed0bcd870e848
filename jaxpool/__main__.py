"""The command line: `python -m jaxpool check` and `python -m jaxpool bench`."""

import argparse
import sys

from jaxpool._check import check
from jaxpool._check.bench import bench


def main() -> int:
    summaries = {
        "check": "compare every operation and its derivatives on the default device with NumPy",
        "bench": "time typical layers on the default device against stock lax, in about a minute",
    }
    parser = argparse.ArgumentParser(prog="python -m jaxpool")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in summaries.items():
        commands.add_parser(name, help=summary, description=summary)
    return bench() if parser.parse_args().command == "bench" else check()


if __name__ == "__main__":
    sys.exit(main())
