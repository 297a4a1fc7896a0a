"""Turns one backend's failures into findings, a step at a time and the most promising first."""

from dataclasses import replace
from typing import NamedTuple

from poolfuzz.cases.features.extract import Features
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.waiting import Waiting
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.triage.backlog import Backlog, is_silent
from poolfuzz.fuzz.triage.examiner import Examiner
from poolfuzz.fuzz.triage.failure import Failure, Work, family_id
from poolfuzz.fuzz.triage.knowledge import Briefing
from poolfuzz.fuzz.triage.match import is_wide, lookalikes, match
from poolfuzz.fuzz.triage.report import Report

MOST_STUCK = 40  # failures to keep as pending after poolfuzz itself raised on them
MOST_SIGHTINGS = 2000  # sets of features whose first time is remembered


class _Suspended(NamedTuple):
    """Work on a lesser failure, which has made way for a silent wrong result."""

    work: Work[None]
    current: Failure
    in_hand: dict[str, Waiting]
    is_rechecking: bool


class Triage:
    """Schedules the examination of one lane's failures.

    The lane calls `add` for each failure, `step` whenever triage has its turn, and `tell` at the
    end of a task. See `Backlog` for suspects and lookalikes. `campaign` names the run, and goes
    into provisional ids.
    """

    def __init__(self, runner: Runner, campaign: str = "") -> None:
        self.runner, self.campaign = runner, campaign
        self.examiner = Examiner(runner, self.add)
        self._backlog = Backlog(runner.target.budget.tells_hangs_early)
        self._work: Work[None] | None = None
        self._suspended: list[_Suspended] = []
        self._in_hand: dict[str, Waiting] = {}  # the queue entry of the failure being examined
        self._is_rechecking = False  # whether the latest work began on a lookalike
        self._queued: set[str] = set()  # the ids in the store's queue, as of the last report
        self._pending: dict[str, Failure] = {}  # by provisional id, as of the last report
        self._resembled: set[str] = set()  # the findings that some failure has looked like
        self._delaying_a_fix: list[str] = []  # ids of resumed failures that fit a cured finding
        self._stuck: list[Failure] = []  # those on which poolfuzz itself failed
        # When each check first failed with each set of features. This dates a new finding, since
        # the failure that gets minimized is the smallest and not the first.
        self._sightings: dict[tuple[str, Features], float] = {}

    @property
    def is_minimizing(self) -> bool:
        """Whether any failure that may have a new cause, or delays a fix, is unsettled."""
        current = self.examiner.current
        is_suspect = not self._is_rechecking or (current and self._is_suspect(current))
        is_due = self._backlog.suspects or self._suspended or self._delaying_a_fix
        return bool(is_due or (self._work and is_suspect))

    @property
    def has_work(self) -> bool:
        backlog = self._backlog
        return bool(self._work or backlog.lookalikes or backlog.resumed) or self.is_minimizing

    def _is_suspect(self, failure: Failure) -> bool:
        return not lookalikes(failure.seen, self._not_ruled_out(failure))

    def _not_ruled_out(self, failure: Failure) -> list[Finding]:
        """Returns the known findings, except those whose repair the failing program already has."""
        applied = {step.repair for step in failure.case.steps if step.repair}
        return [each for each in self.examiner.known if each.evidence.repair not in applied]

    @property
    def live_findings(self) -> list[Finding]:
        """The findings that this run has met. Others may be fixed, so must not steer the search."""
        examiner = self.examiner
        return [f for f in examiner.known if f.id in self._resembled or examiner.is_proven(f)]

    @property
    def is_urgent(self) -> bool:
        """Whether there is a hang to examine before the search goes on.

        Until a hang is understood, every case like it costs a whole timeout. On a compiler each
        experiment costs one too, which would starve the search, so there no hang is urgent.
        """
        if not self.runner.target.budget.tells_hangs_early:
            return False
        failures = [self.examiner.current, *(each[0] for each in self._backlog.suspects.values())]
        return any(failure and failure.check == "hang" for failure in failures)

    def learn(self, briefing: Briefing, stored: list[Finding]) -> None:
        """Takes in what the ledger knows, and replays the findings `stored`."""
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
        """Takes over entries of the store's queue, by their ids.

        An entry is dropped if the backlog has its case already, from a pending finding's replay.
        Otherwise each run that ends too early would queue that case once more.
        """
        held = {failure.case for failure in self._backlog} if queued else set()
        self._backlog.resumed |= {
            key: each for key, each in queued.items() if each.case not in held
        }
        self._queued |= queued.keys()
        self._note_cures()

    def _note_cures(self) -> None:
        """Singles out the resumed failures that keep a cured finding from being called fixed."""
        cured, self.examiner.cured = self.examiner.cured, []
        if cured:
            resumed = self._backlog.resumed
            self._delaying_a_fix += [key for key in resumed if resumed[key].looks_like(cured)]

    def _drop_if_mended(self, key: str) -> None:
        """Replays a resumed failure. If it still fails, it keeps its place to be examined."""
        waiting = self._backlog.resumed.get(key)
        if waiting and not self.runner.replay(waiting.case).case:
            del self._backlog.resumed[key]

    def add(self, failure: Failure) -> bool:
        """Counts a failure at once if a proven finding matches it, or else puts it in the backlog.

        Returns whether it matches or looks like a known finding.
        """
        examiner, seen = self.examiner, failure.seen
        if not failure.key:
            # Look-alikes of another night may have another cause, so they get another id.
            innermost = [transform.name for transform in seen.case.transforms[-1:]]
            labels = (self.campaign, seen.error, OPERATORS[seen.op].role, *innermost)
            failure = replace(failure, key=family_id(seen, *labels))
        known = self._not_ruled_out(failure)
        matched = match(seen, known)
        if matched and examiner.is_proven(matched):
            examiner.credit(matched, failure)
            return True
        if like := matched or next(iter(lookalikes(seen, known)), None):
            self._backlog.add(failure, like.id)
            self._resembled.add(like.id)
            examiner.conclusions.became.setdefault(failure.key, like.id)
            return True
        self._backlog.add(failure, None)
        if len(self._sightings) < MOST_SIGHTINGS:
            self._sightings.setdefault((seen.check, seen.features), failure.found_after)
        return False

    def _refile(self) -> None:
        """Sorts the backlog's failures again, after the known findings have changed."""
        for failure in self._backlog.take_all():
            self.add(failure)

    def step(self) -> None:
        """Does about one run's worth of the most useful work. Call it only if `has_work`.

        If an experiment raises, its failure is kept as pending and the error is raised again.
        """
        if self._delaying_a_fix:  # one run each, so they need not wait for a whole minimization
            self._drop_if_mended(self._delaying_a_fix.pop())
            return
        self._put_silent_results_first()
        try:
            self._work = self._work or self._next_work()
            next(self._work)
            self._take_reopened()
        except StopIteration:
            self._put_down_work()
        except Exception:
            if self.examiner.current and len(self._stuck) < MOST_STUCK:
                self._stuck.append(self.examiner.current)
            self._put_down_work()
            raise
        self._note_cures()

    def _put_down_work(self) -> None:
        self._work = self.examiner.current = None
        self._in_hand = {}

    def _put_silent_results_first(self) -> None:
        """Suspends work on a lesser failure while a silent wrong result waits, or resumes it."""
        is_waiting = self._backlog.has_silent_suspect
        current = self.examiner.current
        if is_waiting and self._work and current and not (is_silent(current) or self.is_urgent):
            state = _Suspended(self._work, current, self._in_hand, self._is_rechecking)
            self._suspended.append(state)
            self._put_down_work()
        elif self._suspended and not (is_waiting or self._work):
            state = self._suspended.pop()
            self._work, self.examiner.current, self._in_hand, self._is_rechecking = state

    def _next_work(self) -> Work[None]:
        """Examines the next suspect, or the next lookalike if there is no suspect."""
        self._is_rechecking = not self._backlog.suspects
        if self._backlog.suspects:
            yield from self._settle(self._backlog.next_suspect())
        else:
            group, taken = self._backlog.next_lookalike()
            for _ in self._settle(taken) if isinstance(taken, Failure) else self._retry(*taken):
                self._backlog.charge(group)
                yield

    def _retry(self, key: str, waiting: Waiting) -> Work[None]:
        """Replays an entry of the store's queue, and examines it if it still fails."""
        self._in_hand = {key: waiting}
        verdict = self.runner.replay(waiting.case)
        yield
        if verdict.case:
            failure = Failure.of(self.runner, verdict)
            provisional = family_id(failure.seen, self.campaign, key)
            yield from self._settle(replace(failure, key=provisional, id=key))

    def _settle(self, failure: Failure) -> Work[None]:
        """Examines a failure. If that proves a further finding, the backlog is sorted again."""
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
        """Dates a new finding back to the first failure that had all its essential features."""
        causes = self.examiner.conclusions.found
        times = [when for sighting, when in self._sightings.items() if finding.fits(*sighting)]
        for at, cause in enumerate(causes):
            if new := cause.finding(finding.id):
                first = min([new.found_after_seconds, *times])
                causes[at] = cause.with_findings(replace(new, found_after_seconds=first))

    def tell(self, report: Report) -> None:
        """Fills in triage's part of a report, with what has changed since the last one."""
        examiner, backlog = self.examiner, self._backlog
        report.conclusions = examiner.conclusions.drain()
        report.is_minimizing, report.has_work = self.is_minimizing, self.has_work
        report.worked_on_lookalike = self._is_rechecking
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
        """Returns a pending finding for each group of suspects, or None where it is unchanged."""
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
