"""Finds lost support: a call that a backend once got right, and now says that it lacks.

A capability is an operator with a dtype and transforms. A lane notes one passed call for each, and
the store keeps it. When a later run finds that capability unsupported, the passed call is replayed.
So the evidence is one case with two verdicts.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.build import plainest
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import finding_id
from poolfuzz.findings.support import LOST, Capability, capability_of
from poolfuzz.fuzz.runtime.errors import error_key
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.fuzz.search.counting import outcome_of
from poolfuzz.fuzz.triage.failure import finding_from
from poolfuzz.fuzz.triage.report import Report
from poolfuzz.oracles.checks import Mismatch

MOST_WORK = 2**12  # of a passed call, which must be cheap to replay


@dataclass
class Support:
    """What one lane has seen its backend run, and lack."""

    _new_calls: list[Case] = field(default_factory=list)
    _lacking: set[Capability] = field(default_factory=set)
    _passed: set[Capability] = field(default_factory=set)

    def note(self, plan: Plan, verdicts: Sequence[Verdict]) -> None:
        """Keeps the program if it is the first to show a capability, or notes what it lacked."""
        case = plan.case
        if not verdicts or len(case.transforms) > 1:
            return
        outcome = outcome_of(plan, verdicts)
        if outcome == "unsupported":
            self._lacking.update(capability_of(case)._replace(op=step.op) for step in case.steps)
        elif outcome == "pass" and capability_of(case) not in self._passed and _is_telling(plan):
            self._passed.add(capability_of(case))
            self._new_calls.append(case)

    def tell(self, report: Report) -> None:
        """Moves into the report what has been noted since the last one."""
        report.passed_calls, self._new_calls = self._new_calls, []
        report.lacking, self._lacking = self._lacking, set()


def _is_telling(plan: Plan) -> bool:
    """Whether it is cheap to replay, and can have passed only by running its one operator."""
    is_one_call = len(plan.case.steps) == 1 and plan.case.input.layout.size > 0
    is_plain = not plan.abilities  # a mode or another type of tensor may reach another kernel
    return is_one_call and is_plain and not plan.trace.may_raise and plan.work <= MOST_WORK


def loss(runner: Runner, passed_call: Case) -> Finding | None:
    """Replays a call that once passed. Returns a finding if it is now unsupported, or else None.

    The finding has the plainest case that is unsupported too, so that the loss of a whole operator
    is one finding, and not one for each dtype.
    """
    if not (reason := runner.says_it_lacks(passed_call)):
        return None
    lost, case = capability_of(passed_call), passed_call
    for dtype, transforms in (("float32", ()), (lost.dtype, ()), (lost.dtype, lost.transforms)):
        with suppress(Undefined):
            plain = plainest(lost.op, dtype, transforms)
            if plain_reason := runner.says_it_lacks(plain):
                case, reason = plain, plain_reason
                break
    mismatch = Mismatch("rejects-valid", f"{LOST}: {reason}", diagnostics=reason)
    error = error_key(LOST, reason.replace(lost.op, ""), "")
    needs = () if case.input.dtype == "float32" else (case.input.dtype,)
    finding = finding_from(runner, Verdict("fail", mismatch, case, error=error), needs)
    where = (finding.backend, finding.device, lost.op, finding.check)
    key = finding_id(*where, (*needs, *capability_of(case).transforms), LOST)
    return replace(finding, id=key)
