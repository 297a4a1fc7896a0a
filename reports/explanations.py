"""Says what a finding's expected and observed numbers are, where that is not plain."""

from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.model.values import gap_value
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.finding import Finding


def explanations(finding: Finding) -> list[str]:
    """Returns plain sentences about the finding's excerpt. Most findings need none."""
    if not finding.excerpt:
        return []
    try:
        plan = Plan(finding.case)
    except (Undefined, BadInput):
        return []
    return list(filter(None, (_storage(finding, plan), _filler(finding, plan))))


def _storage(finding: Finding, plan: Plan) -> str:
    """Says whose storage was compared, if that is what is wrong and not a result."""
    if finding.check != "aliasing" or plan.trace.invalid:
        return ""
    # A call's outputs are its results, and then the storage of each input that it writes to.
    results = len(plan.stages[-1].results) + len(plan.case.results)
    name = dict(enumerate(plan.compared_inputs, results)).get(finding.excerpt.get("output", -1))
    if name is None:  # of an earlier call
        owner = "a tensor that is written to"
    elif name in plan.out_storages:
        owner = "the tensor given as out="
    else:
        owner = f"the input {name}"
    return f"The compared numbers are the storage of {owner}, after the program has run."


def _filler(finding: Finding, plan: Plan) -> str:
    """Explains the number that fills the gaps of a storage, if the excerpt has it."""
    tensors = (tensor for call in (plan, *plan.earlier) for tensor in call.tensors)
    fillers = {gap_value(DTYPES[tensor.dtype]) for tensor in tensors if _has_gaps(tensor)}
    for filler in sorted(fillers, reverse=True):
        if any(filler in finding.excerpt.get(side, ()) for side in ("expected", "observed")):
            return (
                f"{filler} is the filler that poolfuzz puts between and before the elements of a"
                " strided tensor, so that a stray read or write shows."
            )
    return ""


def _has_gaps(tensor: Tensor) -> bool:
    """Returns whether its storage may have positions that are none of its elements."""
    return tensor.layout.span > tensor.layout.size or tensor.layout.shares_memory
