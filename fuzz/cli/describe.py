"""Causes and findings as a terminal shows them."""

from collections.abc import Iterator

from poolfuzz.backends.source.torch_source import has_several_results
from poolfuzz.cases.model.case import INPUT, Case, Name, Step, Tensor
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.workaround import workaround

WIDEST = 160
IN_THE_CATALOGUE = "in the catalogue"  # said in place of a state, which only a store gives


def _tensor(tensor: Tensor) -> str:
    strides = f", strides {list(tensor.strides)}" if tensor.strides is not None else ""
    offset = f", offset {tensor.offset}" if tensor.offset else ""
    place = f" in {INPUT}'s storage" if tensor.is_shared else ""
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
            yield f"{previous} = {made}[{step.take}]" if takes_one else f"{previous} = {made}"


def case_line(case: Case) -> str:
    tensors = case.named_inputs | {
        name: value
        for step in case.steps
        for name, value in step.args.items()
        if isinstance(value, Tensor)
    }
    facts = [f"{name}: {_tensor(tensor)}" for name, tensor in tensors.items()]
    if case.results:
        facts.append(f"also returns {', '.join(case.results)}")
    if case.modes:
        facts.append(f"in {', '.join(case.modes)}")
    return f"{'; '.join(_statements(case))}      {'; '.join(facts)}"


def _reliability(finding: Finding) -> str:
    if not finding.minimized:
        return "not yet minimized"
    if not finding.reproduced:
        return "seen once"
    return "" if finding.is_only_listed else f"{finding.failures} of {finding.runs} runs"


def describe(finding: Finding, cause: Cause | None, *, is_catalogued: bool = False) -> str:
    """`cause` is None for a pending finding. `is_catalogued` says that no store has it."""
    if is_catalogued:
        label = f"{finding.id} {IN_THE_CATALOGUE}"
    elif cause:
        label = f"{cause.state_of(finding)} {finding.id}"
    else:
        label = f"{'fixed' if finding.history.is_fixed else 'new'} {finding.id}"
    version = text.versions(dict(list(finding.versions.items())[:1]))
    facts = (label, version, _reliability(finding), finding.python and f"in {finding.python}")
    siblings = ", ".join(op for op in finding.ops if op != finding.op)
    elsewhere = (text.others(finding, cause.root if cause else ""), siblings and f"also {siblings}")
    lines = [
        f"{finding.backend}: {finding.title}",
        f"  {case_line(finding.case)}",
        f"  {finding.detail}",
        f"  {'; '.join(filter(None, elsewhere))}",
        f"  {', '.join(filter(None, facts))}",
    ]
    if finding.history.is_changed:
        lines.append("  its case now fails in another way")
    return text.inert("\n".join(line for line in lines if line.strip()))


def cause_line(cause: Cause, *, is_catalogued: bool = False) -> str:
    state = IN_THE_CATALOGUE if is_catalogued else cause.state
    where = ", ".join(cause.backends)
    said = f"{cause.id}  {state:9}  {cause.priority:6}  {cause.heading}  on {where}"
    if cause.words.verdict:
        said += f"  ({cause.words.verdict})"
    return " ".join(text.inert(said).splitlines())


def describe_cause(cause: Cause) -> str:
    """Three lines, like the title and the start of a bug report, and one for any workaround."""
    lead, asides = cause.lead, []
    if right := [name for name, verdict in lead.history.others.items() if verdict == "pass"]:
        asides.append(f"right on {', '.join(right)}")
    if lead.failures < lead.runs:
        asides.append(_reliability(lead))
    rank = f"{cause.priority}  regressed" if cause.state == "regressed" else cause.priority
    lines = [
        f"{rank}  {cause.id}  {cause.heading}      on {', '.join(cause.backends)}",
        f"  {shortened(case_line(lead.case))}",
        f"  {shortened(lead.detail)}      {'; '.join(asides)}".rstrip(),
    ]
    if found := workaround(cause):
        lines.append(f"  workaround: {found.summary}")
    return text.inert("\n".join(lines))


def shortened(line: str, widest: int = WIDEST) -> str:
    return line if len(line) <= widest else f"{line[: widest - 3]}..."
