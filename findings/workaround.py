"""A cause's repair, as something that a user can paste in place of the call that fails."""

from typing import NamedTuple

from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.repairs import REPAIRS, repaired_source, repairs_for
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding


class Workaround(NamedTuple):
    """A repair in one line of prose, and as code."""

    summary: str
    source: str  # plain PyTorch; empty if this release cannot write it for the case


def workaround(cause: Cause) -> Workaround | None:
    """Returns the cause's workaround, or None if it has no repair that this release knows."""
    finding, name = cause.repaired, cause.repair
    if finding is None or name is None or name not in REPAIRS:
        return None
    return Workaround(REPAIRS[name].summary, _source(finding, name))


def _source(finding: Finding, name: str) -> str:
    """Returns the repaired code of the step at fault, or else of the first that the repair fits."""
    try:
        plan = Plan(finding.case)
    except Undefined:  # another release stored it
        return ""
    steps = finding.case.steps
    fitting = [position for position, repair in repairs_for(plan) if repair.name == name]
    if not fitting:
        return ""
    at_fault = (at for at in fitting if steps[at].op == finding.evidence.operator)
    position = next(at_fault, fitting[0])
    usage = f"# In place of {steps[position].op}. It takes x, and leaves the result in x."
    return f"{usage}\n{repaired_source(plan, position, name)}"
