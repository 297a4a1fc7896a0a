"""The record of a campaign: what its lanes have reported, and the status that follows from it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.review.known import Known
from poolfuzz.findings.run import Run
from poolfuzz.findings.storage.store import Queued, Store
from poolfuzz.findings.support import is_lost_support
from poolfuzz.findings.waiting import Waiting
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.problems import left_out, of_harness, of_search
from poolfuzz.fuzz.triage.ledger import Announce, Ledger
from poolfuzz.fuzz.triage.report import Report
from poolfuzz.reports.assessment import Assessment, assess, unsettled
from poolfuzz.reports.wording import counted

SAVE_EVERY_SECONDS = 2.0


class Recording:
    """Writes the lanes' reports to the run's record and the ledger. It schedules nothing."""

    def __init__(
        self, store: Store, run: Run, known: Known, announce: Announce, *, required: bool
    ) -> None:
        """Unless the backends are `required`, one that is not installed is no problem."""
        self.run, self.ledger = run, Ledger(store, known, run, announce)
        self._store, self._known, self._required = store, known, required
        self._saved_at = 0.0

    def open(self, target: Target, report: Report) -> None:
        """Takes the first report of a backend that has started, before `add` does."""
        name, versions = target.name, report.tally.versions
        if report.has_nothing_to_draw:
            tally = self.run.backends[name]
            tally.reason = "it has none of the chosen operators, dtypes and transforms"
            tally.is_excused = not self._required
        self.ledger.open(target, versions)
        self.run.exclusions += [
            exclusion.describe(name)
            for exclusion in self._known.exclusions
            if exclusion.scope.covers(name, self.run.device, versions)
        ]

    def add(self, lane: str, backend: str, report: Report) -> None:
        self.run.backends[backend].add(report.tally)
        self.ledger.record(lane, backend, report)

    def add_loss(self, backend: str, report: Report, *, had_started: bool) -> None:
        """Records why a lane cannot go on, as a problem of the run unless it is excused."""
        tally = self.run.backends[backend]
        tally.reason = report.problem
        if not had_started:
            tally.status = "unavailable"
        tally.is_excused = not had_started and report.is_missing and not self._required
        problem = f"{backend}: {report.problem}"
        if not tally.is_excused and problem not in self.run.problems:
            self.run.problems.append(problem)

    def save(self, seconds: float) -> None:
        """Stores the run every few seconds, so that one that is killed still leaves a record."""
        if time.monotonic() - self._saved_at > SAVE_EVERY_SECONDS:
            self._saved_at = time.monotonic()
            self._store.put_run(replace(self.run, seconds=seconds))

    def _red_causes(self) -> list[Cause]:
        return [cause for cause in self.ledger.causes() if cause.is_alarming(self.run.fail_on)]

    def has_unsettled(self, backend: str, may_excuse: Callable[[Cause], bool]) -> bool:
        """Whether the backend's queued failures may be all that keeps the run from being green."""
        may_be_green = all(map(may_excuse, self._red_causes()))
        return may_be_green and bool(unsettled(self._queue(backend), self.ledger.causes()))

    def left_over(self, backend: str) -> dict[str, Waiting]:
        """Returns the failures that earlier runs have queued, by id.

        A lane takes the last first, so those that no marked cause fits are put there.
        """
        queue = self._queue(backend)
        urgent = {entry.id for entry in unsettled(queue, self.ledger.causes())}
        return {e.id: e.failure for e in sorted(queue, key=lambda entry: entry.id in urgent)}

    def _queue(self, *backends: str) -> list[Queued]:
        queue = self._store.queue()
        return [
            each for each in queue if each.backend in backends and each.device == self.run.device
        ]

    def conclude(
        self, targets: tuple[Target, ...], *, has_searched: bool, is_timed: bool, finished: bool
    ) -> Assessment:
        """Completes the run's record, stores it, and returns its assessment.

        A slow backend is a problem only if the search `is_timed`: with `--cases` it had all it
        needed.
        """
        run, ledger = self.run, self.ledger
        ledger.conclude()
        for target in targets:
            tally = run.backends[target.name]
            problems = list(self._search_problems(target, is_timed)) if has_searched else []
            run.problems += [f"{target.name}: {each}" for each in (*problems, *of_harness(tally))]
            notices = (*self._notices(target.name), *left_out(target.backend, tally))
            run.notices += [f"{target.name}: {notice}" for notice in notices]
        if not run.comparisons and not run.problems:
            run.problems.append("nothing was compared on any backend")
        queue = self._queue(*filter(run.answers_for, run.backends))
        for entry in queue:
            run.backends[entry.backend].waiting += 1
        causes = ledger.causes()
        run.fixed = [f.id for cause in causes for f in cause.findings if f.history.is_fixed]
        run.finished = finished
        self._store.put_run(run)
        return assess([run], causes, ledger.pending.all(), queue)

    def _search_problems(self, target: Target, is_timed: bool) -> Iterator[str]:
        """Yields why the search of a backend says too little, unless a problem says so already."""
        tally = self.run.backends[target.name]
        is_told = any(problem.startswith(f"{target.name}:") for problem in self.run.problems)
        if not (tally.is_excused or is_told):
            # A hang is slow too, but then the run has something to say.
            has_pending = any(each.backend == target.name for each in self.ledger.pending.all())
            is_red = any(target.name in cause.backends for cause in self._red_causes())
            may_be_slow = not is_timed or has_pending or is_red
            yield from of_search(tally, compiles=target.backend.compiles, may_be_slow=may_be_slow)

    def _notices(self, backend: str) -> Iterator[str]:
        """Yields a notice for replayed findings that no longer fail, but do not count as fixed."""
        replayed = self.ledger.replayed
        results = [
            replayed[each.id]
            for each in self.ledger.findings(backend)
            if each.id in replayed and not each.history.is_fixed and each.reproduced
            if not (is_lost_support(each) or replayed[each.id].is_cured)
        ]
        statuses = [result.verdict.status for result in results]
        if count := statuses.count("unsupported"):  # to drop the operator is not to mend it
            yield f"{counted(count, 'known finding')} could not be replayed: unsupported"
        if count := statuses.count("pass"):
            passed = f"{counted(count, 'finding')} of a crash or an unsteady fault passed"
            yield f"{passed}, which is no fix until the code under test changes"
        for cause in self.ledger.causes():
            here = (each for each in cause.findings if each.backend == backend)
            if why := next(filter(None, map(self._why_not_fixed, here)), None):
                yield f"a case of {cause.id} passes, but does not count as fixed: {why}"

    def _why_not_fixed(self, finding: Finding) -> str:
        """Returns what kept a passing finding from being fixed, or "" if `_notices` has said it."""
        result = self.ledger.replayed.get(finding.id)
        if result is None or result.verdict.status != "pass" or finding.history.is_fixed:
            return ""
        if not finding.reproduced:
            return "it never failed again, so a pass proves nothing; mark it to accept it"
        if not result.is_cured:
            return ""
        if self.ledger.pending.may_be(finding):
            return "a failure like it still waits; run again, or raise --minimize-time"
        return "the same fault was met again since this run began"
