"""What `import` and `check` say: the program's lines by backend, and what was not checked."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolfuzz.backends.stacks import TORCH
from poolfuzz.cases.model.case import INPUT, Case, Name
from poolfuzz.findings import text
from poolfuzz.findings.exit_status import Status
from poolfuzz.fuzz.check.capture.recording import Call
from poolfuzz.fuzz.check.checking import Checked
from poolfuzz.fuzz.check.gaps import Gap
from poolfuzz.fuzz.check.outcome import Outcome
from poolfuzz.fuzz.check.pieces import Imported
from poolfuzz.fuzz.cli.describe import call_on, case_line, describe_cause, shortened
from poolfuzz.reports.wording import counted

BACKENDS_IN_A_TABLE = 5
WIDEST_CALL, WIDEST_NOTE = 48, 200
MOST_NAMED, MOST_NEARBY, MOST_GAPS = 8, 5, 12
_NOTE_STARTS = {"pass": "right ", "incomplete": "{} was tested in part: "}


class _Note(NamedTuple):
    number: int
    lines: list[str]


def _some(names: Sequence[str]) -> str:
    rest = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + f" and {rest} more" * (rest > 0)


def _written(call: Call) -> str:
    if call.step is None:
        return call.op
    return call_on(call.step.with_args(**{key: Name(key) for key in call.step.references}), INPUT)


def _what(calls: list[Call]) -> str:
    """A line's call as it is written, or else its operators."""
    ops = list(dict.fromkeys(call.op for call in calls))
    written = set(map(_written, calls))
    said = written.pop() if len(written) == 1 else ", ".join(ops)
    return shortened(said, WIDEST_CALL) + f" ({len(calls)} calls)" * (len(calls) > len(ops))


def _program(case: Case) -> str:
    names = ", ".join(transform.name for transform in case.transforms)
    return shortened(case_line(case), WIDEST_NOTE) + f", under {names}" * bool(names)


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


class _Table:
    def __init__(self, checked: Checked) -> None:
        self.checked, imported = checked, checked.imported
        self.notes: dict[object, _Note] = {}
        self.lines: dict[str, list[Call]] = {}
        listed = {*imported.calls, *imported.untested}
        for call in filter(listed.__contains__, imported.recording.calls):
            self.lines.setdefault(call.source, []).append(call)

    def _mark(self, key: object, lines: list[str]) -> str:
        note = self.notes.setdefault(key, _Note(len(self.notes) + 1, lines))
        return f"[{note.number}]"

    def _failure(self, backend: str, call: Call, outcome: Outcome) -> str:
        assert outcome.case
        finding, cause = outcome.finding, outcome.cause
        lines = [f"{call.source} is wrong on {backend}", _program(outcome.case), outcome.reason]
        if finding and cause:
            lines.append(f"cause {cause.id} ({cause.state}, {cause.priority}): {cause.heading}")
            lines.append(f"smallest: {_program(finding.case)}")
            if script := self.checked.reproducers.get(finding.id):
                lines.append(f"reproducer: {script}")
        mark = self._mark(key := (backend, cause.id if cause else outcome.reason), lines)
        advice = f"{call.source}: {outcome.workaround}"
        if outcome.workaround and advice not in self.notes[key].lines:
            self.notes[key].lines.append(advice)
        return mark

    def _cell(self, backend: str, calls: list[Call]) -> str:
        outcomes = {call: self.checked.outcome(backend, call) for call in calls}
        statuses = {each.status for each in outcomes.values()}
        marks = []
        for call, outcome in outcomes.items():
            if outcome.status == "fail":
                marks.append(self._failure(backend, call, outcome))
            elif outcome.reason and "fail" not in statuses:
                start = _NOTE_STARTS.get(outcome.status, "{} was not tested: ").format(call.op)
                said = start + shortened(outcome.reason, WIDEST_NOTE)
                marks.append(self._mark(said, [said]))
        if "fail" in statuses:
            word = "wrong"
        elif statuses == {"pass"}:
            word = "right"
        elif any(each.was_compared for each in outcomes.values()):
            word = "partly tested"
        else:
            word = "not tested"
        return f"{word} {''.join(dict.fromkeys(marks))}".rstrip()

    def __iter__(self) -> Iterator[str]:
        backends = list(self.checked.outcomes)
        for start in range(0, len(backends), BACKENDS_IN_A_TABLE):
            names = backends[start : start + BACKENDS_IN_A_TABLE]
            rows = [
                [source, _what(calls), *(self._cell(name, calls) for name in names)]
                for source, calls in self.lines.items()
            ]
            yield from (*_aligned([["line", "call", *names], *rows]), "")
        for number, (first, *rest) in self.notes.values():
            yield from (f"[{number}] {first}", *(f"    {line}" for line in rest))
        yield from [""] * bool(self.notes)


