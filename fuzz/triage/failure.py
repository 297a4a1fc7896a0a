"""A failure on its way to a finding, with the evidence that has been gathered on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from poolfuzz.cases.features import Features, features
from poolfuzz.cases.model import Case
from poolfuzz.cases.plan import Plan
from poolfuzz.cases.signature import main_op, signature
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import finding_id
from poolfuzz.fuzz.reduce.fault import Minimal
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import Verdict


@dataclass(frozen=True)
class Failure:
    verdict: Verdict
    found_after: float = 0.0
    key: str = ""  # the provisional id, which failures that look alike share
    earlier: tuple[Case, ...] = ()  # what the worker had run before it
    # By a finding's id: whether the case passed with that finding's trigger taken out.
    cured: Mapping[str, bool] = field(default_factory=dict)
    minimal: Finding | None = None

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
        versions=runner.worker.versions,
    )


def minimal_finding(runner: Runner, minimal: Minimal) -> Finding:
    verdict, earlier, needed, failures, runs = minimal
    assert verdict.case
    found = finding_from(runner, verdict, () if earlier else signature(verdict.case, needed))
    if earlier:
        found.id = found.family_id("after an earlier call")
    return replace(found, earlier=earlier, failures=failures, runs=runs)
