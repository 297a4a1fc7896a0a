"""Turns one backend's failures into findings, a step at a time and the most promising first."""

from dataclasses import replace
from typing import NamedTuple

from poolfuzz.cases.features.extract import Features
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.waiting import Waiting
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.triage.backlog import Backlog, is_silent
from poolfuzz.fuzz.triage.examiner import Examiner, Work
from poolfuzz.fuzz.triage.failure import Failure, family_id
from poolfuzz.fuzz.triage.knowledge import Briefing
from poolfuzz.fuzz.triage.match import is_wide, lookalikes, match
from poolfuzz.fuzz.triage.report import Report

MOST_STUCK = 40
MOST_SIGHTINGS = 2000


class _Suspended(NamedTuple):
    """Work on a lesser failure, which has made way for a silent wrong result."""

    work: Work[None]
    current: Failure
    in_hand: dict[str, Waiting]
    is_rechecking: bool


class Triage:
    def __init__(self, runner: Runner, campaign: str = "") -> None:
        self.runner, self.campaign = runner, campaign
        self.examiner = Examiner(runner, self.add)
        self._backlog = Backlog(runner.target.budget.tells_hangs_early)
        self._work: Work[None] | None = None
        self._suspended: list[_Suspended] = []
        self._in_hand: dict[str, Waiting] = {}  # it stays in the store's queue until it is settled
        self._is_rechecking = False
        self._queued: set[str] = set()
        self._pending: dict[str, Failure] = {}
        self._resembled: set[str] = set()  # the findings that some failure has looked like
        self._stuck: list[Failure] = []  # those on which poolfuzz itself failed
        # When each kind of failure first came: the one that is minimized is the smallest instead.
        self._sightings: dict[tuple[str, Features], float] = {}

    @property
    def is_minimizing(self) -> bool:
        """Whether there is work on more than failures that look like known ones."""
        current = self.examiner.current
        is_suspect = not self._is_rechecking or (current and self._is_suspect(current))
        is_due = self._backlog.suspects or self._suspended
        return bool(is_due or (self._work and is_suspect))

    @property
    def has_work(self) -> bool:
        backlog = self._backlog
        return bool(self._work or backlog.lookalikes or backlog.resumed) or self.is_minimizing

    def _is_suspect(self, failure: Failure) -> bool:
        return not lookalikes(failure.seen, self._not_ruled_out(failure))

    def _not_ruled_out(self, failure: Failure) -> list[Finding]:
        """A program that fails in spite of a finding's repair has some other fault."""
        applied = {step.repair for step in failure.case.steps if step.repair}
        return [each for each in self.examiner.known if each.evidence.repair not in applied]

    @property
    def live_findings(self) -> list[Finding]:
        """Those that this run has met. A stored one that may be fixed must not steer the search."""
        examiner = self.examiner
        return [f for f in examiner.known if f.id in self._resembled or examiner.is_proven(f)]

    @property
    def is_urgent(self) -> bool:
        """Until a hang is understood, every case like it costs a whole timeout.

        On a compiler so does each step towards understanding it, which would starve the search.
        """
        if not self.runner.target.budget.tells_hangs_early:
            return False
        failures = [self.examiner.current, *(each[0] for each in self._backlog.suspects.values())]
        return any(failure and failure.check == "hang" for failure in failures)

    def learn(self, briefing: Briefing, stored: list[Finding]) -> None:
        """Takes in what the ledger knows, and replays these of its findings."""
        examiner = self.examiner
        before = {(f.id, examiner.is_proven(f)) for f in examiner.known}
        examiner.knowledge.learn(briefing)
        examiner.replay_stored(stored)
        self._take_reopened()
        if before != {(f.id, examiner.is_proven(f)) for f in examiner.known}:
            self._refile()

    def _take_reopened(self) -> None:
        while self.examiner.reopened:
            self.add(self.examiner.reopened.pop(0))

    def resume(self, queued: dict[str, Waiting]) -> None:
        self._backlog.resumed |= queued
        self._queued |= queued.keys()

    def add(self, failure: Failure) -> bool:
        """Counts a failure if its cause is plain, or else queues it. Says if it looks known."""
        examiner, seen = self.examiner, failure.seen
        if not failure.key:
            # Look-alikes of another night may have another cause, so they get another id.
            innermost = [transform.name for transform in seen.case.transforms[-1:]]
            looks = (self.campaign, seen.error, OPERATORS[seen.op].role, *innermost)
            failure = replace(failure, key=family_id(seen, *looks))
        known = self._not_ruled_out(failure)
        plain = match(seen, known)
        if plain and examiner.is_proven(plain):
            examiner.credit(plain, failure)
            return True
        if like := plain or next(iter(lookalikes(seen, known)), None):
            self._backlog.add(failure, like.id)
            self._resembled.add(like.id)
            examiner.conclusions.became.setdefault(failure.key, like.id)
            return True
        self._backlog.add(failure, None)
        if len(self._sightings) < MOST_SIGHTINGS:
            self._sightings.setdefault((seen.check, seen.features), failure.found_after)
        return False

    def _refile(self) -> None:
        for failure in self._backlog.take_all():
            self.add(failure)

    def step(self) -> None:
        """Does about one run's worth of the most useful work."""
        self._put_silent_results_first()
        try:
            self._work = self._work or self._next_work()
            next(self._work)
            self._take_reopened()
        except Exception as error:
            current, is_done = self.examiner.current, isinstance(error, StopIteration)
            self._work, self._in_hand, self.examiner.current = None, {}, None
            if not is_done:
                self._stuck += [current] if current and len(self._stuck) < MOST_STUCK else []
                raise

    def _put_silent_results_first(self) -> None:
        """Suspends work on a lesser failure while one waits, and takes it up again afterwards."""
        examiner, is_waiting = self.examiner, self._backlog.has_silent_suspect
        current = examiner.current
        if is_waiting and self._work and current and not (is_silent(current) or self.is_urgent):
            self._suspended.append(
                _Suspended(self._work, current, self._in_hand, self._is_rechecking)
            )
            self._work, self._in_hand, examiner.current = None, {}, None
        elif self._suspended and not (is_waiting or self._work):
            self._work, examiner.current, self._in_hand, self._is_rechecking = self._suspended.pop()

    def _next_work(self) -> Work[None]:
        self._is_rechecking = not self._backlog.suspects
        if self._backlog.suspects:
            yield from self._settle(self._backlog.next_suspect())
        else:
            group, taken = self._backlog.next_lookalike()
            for _ in self._settle(taken) if isinstance(taken, Failure) else self._retry(*taken):
                self._backlog.charge(group)
                yield

    def _retry(self, key: str, waiting: Waiting) -> Work[None]:
        self._in_hand = {key: waiting}
        verdict = self.runner.replay(waiting.case)
        yield
        if verdict.case:
            failure = Failure.of(self.runner, verdict)
            provisional = family_id(failure.seen, self.campaign, key)
            yield from self._settle(replace(failure, key=provisional, id=key))

    def _settle(self, failure: Failure) -> Work[None]:
        self._in_hand = {failure.id: Waiting(failure.case, failure.check)}
        examiner = self.examiner
        before = {each.id for each in examiner.known if examiner.is_proven(each)}
        finding = yield from examiner.examine(failure)
        if finding is None or finding.id in before:
            return
        self._date(finding)
        self._refile()
        has_trigger = finding.fits(failure.check, failure.seen.features) and not is_wide(finding)
        if has_trigger and not match(failure.seen, [finding]):
            self._backlog.add(failure, finding.id)  # it may hold a second fault

    def _date(self, finding: Finding) -> None:
        """A new finding was found when the first failure came that has all its features."""
        found = self.examiner.conclusions.found
        times = [when for kind, when in self._sightings.items() if finding.fits(*kind)]
        for at, cause in enumerate(found):
            if new := cause.finding(finding.id):
                first = min([new.found_after_seconds, *times])
                found[at] = cause.with_findings(replace(new, found_after_seconds=first))

    def tell(self, report: Report) -> None:
        """Writes down what is new since the last report."""
        examiner, backlog = self.examiner, self._backlog
        report.conclusions = examiner.conclusions.drain()
        report.is_minimizing, report.has_work = self.is_minimizing, self.has_work
        report.has_rechecked = self._is_rechecking
        dropped, backlog.dropped = backlog.dropped, []
        report.tally.unchecked = len(dropped)
        causes = [examiner.knowledge.cause_of(each) for each in examiner.known] if dropped else []
        report.tally.unchecked_unmarked = sum(not each.looks_marked(causes) for each in dropped)
        waiting = {each.id: Waiting(each.case, each.check) for each in backlog}
        for more in (backlog.resumed, self._in_hand, *(each.in_hand for each in self._suspended)):
            waiting |= more
        report.queued = {key: each for key, each in waiting.items() if key not in self._queued}
        report.settled, self._queued = self._queued - waiting.keys(), set(waiting)
        report.pending = self._stand_ins()
        if not (self._work or self._suspended):
            examiner.bases.close_if_idle()

    def _stand_ins(self) -> dict[str, Finding | None]:
        """One for each group of failures that no known fault fits; None if it is unchanged."""
        current = self.examiner.current
        chosen = {key: group[0] for key, group in self._backlog.suspects.items()}
        suspended = (each.current for each in self._suspended)
        for failure in (*self._stuck, *suspended, *([current] if current else [])):
            if self._is_suspect(failure):
                chosen[failure.key] = failure
        before, self._pending = self._pending, chosen
        return {
            key: None if before.get(key) is failure else failure.as_pending()
            for key, failure in chosen.items()
        }
