"""Does a stored finding still fail? Campaigns, `check` and `replay --known` all ask here.

A finding is cured when its case passes in ten fresh workers. A crash, or a fault that does not fail
alike every time, can do that by luck, so the code under test must also have changed since it last
failed. The ledger then calls it fixed, unless the rest of the run sees it after all.
"""

from collections.abc import Iterable
from dataclasses import replace

from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.reduce.fault import RUNS
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import Trial, Verdict
from poolfuzz.fuzz.search.code_digest import code_digest
from poolfuzz.fuzz.search.support import unless_lacking
from poolfuzz.fuzz.triage.failure import afresh, fails_like, has_changed
from poolfuzz.fuzz.triage.report import Rechecked

FRESH_WORKERS = 10
LARGE_INPUT = 2**14  # elements


def recheck(runner: Runner, finding: Finding, standing: Iterable[Finding]) -> Rechecked:
    """Replays a finding. `standing` holds the other findings of its cause, among any others.

    One that still fails as it did costs one run. Only one that could be cured gets the ten workers.
    """
    trial = _trial(runner, finding)
    first, verdict = _replayed(runner, finding, trial)
    is_unsteady = _has_unsteady_cause(finding, standing)
    is_cured, passes = False, 0
    if verdict.status == "pass" and _could_be_cured(runner, finding, is_unsteady):
        while verdict.status == "pass" and passes < FRESH_WORKERS:
            passes += 1
            verdict = runner.replay(replace(trial, fresh=True))
        is_cured = verdict.status == "pass"
    lucky_passes = passes if verdict.case else 0
    # Two workers that give two results are reading stray memory, and nothing has changed.
    is_steady = (first.check, first.observed) == (verdict.check, verdict.observed)
    return Rechecked(
        verdict,
        is_changed=has_changed(finding, verdict) and is_steady and not lucky_passes,
        is_cured=is_cured,
        lucky_passes=lucky_passes,
        code=code_digest(runner) if is_unsteady or lucky_passes else "",
    )


def note_code(runner: Runner, found: Iterable[Finding], standing: list[Finding]) -> None:
    """Gives each new finding of this backend the digest that its `recheck` will need."""
    for finding in found:
        if finding.backend == runner.target.name and _has_unsteady_cause(finding, standing):
            finding.code = code_digest(runner)


def _trial(runner: Runner, finding: Finding) -> Trial:
    # An entry of the known-fault file does not say whether it is flaky.
    least = 3 * RUNS if finding.case.input.layout.size < LARGE_INPUT else 3
    timeout = runner.short_timeout(5) if finding.check == "hang" else None
    return Trial(
        finding.case, finding.earlier, repeats=max(finding.repeats, least), timeout=timeout
    )


def _replayed(runner: Runner, finding: Finding, trial: Trial) -> tuple[Verdict, Verdict]:
    """The verdict in the worker as it is, and the one that counts."""
    verdict = first = runner.replay(replace(trial, repeats=1))
    if not verdict.case:
        verdict = first = runner.replay(trial)
    expected = None if finding.state == "fixed" else finding.check
    if finding.is_sure and (verdict.check != expected or has_changed(finding, verdict)):
        runner.worker.stop()  # a change of state must not be the doing of an earlier case
        verdict = runner.replay(trial)
    # Repeating a call that writes out of bounds ends in a crash, which one call does not.
    if has_changed(finding, verdict):
        once = runner.replay(afresh(finding))
        verdict = once if fails_like(finding, once) else verdict
    if finding.state != "fixed":
        verdict = unless_lacking(runner, finding, verdict)
    return first, verdict


def _has_unsteady_cause(finding: Finding, standing: Iterable[Finding]) -> bool:
    """What crashes in one form may only now and then be wrong in another."""
    if not finding.is_sure:
        return False
    siblings = (each for each in standing if each.is_sure and each.cause_id == finding.cause_id)
    return any(each.is_unsteady for each in (finding, *siblings))


def _could_be_cured(runner: Runner, finding: Finding, is_unsteady: bool) -> bool:
    if not finding.minimized:  # a pass drops it, which is no loss if it was never seen to fail
        return bool(finding.last_seen)
    if finding.state == "fixed" or not finding.reproduced:
        return False
    return not is_unsteady or _has_other_code(runner, finding)


def _has_other_code(runner: Runner, finding: Finding) -> bool:
    """Whether the code under test is known to differ from that with which the finding failed."""
    if finding.code:
        return finding.code != code_digest(runner)
    if not finding.versions:  # it comes from a known-fault file, and has not failed here
        return False
    has_other_preload = bool(finding.preload) != bool(runner.target.preload)
    return has_other_preload or finding.versions != runner.worker.versions
