"""Causes and findings as a terminal shows them."""

from collections.abc import Iterator
from itertools import islice

from poolfuzz.backends.source.torch_source import has_several_results
from poolfuzz.cases.model.case import INPUT, Case, Name, Step, Tensor
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.workaround import workaround
from poolfuzz.reports.wording import counted

WIDEST = 160  # characters in a line
IN_THE_CATALOGUE = "in the catalogue"  # said in place of a state, which only a store gives


def _tensor(tensor: Tensor) -> str:
    strides = f", strides {list(tensor.strides)}" if tensor.strides is not None else ""
    offset = f", offset {tensor.offset}" if tensor.offset else ""
    place = f" in {INPUT}'s storage" if tensor.is_shared else ""
    return f"{tensor.dtype}{list(tensor.shape)}{strides}{offset}{place}"


def call_on(step: Step, source: str) -> str:
    """Returns the step as a call on the variable `source`, such as `F.max_pool2d(x, 2)`.

    A tensor argument is written as its parameter's name, and its values are left out.
    """
    operator = OPERATORS[step.op]
    arguments = {}
    for name, value in step.args.items():
        if isinstance(value, Tensor | Name):
            arguments[name] = value if isinstance(value, Name) else name
        else:
            arguments[name] = operator.parameters[name].source(value)
    return operator.call(operator, source, arguments)


def _statements(case: Case) -> Iterator[str]:
    """Yields the steps as a person would write them.

    In a chain, each result is assigned to `x` again. In a graph, a result has the name that its
    step gives it, or else `y`.
    """
    previous = INPUT  # the variable that holds the last result
    for position, step in enumerate(case.steps, 1):
        source = step.on or previous
        call = call_on(step, source)
        is_last = position == len(case.steps)
        if OPERATORS[step.op].is_statement:
            yield from (call, *(f"{name} = {source}" for name in step.names))
            previous = source
        elif is_last and not step.names and (position == 1 or not case.is_chain):
            yield call
        elif step.names and has_several_results(step):
            names = list(step.names)
            names += ["_"] * (step.take + 1 - len(names))
            if names[step.take] == "_":  # the next step needs a name for it
                names[step.take] = "y"
            previous = names[step.take]
            yield f"{', '.join(names)}, *_ = {call}"
        else:
            default_name = INPUT if case.is_chain else "y"
            previous = step.names[0] if step.names else default_name
            takes_one = has_several_results(step) and (case.transforms or not is_last)
            yield f"{previous} = {call}[{step.take}]" if takes_one else f"{previous} = {call}"


def case_line(case: Case) -> str:
    """Returns the case on one line: its statements, and then its tensors and modes."""
    tensors = dict(case.named_inputs)
    for step in case.steps:
        tensors |= {name: value for name, value in step.args.items() if isinstance(value, Tensor)}
    facts = [f"{name}: {_tensor(tensor)}" for name, tensor in tensors.items()]
    if case.results:
        facts.append(f"also returns {', '.join(case.results)}")
    if case.modes:
        facts.append(f"in {', '.join(case.modes)}")
    return f"{'; '.join(_statements(case))}      {'; '.join(facts)}"


def _reliability(finding: Finding) -> str:
    """Returns how often the case fails, in words, or "" if this store has never run it."""
    if not finding.minimized:
        return "not yet minimized"
    if not finding.reproduced:
        return "seen once"
    if finding.is_only_listed:
        return ""
    return f"{finding.failures} of {counted(finding.runs, 'run')}"


def describe(finding: Finding, cause: Cause | None, *, is_catalogued: bool = False) -> str:
    """Returns a few lines on a finding: its title, case and failure, and where else it is seen.

    `cause` is None for a pending finding. `is_catalogued` says that only the catalogue has it.
    """
    if is_catalogued:
        label = f"{finding.id} {IN_THE_CATALOGUE}"
    elif cause:
        label = f"{cause.state_of(finding)} {finding.id}"
    else:
        label = f"{'fixed' if finding.history.is_fixed else 'new'} {finding.id}"
    version = text.versions(dict(islice(finding.versions.items(), 1)))  # of the main package
    facts = [label, version, _reliability(finding)]
    if finding.python:
        facts.append(f"in {finding.python}")
    elsewhere = [text.others(finding, cause.root if cause else "")]
    if other_ops := [op for op in finding.ops if op != finding.op]:
        elsewhere.append(f"also {', '.join(other_ops)}")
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
    """Returns the cause's line in the list of `poolfuzz triage`."""
    state = IN_THE_CATALOGUE if is_catalogued else cause.state
    where = ", ".join(cause.backends)
    line = f"{cause.id}  {state:9}  {cause.priority:6}  {cause.heading}  on {where}"
    if cause.words.verdict:
        line += f"  ({cause.words.verdict})"
    return " ".join(text.inert(line).splitlines())


def describe_cause(cause: Cause) -> str:
    """Returns three lines like the start of a bug report, then any location and workaround."""
    lead = cause.lead
    asides = []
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
    if cause.location:
        lines.append(f"  location: {cause.location}")
    if way_out := workaround(cause):
        lines.append(f"  workaround: {way_out.summary}")
    return text.inert("\n".join(lines))


def shortened(line: str, widest: int = WIDEST) -> str:
    return line if len(line) <= widest else f"{line[: widest - 3]}..."
