"""Asks whether a fault is a base's or the preload's, so that it goes to the right owner."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from poolfuzz.backends.registry import Unavailable
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.reduce.fault import RUNS
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.triage.failure import Work
from poolfuzz.fuzz.triage.recheck import fails_like, fresh_trial

IDLE_SECONDS = 60.0  # after which a base's worker gives its memory back


class BaseExaminer(Protocol):
    """What `Bases` needs of the `Examiner` that runs on a base."""

    def cause_if_alike(self, finding: Finding, found_after: float) -> Work[Cause | None]: ...
    def close(self) -> None: ...


def blame_preload(runner: Runner, finding: Finding) -> Work[tuple[Finding, str | None]]:
    """Runs a finding's case without the preload, if there is one, to see whose fault it is.

    Returns the finding, and the name of the preload's file if the fault vanishes without it. If the
    fault stays, the finding no longer names the preload, and so its script does not need it.
    """
    preload = runner.target.preload
    if not (preload and finding.reproduced) or runner.target.kernel:
        return finding, None
    trial = fresh_trial(finding)
    if finding.is_unsteady:
        trial = replace(trial, repeats=max(trial.repeats, RUNS))
    try:
        with runner.without_preload():
            verdict = runner.replay(trial)
            stays = fails_like(finding, verdict) or (finding.is_unsteady and bool(verdict.case))
    except Unavailable:  # the preload brings the device
        stays = False
    yield
    return (replace(finding, preload=""), None) if stays else (finding, os.path.basename(preload))


class Bases:
    """The examiners of one backend's bases. Each gets its worker when it is first asked."""

    def __init__(self, runner: Runner, examiner_for: Callable[[Runner], BaseExaminer]) -> None:
        self._runner, self._examiner_for = runner, examiner_for
        self._examiners: dict[str, BaseExaminer] = {}
        self._unavailable: set[str] = set()
        self._used_at = 0.0

    def cause_of(self, finding: Finding, found_after: float) -> Work[Cause | None]:
        """Returns the cause on the first base where the finding's case fails alike, or None.

        `found_after` is the search time, in seconds, with which a base's new finding is dated.
        A base that cannot start is skipped, and is not tried again.
        """
        for target in self._runner.target.bases if finding.reproduced else ():
            if target.name in self._unavailable:
                continue
            if target.is_accelerator:  # only one process at a time can hold it
                self._runner.worker.stop()
            try:
                if target.name not in self._examiners:
                    self._examiners[target.name] = self._examiner_for(Runner(target))
                cause = yield from self._examiners[target.name].cause_if_alike(finding, found_after)
                self._used_at = time.monotonic()
                if cause:
                    return cause
            except Unavailable:
                if examiner := self._examiners.pop(target.name, None):
                    examiner.close()
                self._unavailable.add(target.name)
        return None

    def close_if_idle(self) -> None:
        if time.monotonic() - self._used_at > IDLE_SECONDS:
            self.close()

    def close(self) -> None:
        """Stops the bases' workers. A later question starts them again."""
        for name in list(self._examiners):
            self._examiners.pop(name).close()
