"""Asks whether a fault is a base's or the preload's, so that it goes to the right owner."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

from poolfuzz.backends.registry import Unavailable
from poolfuzz.cases.model.case import Case
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import WRONG_RESULT
from poolfuzz.fuzz.reduce.fault import RUNS
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.triage.failure import Work
from poolfuzz.fuzz.triage.recheck import fails_like, fresh_trial

IDLE_SECONDS = 60.0  # after which a base's worker gives its memory back


class BaseExaminer(Protocol):
    """What `Bases` needs of the `Examiner` that runs on a base."""

    runner: Runner
    bases: "Bases"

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
        self._fails_on_root: dict[str, bool] = {}  # by a finding's id

    def cause_of(self, finding: Finding, found_after: float) -> Work[Cause | None]:
        """Returns the cause on the first base where the finding's case fails alike, or None.

        `found_after` is the search time, in seconds, with which a base's new finding is dated.
        A base that cannot start is skipped, and is not tried again.
        """
        for target in self._runner.target.bases if finding.reproduced else ():
            with self._asking(target):
                examiner = self._examiner_of(target)
                if cause := (yield from examiner.cause_if_alike(finding, found_after)):
                    return cause
        return None

    def tell_apart(self, seen: Finding, finding: Finding, cause: Cause) -> bool:
        """Returns whether the cause's own backend fails the finding's case, but passes `seen`.

        The wrong result `seen` is then not inherited from there, however alike the two look. A
        fault that comes and goes proves nothing by a pass, so it is never told apart.
        """
        may_vary = seen.earlier or any(each.is_unsteady or each.earlier for each in cause.findings)
        if seen.check not in WRONG_RESULT or seen.id == finding.id or may_vary:
            return False
        if self._status_on(cause.root, seen.case) != "pass":
            return False
        if finding.id not in self._fails_on_root:
            self._fails_on_root[finding.id] = self._status_on(cause.root, finding.case) == "fail"
        return self._fails_on_root[finding.id]

    def _status_on(self, name: str, case: Case) -> str | None:
        """Runs a case on the ancestor `name`. Returns None if there is none that has values."""
        for target in self._runner.target.bases:
            with self._asking(target):
                if target.name == name and target.backend.traits.has_values:
                    runner = self._examiner_of(target).runner
                    status = runner.replay(case).status
                    if target.is_accelerator:  # the dependent backend needs it back
                        runner.worker.stop()
                    return status
                if any(each.name == name for each in target.ancestors):
                    return self._examiner_of(target).bases._status_on(name, case)
        return None

    def _examiner_of(self, target: Target) -> BaseExaminer:
        """Returns a base's examiner, ready to run cases. Raises Unavailable."""
        if target.name in self._unavailable:
            raise Unavailable(f"{target.name} did not start")
        if target.is_accelerator:  # only one process at a time can hold it
            self._runner.worker.stop()
        if target.name not in self._examiners:
            self._examiners[target.name] = self._examiner_for(Runner(target))
        return self._examiners[target.name]

    @contextmanager
    def _asking(self, target: Target) -> Iterator[None]:
        """Notes when a base was last used, and gives up on one that proves unavailable."""
        try:
            yield
        except Unavailable:
            if examiner := self._examiners.pop(target.name, None):
                examiner.close()
            self._unavailable.add(target.name)
        finally:
            self._used_at = time.monotonic()

    def close_if_idle(self) -> None:
        if time.monotonic() - self._used_at > IDLE_SECONDS:
            self.close()

    def close(self) -> None:
        """Stops the bases' workers. A later question starts them again."""
        for name in list(self._examiners):
            self._examiners.pop(name).close()
