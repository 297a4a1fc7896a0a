"""How many causes each owner had open at the end of each night."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Run
from poolfuzz.reports.nights import Place, nights, places_of

MOST_NIGHTS = 30


class Trend(NamedTuple):
    starts: list[str]  # of the nights, oldest first
    counts: dict[str, list[int]]  # by owner, those with most open causes first


def trend(causes: Sequence[Cause], runs: Sequence[Run]) -> Trend:
    every = nights(runs)
    latest: dict[Place, Run] = {}
    totals = []
    for number, (night, following) in enumerate(pairwise(every), 1):
        for run in night:  # a run that replayed nothing has changed nothing
            ran = [place for place in places_of([run]) if run.backends[place[0]].status == "ran"]
            latest |= dict.fromkeys(ran, run)
        if len(every) - number < MOST_NIGHTS:
            end = following[0].started
            standing = (c for c in causes if any(_was_open(f, latest, end) for f in c.findings))
            totals.append(Counter(cause.owner for cause in standing))
    if every:
        totals.append(Counter(cause.owner for cause in causes if cause.state != "fixed"))
    counts = {owner: [each[owner] for each in totals] for owner in {o for t in totals for o in t}}
    ranked = sorted(counts.items(), key=lambda item: (-item[1][-1], item[0]))
    return Trend([night[0].started for night in every[-MOST_NIGHTS:]], dict(ranked))


def _was_open(finding: Finding, latest: dict[Place, Run], end: str) -> bool:
    if finding.first_seen >= end:
        return False
    if (run := latest.get((finding.backend, finding.device))) is None:
        return True
    if run.fixed is None:  # it was killed, or is older than that record
        return not finding.history.is_fixed or finding.history.last_seen >= run.started
    return finding.id not in run.fixed
