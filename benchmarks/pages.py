"""Writing a run into the manual: the headline groups' means, and their rows."""

import re
from pathlib import Path
from typing import Any

from benchmarks import means, report

_HEADLINES = (
    "network training",
    "network inference",
    "dense convolution",
    "depthwise, grouped and transposed convolution",
    "max pooling",
    "average pooling",
    "rolling windows, forward",
)


def write(run: dict[str, Any], docs: Path) -> None:
    device, groups = run["device"], means.grouped(run["rows"])
    headlines = {name: groups[name] for name in _HEADLINES}
    rows = [row for group in headlines.values() for row in group]
    summary = report.means(device.upper(), headlines, means.PEERS + means.COSTS, names_worst=False)
    _replace(docs / "performance.md", device, ["", run["machine"], *summary])
    _replace(docs / "performance.md", f"{device} rows", [*report.losses(rows), *report.times(rows)])


def _replace(page: Path, marker: str, lines: list[str]) -> None:
    section = re.compile(f"(<!-- {marker} -->\n).*(<!-- end {marker} -->)", re.DOTALL)
    body = "\n".join(lines) + "\n\n"
    page.write_text(section.sub(lambda match: match[1] + body + match[2], page.read_text()))
