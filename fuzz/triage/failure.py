"""A failure that is being examined, and the ways to make a finding from a verdict."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from uuid import uuid4

from poolfuzz.cases.features.signature import main_op, signature
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.evidence import Evidence
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import finding_id
from poolfuzz.fuzz.reduce.fault import RUNS, Minimal
from poolfuzz.fuzz.runtime.places import shown_path
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.fuzz.triage.code_digest import code_digest

T = TypeVar("T")
# A computation that yields after each run on a backend, and in the end returns a T. Its caller can
# therefore share time with the search, or stop at a deadline. Call one with `yield from`.
Work = Generator[None, None, T]


@dataclass(frozen=True)
class Failure:
    """A failing verdict, with what the experiments have shown of it so far."""

    verdict: Verdict
    seen: Finding  # the verdict in the form that `match` takes; pending until it is minimized
    found_after: float = 0.0  # seconds of search
    earlier: tuple[Case, ...] = ()  # what the worker had run before it
    key: str = ""  # the provisional id that similar failures share, once `Triage.add` has set it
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
        """Returns the failure of a failing verdict, on which no experiment has been run yet."""
        seen = replace(finding_from(runner, verdict), id="", minimized=False)
        return cls(verdict, seen, found_after, earlier)

    def as_pending(self) -> Finding:
        """Returns the pending finding that stands for it in the store until it has a cause."""
        dated = replace(self.seen, found_after_seconds=self.found_after)
        return replace(dated, id=self.key, minimized=False, signature=())

    @property
    def case(self) -> Case:
        return self.seen.case

    @property
    def check(self) -> str:
        return self.seen.check


def setting_of(runner: Runner) -> dict[str, Any]:
    """Returns the fields of a finding that say in which environment it was seen."""
    return {
        "versions": runner.worker.versions,
        "platform": runner.worker.platform,
        "python": shown_path(runner.worker.python),
        "preload": runner.target.preload or "",
        "source": runner.target.source or "",
        "function": runner.target.kernel.to_json() if runner.target.kernel else {},
    }


def finding_from(runner: Runner, verdict: Verdict, needs: tuple[str, ...] = ()) -> Finding:
    """Returns a finding for a failing verdict. `needs` are its essential features, if known."""
    case, mismatch, target = verdict.case, verdict.mismatch, runner.target
    assert case and mismatch
    op = main_op(case)
    finding = Finding(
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
    # A user's function has no version, so only a digest can tell a later run that it was edited.
    return finding.with_history(code=code_digest(runner)) if target.kernel else finding


def family_id(finding: Finding, *labels: str) -> str:
    """Returns an id that ignores features, for a failure whose essential ones are not known.

    Failures share it if they have the same backend, device, operator family, symptom and `labels`.
    """
    family = OPERATORS[finding.op].family
    return finding_id(finding.backend, finding.device, family, finding.check, labels)


def measured(
    finding: Finding, earlier: tuple[Case, ...], failures: int, runs: int, is_steady: bool
) -> Finding:
    """Returns the finding with the earlier calls that it needs, and with how reliably it fails.

    `is_steady` says that every failure gave the same result. Only then is that result kept.
    """
    key = family_id(finding, "after an earlier call") if earlier else finding.id
    observed = finding.observed if is_steady else ""
    finding = replace(finding, id=key, earlier=earlier)
    return replace(finding, failures=failures, runs=runs, observed=observed)


def minimal_finding(runner: Runner, minimal: Minimal) -> Finding:
    """Returns the finding for a minimized failure. With earlier calls, it has no signature."""
    verdict, earlier, needed, failures, runs, is_steady = minimal
    assert verdict.case
    finding = finding_from(runner, verdict, () if earlier else signature(verdict.case, needed))
    return measured(finding, earlier, failures, runs, is_steady)


def unreproduced_finding(runner: Runner, verdict: Verdict) -> Finding:
    """Returns the finding for a wrong result that was seen once and did not recur."""
    finding = finding_from(runner, verdict)
    key = family_id(finding, "not reproduced")
    return replace(finding, id=key, reproduced=False, failures=0, runs=RUNS, observed="")
