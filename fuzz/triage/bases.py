"""Asks the backends that one builds on whether a fault is theirs."""

import time
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING

from poolfuzz.backends.registry import Unavailable
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.triage.failure import Failure
from poolfuzz.fuzz.triage.recheck import afresh, fails_like

if TYPE_CHECKING:
    from poolfuzz.fuzz.triage.examiner import Examiner

IDLE_SECONDS = 60.0  # after which a base's worker gives its memory back


class Bases:
    """Each base gets a worker and an examiner when it is first asked."""

    def __init__(self, runner: Runner, examiner_for: Callable[[Runner], "Examiner"]) -> None:
        self._runner, self._examiner_for = runner, examiner_for
        self._examiners: dict[str, Examiner] = {}
        self._unavailable: set[str] = set()
        self._used_at = 0.0

    def cause_of(self, finding: Finding, when: float) -> Generator[None, None, Cause | None]:
        """The cause on the first base on which the finding's case fails alike, if there is one.

        `when` is the search time at which it was found.
        """
        for target in self._runner.target.bases if finding.reproduced else ():
            if target.name in self._unavailable:
                continue
            if target.is_accelerator:
                self._runner.worker.stop()
            try:
                if target.name not in self._examiners:
                    self._examiners[target.name] = self._examiner_for(Runner(target))
                if cause := (yield from self._ask(self._examiners[target.name], finding, when)):
                    return cause
            except Unavailable:
                self._close(target.name)
                self._unavailable.add(target.name)
        return None

    def _ask(
        self, base: "Examiner", finding: Finding, when: float
    ) -> Generator[None, None, Cause | None]:
        verdict = base.runner.replay(afresh(finding))
        yield
        found = None
        if fails_like(finding, verdict):
            found = yield from base.examine(Failure.of(base.runner, verdict, when, finding.earlier))
        if base.runner.target.is_accelerator:
            base.runner.worker.stop()
        self._used_at = time.monotonic()
        return base.knowledge.cause_of(found) if found and found.reproduced else None

    def close_if_idle(self) -> None:
        if time.monotonic() - self._used_at > IDLE_SECONDS:
            self.close()

    def close(self) -> None:
        for name in list(self._examiners):
            self._close(name)

    def _close(self, name: str) -> None:
        if base := self._examiners.pop(name, None):
            base.bases.close()
            base.runner.close()
