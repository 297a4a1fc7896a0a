"""A failure on its way to a finding, with the evidence that has been gathered on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from poolfuzz.cases.features.signature import main_op, signature
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.evidence import Evidence
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import finding_id
from poolfuzz.fuzz.reduce.fault import RUNS, Minimal
from poolfuzz.fuzz.runtime.places import shown
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import Verdict


@dataclass(frozen=True)
class Failure:
    verdict: Verdict
    seen: Finding  # the same, as `match` takes it: pending, until it has been minimized
    found_after: float = 0.0  # seconds of search
    earlier: tuple[Case, ...] = ()  # what the worker had run before it
    key: str = ""  # the provisional id, which failures that look alike share
    # By a finding's id: whether the case passed with that finding's trigger taken out.
    cured: Mapping[str, bool] = field(default_factory=dict)
    id: str = field(default_factory=lambda: uuid4().hex)  # in the store's queue

    @classmethod
    def of(
        cls,
        runner: Runner,
        verdict: Verdict,
        found_after: float = 0.0,
        earlier: tuple[Case, ...] = (),
    ) -> "Failure":
        seen = replace(finding_from(runner, verdict), id="", minimized=False)
        return cls(verdict, seen, found_after, earlier)

    def as_pending(self) -> Finding:
        """What the store keeps of it until it has a cause."""
        dated = replace(self.seen, found_after_seconds=self.found_after)
        return replace(dated, id=self.key, minimized=False, signature=())

    @property
    def case(self) -> Case:
        return self.seen.case

    @property
    def check(self) -> str:
        return self.seen.check


def setting_of(runner: Runner) -> dict[str, Any]:
    """The fields of a finding that say where it was seen."""
    return {
        "versions": runner.worker.versions,
        "platform": runner.worker.platform,
        "python": shown(runner.worker.python),
        "preload": runner.target.preload or "",
    }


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
        Evidence(op),
        device=target.device,
        detail=mismatch.detail,
        excerpt=mismatch.excerpt,
        diagnostics=mismatch.diagnostics,
        error=verdict.error,
        observed=verdict.observed,
        **setting_of(runner),
    )


def family_id(finding: Finding, *kind: str) -> str:
    """An id for all failures of this kind in the operator's family, whatever their features."""
    family = OPERATORS[finding.op].family
    return finding_id(finding.backend, finding.device, family, finding.check, kind)


def minimal_finding(runner: Runner, minimal: Minimal) -> Finding:
    verdict, earlier, needed, failures, runs, is_steady = minimal
    assert verdict.case
    found = finding_from(runner, verdict, () if earlier else signature(verdict.case, needed))
    return replace(
        found,
        id=family_id(found, "after an earlier call") if earlier else found.id,
        earlier=earlier,
        failures=failures,
        runs=runs,
        observed=found.observed if is_steady else "",
    )


def unreproduced_finding(runner: Runner, seen: Verdict) -> Finding:
    found = finding_from(runner, seen)
    key = family_id(found, "not reproduced")
    return replace(found, id=key, reproduced=False, failures=0, runs=RUNS, observed="")