def _heading(checked: Checked) -> Iterator[str]:
    """What was run in each backend's name. A verdict says nothing of any other setting."""
    rows = [["backend", "release", "device", "precision", "shapes"]]
    for name, tested in checked.tested.items():
        target, backend = tested.target, tested.target.backend
        main = {p: v for p, v in tested.versions.items() if p in (backend.owner, TORCH)}
        rows.append(
            [name, text.versions(main), target.device, backend.traits.precision, backend.shapes]
        )
    if checked.tested:
        yield from (*_aligned(rows), "")


def other_operators(imported: Imported) -> str:
    scope = "Only pooling, padding and view operators are covered."
    others = imported.others
    return f"{scope} These were not checked: {_some(others)}." if others else scope


def gaps_in(gaps: Sequence[Gap]) -> list[str]:
    """The lines that say what was not tested, and how to get it tested."""
    lines = [
        f"  {shortened(each.reason, WIDEST_NOTE)}; {each.way_out}" for each in gaps[:MOST_GAPS]
    ]
    if rest := gaps[MOST_GAPS:]:
        lines.append(f"  ... and {len(rest):,} more, which --json lists")
    return ["Incomplete:", *lines] if lines else []


def reason_for_nothing(imported: Imported, name: str) -> str:
    if imported.untested:
        return f"{name} made no call that a case can hold"
    if imported.recording.gaps:
        return f"no call of a pooling, padding or view operator was recorded in {name}"
    return f"{name} called none of the pooling, padding and view operators that poolfuzz knows"


def own_calls(checked: Checked) -> str:
    missing = [name for name in checked.absent if name not in checked.outcomes]
    lines = [*_heading(checked), *_Table(checked)]
    if missing:
        lines.append(f"Not installed: {', '.join(missing)}.")
    return text.inert("\n".join([*lines, other_operators(checked.imported)]))


def nearby(checked: Checked) -> str:
    if not (run := checked.search):
        return "Nothing nearby was searched."
    causes = checked.nearby_causes
    effort = (
        f"{counted(run.comparisons, 'comparison')} in {run.seconds:.0f} s with --seed {run.seed}"
    )
    found = counted(len(causes), "further cause") if causes else "no further cause"
    lines = [f"Nearby, at other sizes, layouts, dtypes and values: {found} ({effort})."]
    lines += [f"{each.state} {describe_cause(each)}" for each in causes[:MOST_NEARBY]]
    if rest := causes[MOST_NEARBY:]:
        lines.append(f"... and {len(rest)} more: see `poolfuzz triage`.")
    if pending := len(checked.nearby_pending):
        lines.append(f"{counted(pending, 'failure')} nearby went unminimized: see --minimize-time.")
    return text.inert("\n".join(lines))


def conclusion(checked: Checked) -> str:
    """What was not tested, and then one line that agrees with the exit status."""
    pairs = [pair for own in checked.outcomes.values() for pair in own.items()]
    wrong = {call.source for call, outcome in pairs if outcome.status == "fail"}
    tested = {call for call, outcome in pairs if outcome.was_compared}
    lines = counted(len({call.source for call in tested}), "line")
    effort = f"Checked {counted(len(tested), 'distinct call')} at {lines}"
    if not tested:
        said = "Nothing was checked."
    elif wrong:
        below = (
            "" if checked.status == Status.WRONG else f", below --fail-on {checked.options.fail_on}"
        )
        said = f"{effort}: {len(wrong)} wrong{below}."
    elif checked.incomplete:
        said = f"{effort}, and found nothing wrong."
    else:
        said = f"{effort}: none wrong."
    if tested and checked.incomplete:
        said += " The check is incomplete"
        if checked.status == Status.RIGHT:
            said += ", which was allowed."
        elif checked.status == Status.INCOMPLETE and not checked.problems:
            said += ", so this is no pass; --allow-incomplete accepts it."
        else:
            said += "."
    return text.inert("\n".join([*gaps_in(checked.gaps), said]))
