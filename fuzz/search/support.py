"""Lost support: a call that a backend once got right, and now says that it lacks.

A lane notes a witness for each kind of call that passes, and the store keeps it. When a later run
finds that kind unsupported, the witness is replayed. So the evidence is one case with two verdicts.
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

MOST_WORK = 2**12


@dataclass
class Support:
    """What one lane has seen its backend run and lack. Each kind is told once."""

    _witnesses: list[Case] = field(default_factory=list)
    _lacking: set[Capability] = field(default_factory=set)
    _passed: set[Capability] = field(default_factory=set)

    def note(self, plan: Plan, verdicts: Sequence[Verdict]) -> None:
        case = plan.case
        if not verdicts or len(case.transforms) > 1:
            return
        outcome = outcome_of(plan, verdicts)
        if outcome == "unsupported":
            self._lacking.update(capability_of(case)._replace(op=step.op) for step in case.steps)
        elif outcome == "pass" and capability_of(case) not in self._passed and _is_telling(plan):
            self._passed.add(capability_of(case))
            self._witnesses.append(case)

    def tell(self, report: Report) -> None:
        report.passed_calls, self._witnesses = self._witnesses, []
        report.lacking, self._lacking = self._lacking, set()


def _is_telling(plan: Plan) -> bool:
    """Whether it is cheap to replay, and can have passed only by running its one operator."""
    is_one_call = len(plan.case.steps) == 1 and plan.case.input.layout.size > 0
    is_plain = not plan.abilities  # a mode or another kind of tensor may reach another kernel
    return is_one_call and is_plain and not plan.trace.may_raise and plan.work <= MOST_WORK


def loss(runner: Runner, witness: Case) -> Finding | None:
    """The finding, if the witness is unsupported now. It has the plainest case that is."""
    if not (reason := runner.says_it_lacks(witness)):
        return None
    kind, case = capability_of(witness), witness
    for dtype, transforms in (("float32", ()), (kind.dtype, ()), (kind.dtype, kind.transforms)):
        with suppress(Undefined):
            if said := runner.says_it_lacks(plain := plainest(kind.op, dtype, transforms)):
                case, reason = plain, said
                break
    mismatch = Mismatch("rejects-valid", f"{LOST}: {reason}", diagnostics=reason)
    error = error_key(LOST, reason.replace(kind.op, ""), "")
    needs = () if case.input.dtype == "float32" else (case.input.dtype,)
    found = finding_from(runner, Verdict("fail", mismatch, case, error=error), needs)
    where = (found.backend, found.device, kind.op, found.check)
    key = finding_id(*where, (*needs, *capability_of(case).transforms), LOST)
    return replace(found, id=key)
