"""What `check` prints of whole models: the answer for each backend, the faults, and the fix."""

from collections.abc import Iterator
from textwrap import indent

from poolfuzz.findings import text
from poolfuzz.fuzz.check.capture.graph import Node
from poolfuzz.fuzz.check.checked import Checked
from poolfuzz.fuzz.check.models.fixing import Fix, Rechecked
from poolfuzz.fuzz.check.models.judging import Blame, ModelOutcome
from poolfuzz.reports.wording import counted

MOST_STATEMENTS = 8  # of one fault


def _at(lines: list[str]) -> str:
    return f", at {', '.join(lines)}" if lines else ""


def _answer(checked: Checked, backend: str) -> str:
    """Returns the worst that can be said of a backend, from its models and its single calls."""
    models = list(checked.models.get(backend, {}).values())
    calls = {call: checked.outcome(backend, call) for call in checked.outcomes[backend]}
    wrong_calls = [call.source for call, each in calls.items() if each.status == "fail"]
    if failed := [each for each in models if each.failure]:
        lines = [*(line for each in failed for line in each.lines), *wrong_calls]
        return min(each.word for each in failed) + _at(list(dict.fromkeys(lines)))
    if wrong_calls:
        return "wrong" + _at(list(dict.fromkeys(wrong_calls)))
    calls |= {call: checked.outcome(backend, call) for call in checked.imported.untested}
    statuses = {*(each.status for each in models), *(each.status for each in calls.values())}
    if statuses.isdisjoint(("pass", "incomplete")):
        return "not tested"
    if (
        statuses != {"pass"}
        or checked.imported.recording.gaps
        or checked.imported.recording.is_faulty
    ):
        return "right as far as it was tested"
    return "right" if models else "right, call by call"


def answers(checked: Checked) -> Iterator[str]:
    """Yields one line for each backend: right, wrong, or cannot be exported."""
    width = max(map(len, checked.outcomes))
    yield from (f"{name:{width}}  {_answer(checked, name)}" for name in checked.outcomes)
    yield ""


def _statement(node: Node) -> str:
    return f"{node.source}: {node.written()}"


def _blame_lines(checked: Checked, blame: Blame, whole: str | None) -> Iterator[str]:
    """Yields what is known of one fault. `whole` is how the whole model has failed, in words."""
    yield from map(_statement, blame.nodes[:MOST_STATEMENTS])
    if rest := blame.nodes[MOST_STATEMENTS:]:
        yield f"... and {counted(len(rest), 'further call')}, up to {rest[-1].source}"
    if fault := blame.fault:
        if fault.failure.words != whole:
            yield f"  alone: {fault.failure.words}"
        if not fault.is_smallest:
            yield "  --minimize-time ran out before this was cut any smaller"
    else:
        yield "  it is wrong when it is tested alone; see the table below"
    if blame.call and (cause := blame.call.cause):
        yield f"  cause {cause.id}: {cause.heading}"
    if script := checked.reproducers.get(blame.id):
        yield f"  reproducer: {script}"
    elif fault and not blame.script:
        yield "  no reproducer: made-up values do not fail, and only --values may write yours"
    if patch := blame.patch:
        yield f"  workaround for {patch.node.source}, with its input as x ({patch.repair.name}):"
        yield indent(patch.statements, "    ")
    else:
        yield "  no workaround is known"


def _heading(outcome: ModelOutcome, backend: str) -> str:
    if outcome.failure is None:
        return f"is right on {backend} with the script's values, but has calls that are wrong"
    verb = "is wrong on" if outcome.word == "wrong" else "cannot be exported for"
    return f"{verb} {backend}: {outcome.failure.words}"


def faults(checked: Checked) -> Iterator[str]:
    """Yields a paragraph for each model and backend on which something is at fault."""
    for backend, by_model in checked.models.items():
        for model, outcome in by_model.items():
            if outcome.failure or outcome.blames:
                yield f"{model} {_heading(outcome, backend)}"
                whole = outcome.failure.words if outcome.failure else None
                for blame in outcome.blames:
                    yield from (indent(line, "  ") for line in _blame_lines(checked, blame, whole))
                if outcome.failure and outcome.is_rest_right:
                    yield "  The rest of the model is right."
                elif outcome.failure:
                    yield "  The rest of the model was not shown to be right."
                yield ""


def _recheck_line(each: Rechecked) -> str:
    line = f"  {each.backend}: with it, {each.model} is {each.outcome.word}"
    if failure := each.outcome.failure:
        return f"  {each.backend}: with it, {each.model} still fails: {failure.words}"
    if gap := each.outcome.gap:
        return f"{line}: {gap.reason}"
    if each.time_ratio:
        line += f", and takes {each.time_ratio:.2f} times as long on {each.timed_on}"
    return line


def fix_lines(fix: Fix) -> str:
    """Returns what a fix holds, and whether each model is right with it."""
    repairs = counted(len(fix.patches), "repair")
    lines = [f"{fix.file or 'The fix'} has {repairs}; use it as `apply(model)`."]
    if fix.kept and fix.patches:
        lines = [f"{fix.kept} is in use, and was kept. Name another file for {repairs} more:"]
    elif fix.kept:
        lines = [f"There is no further repair, so {fix.kept} was kept."]
    lines += [f"  {each.node.source}: {each.repair.name}" for each in fix.patches]
    lines += map(_recheck_line, fix.rechecked)
    if fix.unrepaired:
        lines.append(f"  It has none for {', '.join(fix.unrepaired)}.")
    return text.inert("\n".join(lines))
