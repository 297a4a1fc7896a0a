"""Decides, for every command, whether a finding's case still fails in the same way.

A finding is cured when its case passes in ten fresh workers. A crash, or a fault that does not fail
alike every time, can do that by luck, so the code under test must also have changed since it last
failed. The ledger then calls it fixed, unless the rest of the run sees it after all.
"""

from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.build import plainest
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import symptom
from poolfuzz.fuzz.reduce.fault import RUNS
from poolfuzz.fuzz.runtime.contrast import runner_for
from poolfuzz.fuzz.runtime.errors import without_frame
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import FATAL, PASS, Trial, Verdict
from poolfuzz.fuzz.triage.code_digest import code_digest
from poolfuzz.fuzz.triage.failure import finding_from, measured, setting_of

FRESH_WORKERS = 10
NEW_PROCESSES = 3  # that must agree on a new wrong result, if the code is the same
LARGE_INPUT = 2**14  # elements


@dataclass(frozen=True)
class Rechecked:
    """What came of replaying a stored finding."""

    verdict: Verdict
    is_changed: bool = False  # its case fails in another way
    is_cured: bool = False  # it meets the whole rule for a fix, which a passing verdict does not
    lucky_passes: int = 0  # fresh workers in which it passed, before one in which it failed
    code: str = ""  # see History.code
    setting: dict[str, Any] = field(default_factory=dict)  # in which it ran; see `setting_of`

    def applied_to(self, finding: Finding) -> Finding:
        """Returns a finding that has failed again, with this replay's setting and messages."""
        finding = replace(finding, **self.setting)
        if self.lucky_passes and finding.failures == finding.runs:
            finding = replace(finding, failures=1, runs=1 + self.lucky_passes)
        mismatch = self.verdict.mismatch
        if mismatch and mismatch.check == finding.check and not self.is_changed:
            finding = replace(
                finding,
                detail=mismatch.detail,
                excerpt=mismatch.excerpt,
                diagnostics=mismatch.diagnostics,
                error=self.verdict.error,
            )
        return finding.with_history(is_fixed=False, code=self.code)


def fresh_trial(finding: Finding) -> Trial:
    """Returns a trial of the finding's case in a new worker, out of reach of other cases."""
    return Trial(finding.case, finding.earlier, fresh=True, repeats=finding.repeats)


def fails_like(finding: Finding, verdict: Verdict) -> bool:
    """Returns whether the verdict has the finding's check, error and wrong result.

    An error or a result is compared only if both have one.
    """
    errors = without_frame(finding.error), without_frame(verdict.error)
    pairs = (errors, (finding.observed, verdict.observed))
    return finding.check == verdict.check and all(a == b or not (a and b) for a, b in pairs)


def has_changed(finding: Finding, verdict: Verdict) -> bool:
    """Returns whether the verdict is a failure, but of another sort than the finding's."""
    if verdict.check is None or not finding.is_sure:
        return False
    symptoms = {symptom(check, finding.signature) for check in (finding.check, verdict.check)}
    if DTYPES[finding.case.input.dtype].is_half:  # the digits depend on the order of a sum
        finding = replace(finding, observed="")
    return symptoms != {"accepts-invalid"} and not fails_like(finding, verdict)


def recheck(
    runner: Runner, findings: Sequence[Finding], unsteady: Collection[str] = ()
) -> dict[str, Rechecked]:
    """Replays stored findings, and returns what came of each, by its id.

    `unsteady` are the ids of those whose causes may pass by luck. A finding that fails as before
    costs one run. Only those that could be cured are tried in ten workers.
    """
    results = {f.id: _replay(runner, f, f.id in unsteady) for f in findings}
    passing = (finding for finding in findings if results[finding.id].verdict.status == "pass")
    candidates = [f for f in passing if _could_be_cured(runner, f, f.id in unsteady)]
    results |= _in_fresh_workers(runner, candidates)
    for key, result in results.items():
        needs_digest = key in unsteady or result.lucky_passes or runner.target.kernel
        code = code_digest(runner) if needs_digest else ""
        results[key] = replace(result, code=code, setting=setting_of(runner))
    return results


def seen_here(runner: Runner, example: Finding) -> Finding | None:
    """Returns this backend's version of a finding from elsewhere, or None unless it fails alike.

    That takes one fresh worker and no minimization: the example's signature is taken over.
    """
    if not example.reproduced:
        return None
    verdict = runner.replay(replace(_trial(runner, example), fresh=True, repeats=example.repeats))
    if not verdict.case or has_changed(example, verdict):
        return None
    verdicts = [verdict]
    # To repeat these would cost a worker each time.
    if verdict.check not in FATAL and not example.earlier and not runner.remembers(verdict.case):
        verdicts += runner.attempt(Trial(verdict.case, repeats=RUNS - 1))
    failures = [each for each in verdicts if each.case]
    is_steady = len({each.observed for each in failures}) == 1
    finding = finding_from(runner, verdict, example.signature)
    finding = measured(finding, example.earlier, len(failures), len(verdicts), is_steady)
    if example.backend == finding.backend:
        return replace(finding, id=example.id).with_history(ops=tuple(example.ops))
    return finding


