"""What is wrong, and what is incomplete: the grounds of the verdict on a run or a night.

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
from poolfuzz.reports.nights import Account, accounts
from poolfuzz.reports.status import is_pending, place
from poolfuzz.reports.wording import counted, gist

MOST_NAMED = 3  # pending findings of one backend
# The kinds of gap, each in the words that follow its subject.
PROBLEM, UNTESTED, UNSETTLED = "had a problem", "not fully tested", "left failures unsettled"
NIGHT = "The night"
NO_RUN = "no campaign has run"


class Gap(NamedTuple):
    """One reason why more could be wrong than was found."""

    subject: str  # a backend as `place` names it, or NIGHT
    kind: str
    reason: str

    def __str__(self) -> str:
        reason = gist(self.reason)
        return reason if self.subject == NIGHT else f"{self.subject}: {reason}"


@dataclass(frozen=True)
class Assessment:
    fail_on: Priority
    wrong: list[Cause]  # red, and of that priority at least
    gaps: list[Gap]

    @property
    def status(self) -> Status:
        return status_of(wrong=self.wrong, incomplete=self.gaps)

    @property
    def incomplete(self) -> list[str]:
        """The gaps, one line each."""
        return list(map(str, self.gaps))

    @property
    def statement(self) -> str:
        """Such as "Status 3: incomplete." Scripts look for these words."""
        return f"Status {self.status.value}: {self.status.name.lower()}."


def assess(
    runs: Sequence[Run],
    causes: Sequence[Cause],
    pending: Iterable[Finding],
    queue: Iterable[Queued],
    problems: Iterable[str] = (),
) -> Assessment:
    """Judges the last night of `runs`, which are oldest first, by its last run's `--fail-on`.

    `problems` are what went wrong outside the store. Lesser news, and a backend that was barely
    tested because little was asked of it, are neither wrong nor a gap.
    """
    fail_on = runs[-1].fail_on if runs else "low"
    wrong = [cause for cause in ranked(causes) if cause.is_alarming(fail_on)]
    latest = accounts(runs)
    # No run will settle what a retired backend has left, so that must not spoil every night.
    retired = {name for name, account in latest.items() if account.is_retired}
    left = [*_pending(pending), *_waiting(queue, causes), *_dropped(latest)]
    gaps = [
        *(Gap(NIGHT, PROBLEM, problem) for problem in problems),
        *(Gap(name, UNTESTED, each.trouble) for name, each in latest.items() if each.trouble),
        *(gap for gap in left if gap.subject not in retired),
    ]
    if not runs:
        gaps.append(Gap(NIGHT, UNTESTED, NO_RUN))
    return Assessment(fail_on, wrong, [Gap(*map(inert, gap)) for gap in gaps])


def unsettled(queue: Iterable[Queued], causes: Sequence[Cause]) -> list[Queued]:
    """The waiting failures that no marked cause fits."""

    @cache
    def seen_on(backend: str, device: str) -> list[Cause]:
        def is_there(finding: Finding) -> bool:
            return (finding.backend, finding.device) == (backend, device)

        return [there for cause in causes if (there := cause.only(is_there))]

    return [
        entry
        for entry in queue
        if not entry.failure.looks_marked(seen_on(entry.backend, entry.device))
    ]


def _pending(findings: Iterable[Finding]) -> Iterator[Gap]:
    """Each backend's pending findings by name, the silent wrong results first."""
    groups: dict[str, list[Finding]] = {}
    for finding in filter(is_pending, findings):
        groups.setdefault(place(finding.backend, finding.device), []).append(finding)
    for name, own in groups.items():
        own.sort(key=lambda each: urgency(each.case, each.check, each.features))
        named = [f"{finding.title} ({finding.id})" for finding in own[:MOST_NAMED]]
        if rest := own[MOST_NAMED:]:
            named.append(f"and {len(rest):,} more")
        yield Gap(name, UNSETTLED, f"{counted(len(own), 'finding')} pending: {'; '.join(named)}")


def _waiting(queue: Iterable[Queued], causes: Sequence[Cause]) -> Iterator[Gap]:
    counts = Counter(place(entry.backend, entry.device) for entry in unsettled(queue, causes))
    for name, count in counts.items():
        failures = counted(count, "failure")
        yield Gap(name, UNSETTLED, f"the queue holds {failures} that no marked cause fits")


def _dropped(latest: dict[str, Account]) -> Iterator[Gap]:
    for name, account in latest.items():
        if count := account.tally.unchecked_unmarked:
            failures = counted(count, "failure")
            yield Gap(name, UNSETTLED, f"a full queue dropped {failures} that no marked cause fits")
