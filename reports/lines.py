"""The lines of each backend's pooling code that no run has reached."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from poolfuzz.findings.lines import Lines
from poolfuzz.findings.run import Run, Tally
from poolfuzz.reports.wording import percent


class Total(NamedTuple):
    backend: str
    device: str
    versions: dict[str, str]
    runs: int
    lines: Lines


def totals(runs: Sequence[Run]) -> list[Total]:
    """`runs` are oldest first. Those add up that ran the same code as a backend's last."""
    watched: dict[tuple[str, str], list[tuple[Tally, Lines]]] = {}
    for run in runs:
        for backend, tally in run.backends.items():
            if tally.lines:
                watched.setdefault((backend, run.device), []).append((tally, tally.lines))
    found = []
    for (backend, device), each in sorted(watched.items()):
        versions, digest = each[-1][0].versions, each[-1][1].digest
        same = [lines for t, lines in each if (t.versions, lines.digest) == (versions, digest)]
        found.append(Total(backend, device, versions, len(same), reduce(Lines.then, same)))
    return found


def share(lines: Lines) -> str:
    return f"{lines.reached:,} of {lines.total:,} ({percent(lines.reached / max(lines.total, 1))})"


def by_function(lines: Lines) -> dict[str, dict[str, list[tuple[int, str]]]]:
    """The unreached ones by file and function, in the order of the source."""
    found: dict[str, dict[str, list[tuple[int, str]]]] = {}
    for file, function, number, text in lines.missed():
        found.setdefault(file, {}).setdefault(function, []).append((number, text))
    return found
