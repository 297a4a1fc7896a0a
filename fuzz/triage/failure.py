"""A failure on its way to a finding, with the evidence that has been gathered on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from uuid import uuid4

from poolfuzz.cases.dtypes import DTYPES
from poolfuzz.cases.features import Features, features
from poolfuzz.cases.model import Case
from poolfuzz.cases.plan import Plan
from poolfuzz.cases.signature import main_op, signature
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import finding_id, symptom
from poolfuzz.fuzz.reduce.fault import RUNS, Minimal
from poolfuzz.fuzz.runtime.errors import without_frame
from poolfuzz.fuzz.runtime.places import shown
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import Trial, Verdict


@dataclass(frozen=True)
class Failure:
    verdict: Verdict
    found_after: float = 0.0
    key: str = ""  # the provisional id, which failures that look alike share
    earlier: tuple[Case, ...] = ()  # what the worker had run before it
    # By a finding's id: whether the case passed with that finding's trigger taken out.
    cured: Mapping[str, bool] = field(default_factory=dict)
    minimal: Finding | None = None
    copy_of: Finding | None = None  # a base's finding, whose case fails here in the same way
    id: str = field(default_factory=lambda: uuid4().hex)  # in the store's queue

    @property
    def case(self) -> Case:
        assert self.verdict.case
        return self.verdict.case

    @property
    def check(self) -> str:
        return self.verdict.check or ""

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.case)

    @cached_property
    def features(self) -> Features:
        return features(self.plan)


def finding_from(runner: Runner, verdict: Verdict, needs: tuple[str, ...] = ()) -> Finding:
    case, mismatch, target = verdict.case, verdict.mismatch, runner.target
    assert case and mismatch
    op = main_op(case)
    return Finding(
        finding_id(target.name, target.device, op, mismatch.check, needs, verdict.error),
        target.name,
        mismatch.check,
        case,
        needs,
        ops=[op],
        device=target.device,
        preload=target.preload or "",
        detail=mismatch.detail,
        excerpt=mismatch.excerpt,
        diagnostics=mismatch.diagnostics,
        error=verdict.error,
        observed=verdict.observed,
        versions=runner.worker.versions,
        platform=runner.worker.platform,
        python=shown(runner.worker.python),
    )


def minimal_finding(runner: Runner, minimal: Minimal) -> Finding:
    verdict, earlier, needed, failures, runs, is_steady = minimal
    assert verdict.case
    found = finding_from(runner, verdict, () if earlier else signature(verdict.case, needed))
    if earlier:
        found.id = found.family_id("after an earlier call")
    observed = found.observed if is_steady else ""
    return replace(found, earlier=earlier, failures=failures, runs=runs, observed=observed)


def unreproduced_finding(runner: Runner, seen: Verdict) -> Finding:
    found = finding_from(runner, seen)
    key = found.family_id("not reproduced")
    return replace(found, id=key, reproduced=False, failures=0, runs=RUNS, observed="")


def afresh(finding: Finding) -> Trial:
    """Its case in a new worker, since what ran before can change how it fails."""
    return Trial(finding.case, finding.earlier, fresh=True, repeats=finding.repeats)


def fails_like(finding: Finding, verdict: Verdict) -> bool:
    """Whether its case has failed in its way. What is not known of either is no difference."""
    errors = without_frame(finding.error), without_frame(verdict.error)
    pairs = (errors, (finding.observed, verdict.observed))
    return finding.check == verdict.check and all(a == b or not (a and b) for a, b in pairs)


def has_changed(finding: Finding, verdict: Verdict) -> bool:
    """Whether its case still fails, but in another way."""
    if verdict.check is None or not finding.is_sure:
        return False
    symptoms = {symptom(check, finding.signature) for check in (finding.check, verdict.check)}
    if DTYPES[finding.case.input.dtype].is_half:  # the digits depend on the order of a sum
        finding = replace(finding, observed="")
    return symptoms != {"accepts-invalid"} and not fails_like(finding, verdict)
