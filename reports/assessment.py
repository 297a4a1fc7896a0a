"""Decides the status of a run or a night: what is wrong, and what is incomplete.

`run`, `merge --expect` and every report call `assess`, so on the same records they cannot disagree.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from poolfuzz.findings.cause import Cause, ranked
from poolfuzz.findings.exit_status import Status, status_of
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import Priority, urgency
from poolfuzz.findings.run import Run
from poolfuzz.findings.storage.store import Queued
from poolfuzz.findings.text import inert
from poolfuzz.reports.nights import last_runs_of
from poolfuzz.reports.status import is_pending, place
from poolfuzz.reports.wording import counted, gist

MOST_NAMED = 3  # pending findings of one backend
# The categories of gap. A report prints each after its subject: "xla not fully tested".
PROBLEM, UNTESTED, UNSETTLED = "had a problem", "not fully tested", "left failures unsettled"
NIGHT = "The night"
NO_RUN = "no campaign has run"


class Shortfall(NamedTuple):
    """One reason why more could be wrong than was found."""

    subject: str  # a backend as `place` names it, or NIGHT
    kind: str  # PROBLEM, UNTESTED or UNSETTLED
    reason: str

    def __str__(self) -> str:
        reason = gist(self.reason)
        return reason if self.subject == NIGHT else f"{self.subject}: {reason}"


@dataclass(frozen=True)
class Assessment:
    """The status of a run or a night, with the causes and gaps that decide it."""

    fail_on: Priority
    wrong: list[Cause]  # new or regressed, and of that priority at least
    gaps: list[Shortfall]

    @property
    def status(self) -> Status:
        return status_of(wrong=self.wrong, incomplete=self.gaps)

    @property
    def incomplete(self) -> list[str]:
        """The gaps, one line each."""
        return list(map(str, self.gaps))

    @property
    def statement(self) -> str:
        """The status as a sentence, such as "Status 3: incomplete." Scripts look for it."""
        return f"Status {self.status.value}: {self.status.name.lower()}."


def assess(
    runs: Sequence[Run],
    causes: Sequence[Cause],
    pending: Iterable[Finding],
    queue: Iterable[Queued],
    problems: Iterable[str] = (),
) -> Assessment:
    """Judges the last night of `runs`, which are oldest first, by its last run's `--fail-on`.

    `problems` are what went wrong outside the store. A new cause below `--fail-on` does not count,
    and nor does a backend that was barely tested because little was asked of it.
    """
    fail_on = runs[-1].fail_on if runs else "low"
    wrong = [cause for cause in ranked(causes) if cause.is_alarming(fail_on)]
    latest = last_runs_of(runs)
    # No run will settle what a retired backend has left, so that must not spoil every night.
    retired = {name for name, last in latest.items() if last.is_retired}
    waiting = Counter(place(entry.backend, entry.device) for entry in unsettled(queue, causes))
    dropped = {name: last.tally.unchecked_unmarked for name, last in latest.items()}
    left = [
        *_pending(pending),
        *_unmarked("the queue holds", waiting),
        *_unmarked("a full queue dropped", dropped),
    ]
    gaps = [
        *(Shortfall(NIGHT, PROBLEM, problem) for problem in problems),
        *(Shortfall(name, UNTESTED, each.trouble) for name, each in latest.items() if each.trouble),
        *(gap for gap in left if gap.subject not in retired),
    ]
    if not runs:
        gaps.append(Shortfall(NIGHT, UNTESTED, NO_RUN))
    return Assessment(fail_on, wrong, [Shortfall(*map(inert, gap)) for gap in gaps])


def unsettled(queue: Iterable[Queued], causes: Sequence[Cause]) -> list[Queued]:
    """Returns the queued failures that may be news, since no marked cause fits them.

    Only the findings on a failure's unminimized backend and device are compared with it.
    """

    @cache
    def seen_on(backend: str, device: str) -> list[Cause]:
        def is_there(finding: Finding) -> bool:
            return (finding.backend, finding.device) == (backend, device)

        return [there for cause in causes if (there := cause.only(is_there))]

    def is_marked(entry: Queued) -> bool:
        return entry.failure.looks_marked(seen_on(entry.backend, entry.device))

    return [entry for entry in queue if not is_marked(entry)]


def _pending(findings: Iterable[Finding]) -> Iterator[Shortfall]:
    """Yields a gap for each backend with pending findings. It names the most urgent of them."""
    groups: dict[str, list[Finding]] = {}
    for finding in filter(is_pending, findings):
        groups.setdefault(place(finding.backend, finding.device), []).append(finding)
    for name, unminimized in groups.items():
        unminimized.sort(key=lambda each: urgency(each.case, each.check, each.features))
        named = [f"{finding.title} ({finding.id})" for finding in unminimized[:MOST_NAMED]]
        if rest := unminimized[MOST_NAMED:]:
            named.append(f"and {len(rest):,} more")
        yield Shortfall(
            name, UNSETTLED, f"{counted(len(unminimized), 'finding')} pending: {'; '.join(named)}"
        )


def _unmarked(fate: str, counts: dict[str, int]) -> Iterator[Shortfall]:
    """Yields a gap for each backend with failures that may be news. `fate` starts its reason."""
    for name, count in counts.items():
        if count:
            failures = counted(count, "failure")
            yield Shortfall(name, UNSETTLED, f"{fate} {failures} that no marked cause fits")