def _trial(runner: Runner, finding: Finding) -> Trial:
    """Returns a trial that repeats the finding's case often enough to trust a pass."""
    # An entry of the known-fault file does not say whether it is flaky.
    least = 3 * RUNS if finding.case.input.layout.size < LARGE_INPUT else 3
    timeout = runner.short_timeout(5) if finding.check == "hang" else None
    return Trial(
        finding.case, finding.earlier, repeats=max(finding.repeats, least), timeout=timeout
    )


def _replay(runner: Runner, finding: Finding, is_unsteady: bool) -> Rechecked:
    """Replays one finding in the running worker, and again in a fresh one if the outcome is new."""
    trial = _trial(runner, finding)
    verdict = first = runner.replay(replace(trial, repeats=1))
    if not verdict.case:
        verdict = first = runner.replay(trial)
    expected = None if finding.history.is_fixed else finding.check
    if finding.is_sure and (verdict.check != expected or has_changed(finding, verdict)):
        runner.worker.stop()  # a change of state must not be the doing of an earlier case
        verdict = runner.replay(trial)
    if is_unsteady and {finding.check, verdict.check} <= {"crash", "rejects-valid"}:
        return Rechecked(verdict)  # which error comes of stray memory is a matter of luck
    # Repeating a call that writes out of bounds ends in a crash, which one call does not.
    if has_changed(finding, verdict):
        once = runner.replay(fresh_trial(finding))
        if is_unsteady and once.status == "pass":  # it is as erratic as ever, in one more form
            return Rechecked(verdict)
        verdict = once if fails_like(finding, once) else verdict
    if not finding.history.is_fixed:
        verdict = _unless_lacking(runner, finding, verdict)
    # Two workers that give two results are reading stray memory, and nothing has changed.
    is_steady = (first.check, first.observed) == (verdict.check, verdict.observed)
    is_changed = has_changed(finding, verdict) and is_steady
    return Rechecked(verdict, is_changed=is_changed and not _is_stray(runner, finding, verdict))


def _is_stray(runner: Runner, finding: Finding, verdict: Verdict) -> bool:
    """Returns whether a new wrong result differs between processes, with no new code to explain it.

    A runner's workers share their stray memory, so their agreement does not show it to be steady.
    """
    if verdict.check != finding.check or not verdict.observed or _has_other_code(runner, finding):
        return False
    runner.worker.stop()  # an accelerator has one owner at a time
    for _ in range(NEW_PROCESSES):
        with runner_for(runner.target) as fresh:
            if fresh.replay(fresh_trial(finding)).observed != verdict.observed:
                return True
    return False


def _in_fresh_workers(runner: Runner, candidates: list[Finding]) -> dict[str, Rechecked]:
    """Tries each candidate until it fails, or ten workers have passed it and it counts as cured.

    A runner's workers are forks of one process. They have its addresses, and so its stray memory,
    and a fault that reads such memory is right in all of them or in none. So unless new code
    explains the passes, each round starts a process of its own, which the candidates share.
    """
    not_cured: dict[str, Rechecked] = {}
    for passes in range(1, FRESH_WORKERS + 1):
        if not (left := [finding for finding in candidates if finding.id not in not_cured]):
            break
        runner.worker.stop()  # an accelerator has one owner at a time
        may_fork = all(_has_other_code(runner, finding) for finding in left)
        with nullcontext(runner) if may_fork else runner_for(runner.target) as fresh:
            for finding in left:
                verdict = fresh.replay(replace(_trial(runner, finding), fresh=True))
                if verdict.status != "pass":
                    lucky_passes = passes if verdict.case else 0
                    not_cured[finding.id] = Rechecked(verdict, lucky_passes=lucky_passes)
    return {finding.id: Rechecked(PASS, is_cured=True) for finding in candidates} | not_cured


def _unless_lacking(runner: Runner, finding: Finding, verdict: Verdict) -> Verdict:
    """Returns the verdict, or `unsupported` if it passed only because the operator is missing.

    Where raising is right, a backend that has lost the operator would look like a mended one.
    """
    may_raise = "invalid" in finding.features or finding.check == "accepts-invalid"
    if verdict.status == "pass" and (may_raise or Plan(finding.case).trace.may_raise):
        for step in finding.case.steps:
            with suppress(Undefined):
                if reason := runner.says_it_lacks(plainest(step.op, finding.case.input.dtype)):
                    return Verdict("unsupported", reason=reason)
    return verdict


def _could_be_cured(runner: Runner, finding: Finding, is_unsteady: bool) -> bool:
    """Returns whether a finding that has just passed is worth trying in fresh workers."""
    if not finding.minimized:  # a pass drops a pending one, so be sure if it ever failed here
        return bool(finding.history.last_seen)
    if finding.history.is_fixed or not finding.reproduced:
        return False
    return not is_unsteady or _has_other_code(runner, finding)


def _has_other_code(runner: Runner, finding: Finding) -> bool:
    """Whether the code under test is known to differ from that with which the finding failed."""
    if finding.history.code:
        return finding.history.code != code_digest(runner)
    if not finding.versions:  # it comes from a known-fault file, and has not failed here
        return False
    has_other_preload = bool(finding.preload) != bool(runner.target.preload)
    has_other_source = bool(finding.source) != bool(runner.target.source)
    return has_other_preload or has_other_source or finding.versions != runner.worker.versions
