"""The command line: `python -m jaxpool check` and `python -m jaxpool bench`."""

import argparse
import sys

from jaxpool._check import check
from jaxpool._check.bench import bench

_COMMANDS = {
    check: "compare every operation and its derivatives on the default device with NumPy",
    bench: "time typical layers on the default device against stock lax, in about a minute",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m jaxpool")
    commands = parser.add_subparsers(dest="command", required=True)
    for run, summary in _COMMANDS.items():
        commands.add_parser(run.__name__, help=summary, description=summary).set_defaults(run=run)
    return int(parser.parse_args().run())


if __name__ == "__main__":
    sys.exit(main())
