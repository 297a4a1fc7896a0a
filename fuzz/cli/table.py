"""What `import` and `check` print: a table of the script's lines, and what was not checked."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolfuzz.backends.stacks import TORCH
from poolfuzz.cases.model.case import INPUT, Case, Name
from poolfuzz.findings import text
from poolfuzz.findings.exit_status import Status
from poolfuzz.fuzz.check.capture.recording import Call
from poolfuzz.fuzz.check.checked import Checked
from poolfuzz.fuzz.check.gaps import Gap
from poolfuzz.fuzz.check.outcome import Outcome
from poolfuzz.fuzz.check.pieces import Imported
from poolfuzz.fuzz.cli.describe import call_on, case_line, describe_cause, shortened
from poolfuzz.fuzz.cli.model_table import answers, faults
from poolfuzz.reports.wording import counted

BACKENDS_IN_A_TABLE = 5
WIDEST_NOTE = 200  # characters of a reason; a call is never cut, since any argument may matter
MOST_NAMED, MOST_NEARBY, MOST_GAPS = 8, 5, 12  # unchecked operators, nearby causes and gaps
_NOTE_STARTS = {"pass": "right ", "incomplete": "{} was tested in part: "}


class _Note(NamedTuple):
    """A footnote under the table."""

    number: int
    lines: list[str]


def _written(call: Call) -> str:
    if call.step is None:
        return call.op
    return call_on(call.step.with_args(**{key: Name(key) for key in call.step.references}), INPUT)


def _calls_cell(calls: list[Call]) -> str:
    """Returns the call that a line of the script makes, or its operators if its calls differ."""
    ops = list(dict.fromkeys(call.op for call in calls))
    spellings = set(map(_written, calls))
    cell = spellings.pop() if len(spellings) == 1 else ", ".join(ops)
    return f"{cell} ({len(calls)} calls)" if len(calls) > len(ops) else cell


def _program(case: Case) -> str:
    line = case_line(case)
    transforms = ", ".join(transform.name for transform in case.transforms)
    return f"{line}, under {transforms}" if transforms else line


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


class _Table:
    """The table with a row for each line of the script, and a column for each backend.

    Iterating yields its lines of text. The footnotes come last, as the cells collect them.
    """

    def __init__(self, checked: Checked) -> None:
        self.checked = checked
        self.notes: dict[object, _Note] = {}
        self.calls_by_line: dict[str, list[Call]] = {}
        listed = {*checked.imported.calls, *checked.imported.untested}
        for call in checked.imported.recording.calls:  # in the order in which they were made
            if call in listed:
                self.calls_by_line.setdefault(call.source, []).append(call)

    def _mark(self, key: object, lines: list[str]) -> str:
        """Returns the mark of the footnote with this key, such as "[1]". A new one gets `lines`."""
        note = self.notes.setdefault(key, _Note(len(self.notes) + 1, lines))
        return f"[{note.number}]"

    def _failure(self, backend: str, call: Call, outcome: Outcome) -> str:
        """Returns the mark for a wrong call. Those of one cause on one backend share a footnote."""
        assert outcome.case
        finding, cause = outcome.finding, outcome.cause
        lines = [f"{call.source} is wrong on {backend}", _program(outcome.case), outcome.reason]
        if finding and cause:
            lines.append(f"cause {cause.id} ({cause.state}, {cause.priority}): {cause.heading}")
            lines.append(f"smallest: {_program(finding.case)}")
            if script := self.checked.reproducers.get(finding.id):
                lines.append(f"reproducer: {script}")
        key = (backend, cause.id if cause else outcome.reason)
        mark = self._mark(key, lines)
        advice = f"{call.source}: {outcome.workaround}"
        if outcome.workaround and advice not in self.notes[key].lines:
            self.notes[key].lines.append(advice)
        return mark

    def _cell(self, backend: str, calls: list[Call]) -> str:
        """Returns how the calls of one line fared on a backend, such as "wrong [1][2]"."""
        outcomes = {call: self.checked.outcome(backend, call) for call in calls}
        statuses = {each.status for each in outcomes.values()}
        of_models = self.checked.models.get(backend, {}).values()
        is_wrong_alone = any(each.case for each in outcomes.values())
        if not is_wrong_alone and any(calls[0].source in each.lines for each in of_models):
            return "wrong in its model"
        marks = []
        for call, outcome in outcomes.items():
            if outcome.case:  # it is wrong by itself
                marks.append(self._failure(backend, call, outcome))
            elif outcome.reason and "fail" not in statuses:
                start = _NOTE_STARTS.get(outcome.status, "{} was not tested: ").format(call.op)
                note = start + shortened(outcome.reason, WIDEST_NOTE)
                marks.append(self._mark(note, [note]))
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
        backends = list(self.checked.outcomes) if self.calls_by_line else []
        for start in range(0, len(backends), BACKENDS_IN_A_TABLE):
            names = backends[start : start + BACKENDS_IN_A_TABLE]
            rows = [
                [source, _calls_cell(calls), *(self._cell(name, calls) for name in names)]
                for source, calls in self.calls_by_line.items()
            ]
            yield from (*_aligned([["line", "call", *names], *rows]), "")
        for number, (first, *rest) in self.notes.values():
            yield from (f"[{number}] {first}", *(f"    {line}" for line in rest))
        if self.notes:
            yield ""


def _heading(checked: Checked) -> Iterator[str]:
    """Yields a table of the setting in which each backend ran, since verdicts hold only for it."""
    rows = [["backend", "release", "device", "precision", "shapes"]]
    for name, tested in checked.tested.items():
        target, backend = tested.target, tested.target.backend
        main = {p: v for p, v in tested.versions.items() if p in (backend.owner, TORCH)}
        rows.append(
            [
                name,
                text.versions(main),
                target.device,
                backend.traits.precision,
                tested.shapes,
            ]
        )
    if checked.tested:
        yield from (*_aligned(rows), "")


def other_operators(others: Sequence[str]) -> str:
    """Returns the sentences that name the script's operators which were not covered."""
    covered = "pools, convolutions, interpolation, padding, indexing and views"
    scope = f"Outside a model that is run whole, only {covered} are covered."
    names = ", ".join(others[:MOST_NAMED])
    if rest := others[MOST_NAMED:]:
        names += f" and {len(rest)} more"
    return f"{scope} These were not checked: {names}." if names else ""


