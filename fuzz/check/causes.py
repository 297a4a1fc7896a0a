"""Finds the cause of one given failure, outside a campaign: a known one, or else a new one."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self, cast
from uuid import uuid4

from poolfuzz.cases.model.case import Case
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.review.known import Known
from poolfuzz.findings.run import Run, Tally
from poolfuzz.findings.storage.store import Store, now
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.fuzz.triage.examiner import Examiner
from poolfuzz.fuzz.triage.failure import Failure
from poolfuzz.fuzz.triage.ledger import Ledger
from poolfuzz.fuzz.triage.report import Report

MOST_FAILURES = 8  # that are examined in one case


class Explanation(NamedTuple):
    cause: Cause
    finding: Finding


class Explainer:
    """Triages single failures as a campaign would, for `check`, `replay`, `minimize` and `repro`.

    It records what it finds in the store. Make one with `opened`.
    """

    def __init__(self, runner: Runner, store: Store, known: Known, seconds: float) -> None:
        target = runner.target
        run = Run(uuid4().hex, now(), 0, target.device, backends={target.name: Tally()})
        self.runner, self._seconds_left = runner, seconds
        self._ledger = Ledger(store, known, run, lambda cause, finding: None)
        self._ledger.open(target, runner.worker.versions)
        self._further: list[Failure] = []
        self._examiner = Examiner(runner, self._further.append)

    @classmethod
    @contextmanager
    def opened(
        cls, runner: Runner, folder: Path | None, known: Known, seconds: float = inf
    ) -> Iterator[Self]:
        """Yields an explainer on the store in `folder`, or on a temporary one if that is None.

        `seconds` is the budget for all the failures that it will examine.
        """
        with ExitStack() as stack:
            folder = folder or Path(stack.enter_context(TemporaryDirectory(prefix="poolfuzz-")))
            store = stack.enter_context(Store(folder, create=True))
            explainer = cls(runner, store, known, seconds)
            stack.callback(explainer._examiner.bases.close)
            yield explainer
            # A failure that was left unexamined may belong to a cause that looks fixed.
            if not explainer.is_out_of_time:
                explainer._ledger.conclude()

    @property
    def is_out_of_time(self) -> bool:
        return self._seconds_left <= 0

    def explain(self, verdict: Verdict, earlier: tuple[Case, ...] = ()) -> Explanation | None:
        """Returns the failure's cause and finding, or None if it does not recur or time runs out.

        `earlier` are the cases that the worker had run before it.
        """
        self._further.clear()
        self._examiner.repaired_programs.clear()
        return self._examine(Failure.of(self.runner, verdict, earlier=earlier))

    def explain_all(self, verdict: Verdict, earlier: tuple[Case, ...] = ()) -> Explanation | None:
        """As `explain`, but a marked cause is the answer only if it hides no unmarked one.

        The case is run again with each marked cause taken out, and what still fails is examined.
        Returns None if failures keep coming, since those that are left may have any cause.
        """
        first = explanation = self.explain(verdict, earlier)
        for _ in range(MOST_FAILURES):
            if explanation and explanation.cause.state != "known":
                return explanation
            failure = self._next_failure() if first else None
            if failure is None:
                return first
            explanation = self._examine(failure)
        return None

    def explain_minimal(self, verdict: Verdict, finding: Finding) -> Explanation | None:
        """As `explain`, for a minimized failure. It is stored even if its cause is a known one."""
        return self._examine(Failure(verdict, finding), keep=True)

    def _next_failure(self) -> Failure | None:
        """Returns another failure that the last examination has uncovered, or None.

        A case that a known cause masked is run again, with that cause taken out, to look for one.
        """
        while self._examiner.repaired_programs and not self._further:
            if (verdict := self.runner.replay(self._examiner.repaired_programs.pop())).case:
                return Failure.of(self.runner, verdict)
        return self._further.pop() if self._further else None

    def _examine(self, failure: Failure, *, keep: bool = False) -> Explanation | None:
        """Runs the examiner's experiments until they end or time does, and records the result."""
        examiner, name = self._examiner, self.runner.target.name
        examiner.knowledge.learn(self._ledger.briefing(self.runner.target))
        work = examiner.examine(failure, keep=keep)
        finding = None
        deadline = time.monotonic() + self._seconds_left
        try:
            while time.monotonic() < deadline:
                next(work)
        except StopIteration as end:
            finding = cast(Finding | None, end.value)
        self._seconds_left = deadline - time.monotonic()
        self._ledger.record(name, name, Report(conclusions=examiner.conclusions.drain()))
        explanation = self._ledger.find(finding.id) if finding else None
        return Explanation(*explanation) if explanation else None
