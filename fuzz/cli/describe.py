"""Causes and findings as a terminal shows them."""

from collections.abc import Iterator

from poolfuzz.backends.torch_source import has_several_results
from poolfuzz.cases.model import INPUT, Case, Name, Step, Tensor
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding

WIDEST = 160


def _tensor(tensor: Tensor) -> str:
    strides = f", strides {list(tensor.strides)}" if tensor.strides is not None else ""
    offset = f", offset {tensor.offset}" if tensor.offset else ""
    place = f" in {INPUT}'s storage" * tensor.is_shared
    return f"{tensor.dtype}{list(tensor.shape)}{strides}{offset}{place}"


def call_on(step: Step, source: str) -> str:
    operator, given = OPERATORS[step.op], {}
    for name, value in step.args.items():
        if isinstance(value, Tensor | Name):
            given[name] = value if isinstance(value, Name) else name
        else:
            given[name] = operator.parameters[name].source(value)
    return operator.call(operator, source, given)


def _statements(case: Case) -> Iterator[str]:
    """As a person would write them. A chain goes on in `x`, and a graph's results have names."""
    previous = INPUT
    for position, step in enumerate(case.steps, 1):
        source = step.on or previous
        made, is_last = call_on(step, source), position == len(case.steps)
        if OPERATORS[step.op].is_statement:
            yield from (made, *(f"{name} = {source}" for name in step.names))
            previous = source
        elif is_last and not step.names and (position == 1 or not case.is_chain):
            yield made
        elif step.names and has_several_results(step):
            names = [*step.names, *["_"] * step.take][: max(len(step.names), step.take + 1)]
            names[step.take] = previous = "y" if names[step.take] == "_" else names[step.take]
            yield f"{', '.join(names)}, *_ = {made}"
        else:
            previous = step.names[0] if step.names else INPUT if case.is_chain else "y"
            takes_one = has_several_results(step) and (case.transforms or not is_last)
            yield f"{previous} = {made}" + f"[{step.take}]" * bool(takes_one)


def case_line(case: Case) -> str:
    tensors = case.named_inputs | {
        name: value
        for step in case.steps
        for name, value in step.args.items()
        if isinstance(value, Tensor)
    }
    facts = [f"{name}: {_tensor(tensor)}" for name, tensor in tensors.items()]
    facts += [f"also returns {', '.join(case.results)}"] * bool(case.results)
    facts += [f"in {', '.join(case.modes)}"] * bool(case.modes)
    return f"{'; '.join(_statements(case))}      {'; '.join(facts)}"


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
