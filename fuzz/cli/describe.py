"""Causes and findings as a terminal shows them."""

from poolfuzz.backends.torch_source import call, wired
from poolfuzz.cases.model import Case, Tensor
from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding

WIDEST = 160


def _tensor(tensor: Tensor) -> str:
    strides = f", strides {list(tensor.strides)}" if tensor.strides is not None else ""
    offset = f", offset {tensor.offset}" if tensor.offset else ""
    return f"{tensor.dtype}{list(tensor.shape)}{strides}{offset}"


def case_line(case: Case) -> str:
    calls = [call(step, position) for position, step in enumerate(case.steps)]
    if len(calls) > 1 or not case.is_chain:
        calls = wired(case, [f"x = {each}" for each in calls])
    tensors = {"x": case.input, **case.inputs} | {
        name: value
        for step in case.steps
        for name, value in step.args.items()
        if isinstance(value, Tensor)
    }
    inputs = "; ".join(f"{name}: {_tensor(tensor)}" for name, tensor in tensors.items())
    return f"{'; '.join(calls)}      {inputs}"


def _reliability(finding: Finding) -> str:
    if not finding.minimized:
        return "not yet minimized"
    return f"{finding.failures} of {finding.runs} runs" if finding.reproduced else "seen once"


def describe(finding: Finding) -> str:
    version = text.versions(dict(list(finding.versions.items())[:1]))
    siblings = ", ".join(op for op in finding.ops if op != finding.op)
    place = finding.python and f"in {finding.python}"
    facts = (f"{finding.state} {finding.id}", version, _reliability(finding), place)
    lines = [
        f"{finding.backend}: {finding.title}",
        f"  {case_line(finding.case)}",
        f"  {finding.detail}",
        f"  {'; '.join(filter(None, (text.others(finding), siblings and f'also {siblings}')))}",
        f"  {', '.join(filter(None, facts))}",
        "  its case now fails in another way" * finding.is_changed,
    ]
    return text.inert("\n".join(line for line in lines if line.strip()))


def cause_line(cause: Cause) -> str:
    verdict = f"  ({cause.verdict})" * bool(cause.verdict)
    where = ", ".join(cause.backends)
    said = f"{cause.id}  {cause.state:9}  {cause.priority:6}  {cause.heading}  on {where}{verdict}"
    return " ".join(text.inert(said).splitlines())


def describe_cause(cause: Cause) -> str:
    """Three lines, like the title and the start of a bug report."""
    lead = cause.lead
    right = [name for name, verdict in lead.others.items() if verdict == "pass"]
    asides = [f"right on {', '.join(right)}"] * bool(right)
    asides += [_reliability(lead)] * (lead.failures < lead.runs)
    state = "  regressed" * (cause.state == "regressed")
    lines = (
        f"{cause.priority}{state}  {cause.id}  {cause.heading}      on {', '.join(cause.backends)}",
        f"  {shortened(case_line(lead.case))}",
        f"  {shortened(lead.detail)}      {'; '.join(asides)}".rstrip(),
    )
    return text.inert("\n".join(lines))


def shortened(line: str, widest: int = WIDEST) -> str:
    return line if len(line) <= widest else f"{line[: widest - 3]}..."
