"""What `import` and `check` say: the program's lines by backend, and what was not checked."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolfuzz.cases.model import INPUT, Case, Name
from poolfuzz.findings import text
from poolfuzz.fuzz.check.checking import Checked
from poolfuzz.fuzz.check.pieces import Imported
from poolfuzz.fuzz.check.recording import Call
from poolfuzz.fuzz.check.verdicts import Outcome
from poolfuzz.fuzz.cli.describe import call_on, case_line, describe_cause, shortened
from poolfuzz.reports.wording import counted

BACKENDS_IN_A_TABLE = 5
WIDEST_CALL, WIDEST_NOTE = 48, 200
MOST_NAMED, MOST_NEARBY = 8, 5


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
        finding = outcome.finding
        lines = [f"{call.source} is wrong on {backend}", _program(outcome.case), outcome.reason]
        if finding:
            cause = next(each for each in self.checked.causes if each.id == finding.cause_id)
            lines.append(f"cause {cause.id} ({cause.state}, {cause.priority}): {cause.heading}")
            lines.append(f"smallest: {_program(finding.case)}")
            if script := self.checked.reproducers.get(finding.id):
                lines.append(f"reproducer: {script}")
        mark = self._mark(key := (backend, finding.cause_id if finding else outcome.reason), lines)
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
                start = "right " if outcome.status == "pass" else f"{call.op} was not tested: "
                said = start + shortened(outcome.reason, WIDEST_NOTE)
                marks.append(self._mark(said, [said]))
        word = "wrong" if "fail" in statuses else "right" if statuses == {"pass"} else "not tested"
        word = "right in part" if word == "not tested" and "pass" in statuses else word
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


def limits_of(imported: Imported) -> Iterator[str]:
    """What a recording leaves out."""
    recording = imported.recording
    for source, count in recording.left_out.items():
        yield f"{source}: {counted(count, 'more call')} went unrecorded."
    others = imported.others
    yield "Only pooling, padding and view operators are covered. " + (
        f"These were not checked: {_some(others)}." if others else "No other was checked."
    )


def reasons_for_nothing(imported: Imported, name: str) -> Iterator[str]:
    if not imported.untested:
        yield f"{name} called none of the pooling, padding and view operators that poolfuzz knows"
    else:
        yield f"{name} made no call that a case can hold"
        yield from untested(imported)


def untested(imported: Imported) -> list[str]:
    said = (f"{c.source}: {c.op} has no case: {imported.gaps[c]}" for c in imported.untested)
    return list(dict.fromkeys(said))


def own_calls(checked: Checked) -> str:
    missing = [name for name in checked.absent if name not in checked.outcomes]
    lines = [*_Table(checked), *[f"Not installed: {', '.join(missing)}."] * bool(missing)]
    return text.inert("\n".join([*lines, *limits_of(checked.imported)]))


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
    if pending := sum(not finding.minimized for finding in checked.nearby):
        lines.append(f"{counted(pending, 'failure')} nearby went unminimized: see --minimize-time.")
    return text.inert("\n".join(lines))


def conclusion(checked: Checked) -> str:
    pairs = [pair for own in checked.outcomes.values() for pair in own.items()]
    wrong = {call.source for call, outcome in pairs if outcome.status == "fail"}
    tested = {call for call, outcome in pairs if outcome.status in ("pass", "fail")}
    if not tested:
        return "Nothing was checked."
    lines = counted(len({call.source for call in tested}), "line")
    verdict = f"{len(wrong)} wrong" if wrong else "none wrong"
    gaps = {call.source for call, outcome in pairs if outcome.status not in ("pass", "fail")}
    gaps |= {call.source for call in checked.imported.untested}
    rest = f" Some calls at {counted(len(gaps), 'line')} were not tested." * bool(gaps)
    return f"Checked {counted(len(tested), 'distinct call')} at {lines}: {verdict}.{rest}"
