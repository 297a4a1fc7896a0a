"""The lines of each backend's pooling code that no run has reached."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from poolfuzz.findings.lines import Lines
from poolfuzz.findings.run import Run
from poolfuzz.reports.wording import percent


class Total(NamedTuple):
    """The lines that one backend reached in all its runs on the same code."""

    backend: str
    device: str
    versions: dict[str, str]
    runs: int
    lines: Lines


def totals(runs: Sequence[Run]) -> list[Total]:
    """Returns a total for each backend whose lines are watched. `runs` are oldest first.

    Only runs with the versions and pooling code of the backend's last run are added up, because a
    line's number means nothing in other code.
    """
    watched: dict[tuple[str, str], list[tuple[dict[str, str], Lines]]] = {}
    for run in runs:
        for backend, tally in run.backends.items():
            if tally.lines:
                watched.setdefault((backend, run.device), []).append((tally.versions, tally.lines))
    sums = []
    for (backend, device), history in sorted(watched.items()):
        versions, last = history[-1]
        same = [lines for ran, lines in history if ran == versions and lines.digest == last.digest]
        sums.append(Total(backend, device, versions, len(same), reduce(Lines.then, same)))
    return sums


def share(lines: Lines) -> str:
    return f"{lines.reached:,} of {lines.total:,} ({percent(lines.reached / max(lines.total, 1))})"


def by_function(lines: Lines) -> dict[str, dict[str, list[tuple[int, str]]]]:
    """Returns the number and text of each unreached line, by file and then by function."""
    files: dict[str, dict[str, list[tuple[int, str]]]] = {}
    for file, function, number, text in lines.missed():
        files.setdefault(file, {}).setdefault(function, []).append((number, text))
    return files