def gaps_in(gaps: Sequence[Gap]) -> list[str]:
    """Returns the lines that say what was not tested, and how to get it tested."""
    lines = [
        f"  {shortened(each.reason, WIDEST_NOTE)}; {each.way_out}" for each in gaps[:MOST_GAPS]
    ]
    if rest := gaps[MOST_GAPS:]:
        lines.append(f"  ... and {len(rest):,} more, which --json lists")
    return ["Incomplete:", *lines] if lines else []


def reason_for_nothing(imported: Imported, name: str) -> str:
    """Returns why no case came of the script or model that is called `name`."""
    if imported.recording.models and not imported.untested:
        return f"no model of {name} could be captured"
    if imported.untested:
        return f"{name} made no call that a case can hold"
    if imported.recording.gaps:
        return f"no pool, convolution, interpolation, padding or view was recorded in {name}"
    return f"{name} called no model, and no pool, convolution, interpolation, padding or view"


def own_calls(checked: Checked) -> str:
    """Returns the verdicts on the script's models, and on its calls as a table with footnotes."""
    missing = [name for name in checked.absent if name not in checked.outcomes]
    lines = [*answers(checked), *_heading(checked), *faults(checked), *_Table(checked)]
    if missing:
        lines.append(f"Not installed: {', '.join(missing)}.")
    return text.inert("\n".join([*lines, other_operators(checked.other_operators)]).rstrip())


def nearby(checked: Checked) -> str:
    """Returns what the search around the script's calls has found."""
    if not (run := checked.search):
        return "Nothing nearby was searched."
    causes = checked.nearby_causes
    effort = (
        f"{counted(run.comparisons, 'comparison')} in {run.seconds:.0f} s with --seed {run.seed}"
    )
    count = counted(len(causes), "further cause") if causes else "no further cause"
    lines = [f"Nearby, at other sizes, layouts, dtypes and values: {count} ({effort})."]
    lines += [f"{each.state} {describe_cause(each)}" for each in causes[:MOST_NEARBY]]
    if rest := causes[MOST_NEARBY:]:
        lines.append(f"... and {len(rest)} more: see `poolfuzz triage`.")
    if pending := len(checked.nearby_pending):
        lines.append(f"{counted(pending, 'failure')} nearby went unminimized: see --minimize-time.")
    return text.inert("\n".join(lines))


def conclusion(checked: Checked) -> str:
    """Returns what was not tested, and then one line that agrees with the exit status."""
    pairs = [pair for outcomes in checked.outcomes.values() for pair in outcomes.items()]
    wrong = {call.source for call, outcome in pairs if outcome.status == "fail"}
    tested = {call for call, outcome in pairs if outcome.was_compared}
    lines = counted(len({call.source for call in tested}), "line")
    parts = [f"{counted(len(tested), 'distinct call')} at {lines}"] if tested else []
    by_models = checked.models.values()
    if models := {model for each in by_models for model, outcome in each.items() if outcome.graph}:
        parts.insert(0, counted(len(models), "model"))
    effort = f"Checked {' and '.join(parts)}"
    wrong.update(line for outcome in checked.model_outcomes for line in outcome.lines)
    wrong_lines = counted(len(wrong), "line")
    if not parts:
        last_line = "Nothing was checked."
    elif wrong and checked.status == Status.WRONG:
        last_line = f"{effort}: {wrong_lines} wrong."
    elif wrong:
        last_line = f"{effort}: {wrong_lines} wrong, below --fail-on {checked.options.fail_on}."
    elif checked.incomplete:
        last_line = f"{effort}, and found nothing wrong."
    else:
        last_line = f"{effort}: none wrong."
    if parts and checked.incomplete:
        last_line += " The check is incomplete"
        if checked.status == Status.RIGHT:
            last_line += ", which was allowed"
        elif checked.status == Status.INCOMPLETE and not checked.problems:
            last_line += ", so this is no pass; --allow-incomplete accepts it"
        last_line += "."
    return text.inert("\n".join([*gaps_in(checked.gaps), last_line]))
