"""The self-test behind `python -m jaxpool check`. It prints Markdown, for a bug report."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from jaxpool._check import environment, special_values
from jaxpool._check.cases import CASES
from jaxpool._check.comparison import PARTS, Outcome, compare
from jaxpool._check.worker import Worker, WorkerError

_WIDTHS = (34, *[11] * len(PARTS))


def check() -> int:
    """Print the report, and return the exit status."""
    with Worker() as worker:
        if not environment.introduce(worker):
            return 1
        print('Cells give the largest relative error of lowering="auto" against float64 NumPy.\n')
        comparisons = {name: partial(compare, name) for name in CASES}
        return report(worker, comparisons, special_values.PROBES)


def report(
    worker: Worker,
    comparisons: Mapping[str, Callable[[], list[Outcome]]],
    probes: Mapping[str, Callable[[], str]],
) -> int:
    """A table of the comparisons, what the probes saw, and then the failures."""
    failures: dict[str, list[str]] = {}
    _print_row(["operation", *PARTS])
    _print_row("-" * width for width in _WIDTHS)
    for name, comparison in comparisons.items():
        try:
            outcomes = worker.run(comparison)
        except WorkerError as error:
            outcomes = [Outcome("ERROR", str(error))] * len(PARTS)
        _print_row([name, *(outcome.cell for outcome in outcomes)])
        if problems := [outcome.problem for outcome in outcomes if outcome.problem]:
            failures[name] = problems

    print("\nMax pooling of special values on this device:\n")
    for name, probe in probes.items():
        try:
            print(f"- {name}: {worker.run(probe)}", flush=True)
        except WorkerError as error:
            print(f"- {name}: ERROR")
            failures[name] = [str(error)]

    total = len(comparisons) + len(probes)
    print(f"\n{len(failures)} of {total} checks failed:\n" if failures else "\nAll checks passed.")
    for name, problems in failures.items():
        print(f"- {name}: {'; '.join(dict.fromkeys(problems))}")
    return 1 if failures else 0


def _print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(map(str.ljust, cells, _WIDTHS)), "|", flush=True)
