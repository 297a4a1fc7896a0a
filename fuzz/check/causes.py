"""Finds the cause of one given failure, outside a campaign: a known one, or else a new one."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self, cast
from uuid import uuid4

from poolfuzz.cases.model import Case
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.known import Known
from poolfuzz.findings.run import Run, Tally
from poolfuzz.findings.store import Store, now
from poolfuzz.fuzz.runtime.places import shown
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.fuzz.search.recheck import note_code, recheck
from poolfuzz.fuzz.triage.examiner import Examiner
from poolfuzz.fuzz.triage.failure import Failure
from poolfuzz.fuzz.triage.ledger import Ledger
from poolfuzz.fuzz.triage.report import Report


class Explainer:
    """A campaign first replays every stored finding. This replays only those that it relies on."""

    def __init__(self, runner: Runner, store: Store, known: Known, seconds: float) -> None:
        target = runner.target
        run = Run(uuid4().hex, now(), 0, target.device, backends={target.name: Tally()})
        self.runner, self._seconds_left = runner, seconds
        self._ledger = Ledger(store, known, run, lambda finding: None)
        stored = self._ledger.open(target, runner.worker.versions)
        self._unproven = {finding.id for finding in stored}
        self._examiner = Examiner(runner)

    @classmethod
    @contextmanager
    def opened(
        cls, runner: Runner, folder: Path | None, known: Known, seconds: float = inf
    ) -> Iterator[Self]:
        """Without a store's folder nothing is kept. `seconds` are for all failures together."""
        with ExitStack() as stack:
            folder = folder or Path(stack.enter_context(TemporaryDirectory(prefix="poolfuzz-")))
            made = cls(runner, stack.enter_context(Store(folder, create=True)), known, seconds)
            stack.callback(made._examiner.close_bases)
            yield made
            if not made.is_out_of_time:  # or else a failure that was left may be a cured one's
                made._ledger.conclude()

    @property
    def is_out_of_time(self) -> bool:
        return self._seconds_left <= 0

    def explain(self, verdict: Verdict, earlier: tuple[Case, ...] = ()) -> Finding | None:
        """None if the failure does not recur, or if the time runs out."""
        target = self.runner.target
        names = [each.name for each in (target, *target.ancestors)]
        while not self.is_out_of_time:
            self._examiner.findings[:] = self._ledger.standing(*names)
            found = self._examine(Failure(verdict, earlier=earlier))
            conclusions = self._examiner.conclusions.drain()
            is_new = any(found is each for each in conclusions.findings)
            if found and not is_new and found.id in self._unproven and not self._stands(found):
                continue
            note_code(self.runner, conclusions.findings, self._examiner.findings)
            self._record(Report(conclusions=conclusions))
            self._unproven -= {found.id} if found else set()
            return found and self._ledger.findings.get(found.id, found)
        return None

    def _examine(self, failure: Failure) -> Finding | None:
        work, deadline = self._examiner.examine(failure), time.monotonic() + self._seconds_left
        try:
            while time.monotonic() < deadline:
                next(work)
        except StopIteration as end:
            return cast(Finding | None, end.value)
        finally:
            self._seconds_left = deadline - time.monotonic()
        return None

    def _stands(self, finding: Finding) -> bool:
        """Whether its own case still fails in its way. If not, it covers nothing from now on."""
        self._unproven.discard(finding.id)
        self.runner.worker.stop()  # what the failure has left in it must not vouch for the finding
        self._record(Report(stored=recheck(self.runner, [finding], self._examiner.findings)))
        return any(each.id == finding.id for each in self._ledger.standing(finding.backend))

    def _record(self, report: Report) -> None:
        worker, name = self.runner.worker, self.runner.target.name
        report.tally.versions, report.platform = worker.versions, worker.platform
        report.python, report.preload = shown(worker.python), self.runner.target.preload or ""
        self._ledger.record(name, name, report)
