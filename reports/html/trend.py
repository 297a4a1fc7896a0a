"""How many causes each owner had open at the end of each night."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Run
from poolfuzz.reports.nights import nights

MOST_NIGHTS = 30


class Trend(NamedTuple):
    """For each owner, the number of open causes at the end of each night."""

    starts: list[str]  # of the nights, oldest first
    counts: dict[str, list[int]]  # by owner, those with most open causes first


def trend(causes: Sequence[Cause], runs: Sequence[Run]) -> Trend:
    """Returns the trend over the last MOST_NIGHTS nights of `runs`, which are oldest first.

    The store has only each cause's present state, so earlier ones are worked out from the runs.
    """
    all_nights = nights(runs)
    latest: dict[tuple[str, str], Run] = {}  # by backend and device
    totals = []
    for number, (night, following) in enumerate(pairwise(all_nights), 1):
        for run in night:  # a run that replayed nothing has changed nothing
            ran = [backend for backend, tally in run.backends.items() if tally.status == "ran"]
            latest |= {(backend, run.device): run for backend in ran}
        if len(all_nights) - number < MOST_NIGHTS:
            end = following[0].started
            standing = (c for c in causes if any(_was_open(f, latest, end) for f in c.findings))
            totals.append(Counter(cause.owner for cause in standing))
    if all_nights:
        totals.append(Counter(cause.owner for cause in causes if cause.state != "fixed"))
    owners = {owner for total in totals for owner in total}
    counts = {owner: [total[owner] for total in totals] for owner in owners}
    ranked = sorted(counts.items(), key=lambda item: (-item[1][-1], item[0]))
    return Trend([night[0].started for night in all_nights[-MOST_NIGHTS:]], dict(ranked))


def _was_open(finding: Finding, latest: dict[tuple[str, str], Run], end: str) -> bool:
    """Returns whether the finding had been found, and was not fixed, at the time `end`.

    `latest` holds each backend's last run before that time.
    """
    if finding.first_seen >= end:
        return False
    if (run := latest.get((finding.backend, finding.device))) is None:
        return True
    if run.fixed is None:  # it was killed, or is older than that record
        return not finding.history.is_fixed or finding.history.last_seen >= run.started
    return finding.id not in run.fixed
