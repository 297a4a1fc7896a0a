"""Does a stored finding still fail? Campaigns, `check` and `replay --known` all ask here.

A finding is cured when its case passes in ten fresh workers. A crash, or a fault that does not fail
alike every time, can do that by luck, so the code under test must also have changed since it last
failed. The ledger then calls it fixed, unless the rest of the run sees it after all.
"""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace

from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.reduce.fault import RUNS
from poolfuzz.fuzz.runtime.contrast import runner_for
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import PASS, Trial
from poolfuzz.fuzz.search.code_digest import code_digest
from poolfuzz.fuzz.search.support import unless_lacking
from poolfuzz.fuzz.triage.failure import afresh, fails_like, has_changed
from poolfuzz.fuzz.triage.report import Rechecked

FRESH_WORKERS = 10
LARGE_INPUT = 2**14  # elements


def recheck(
    runner: Runner, findings: Sequence[Finding], standing: Sequence[Finding]
) -> dict[str, Rechecked]:
    """Replays findings, and says by id what came of each. `standing` has their causes' others.

    One that still fails as it did costs one run. Only those that could be cured get ten workers.
    """
    unsteady = {finding.id for finding in findings if _has_unsteady_cause(finding, standing)}
    found = {f.id: _replay(runner, f, f.id in unsteady) for f in findings}
    passing = (finding for finding in findings if found[finding.id].verdict.status == "pass")
    candidates = [f for f in passing if _could_be_cured(runner, f, f.id in unsteady)]
    found |= _in_fresh_workers(runner, candidates)
    return {
        key: replace(each, code=code_digest(runner))
        if key in unsteady or each.lucky_passes
        else each
        for key, each in found.items()
    }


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


def _replay(runner: Runner, finding: Finding, is_unsteady: bool) -> Rechecked:
    """In the worker as it is, and again in a fresh one if the result would be news."""
    trial = _trial(runner, finding)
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
        if is_unsteady and once.status == "pass":  # it is as erratic as ever, in one more form
            return Rechecked(verdict)
        verdict = once if fails_like(finding, once) else verdict
    if finding.state != "fixed":
        verdict = unless_lacking(runner, finding, verdict)
    # Two workers that give two results are reading stray memory, and nothing has changed.
    is_steady = (first.check, first.observed) == (verdict.check, verdict.observed)
    return Rechecked(verdict, is_changed=has_changed(finding, verdict) and is_steady)


def _in_fresh_workers(runner: Runner, candidates: list[Finding]) -> dict[str, Rechecked]:
    """Tries each of these, which have just passed, until it fails or ten workers have passed it.

    A runner's workers are forks of one process. They have its addresses, and so its stray memory,
    and a fault that reads such memory is right in all of them or in none. So unless new code
    explains the passes, each round starts a process of its own, which the candidates share.
    """
    found: dict[str, Rechecked] = {}
    for passes in range(1, FRESH_WORKERS + 1):
        if not (left := [finding for finding in candidates if finding.id not in found]):
            break
        runner.worker.stop()  # an accelerator has one owner at a time
        may_fork = all(_has_other_code(runner, finding) for finding in left)
        with nullcontext(runner) if may_fork else runner_for(runner.target) as fresh:
            for finding in left:
                verdict = fresh.replay(replace(_trial(runner, finding), fresh=True))
                if verdict.status != "pass":
                    lucky_passes = passes if verdict.case else 0
                    found[finding.id] = Rechecked(verdict, lucky_passes=lucky_passes)
    return {finding.id: Rechecked(PASS, is_cured=True) for finding in candidates} | found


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
