"""Checks an imported program on each backend, and then searches near it."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from poolfuzz.cases.files import write_atomically
from poolfuzz.findings.cause import Cause, ranked
from poolfuzz.findings.exit_status import status_of
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import PRIORITIES
from poolfuzz.findings.run import Run
from poolfuzz.findings.storage.store import Store, StoreError
from poolfuzz.fuzz.check.capture.interpreters import other_release, script_has
from poolfuzz.fuzz.check.capture.recording import Call
from poolfuzz.fuzz.check.causes import Explainer
from poolfuzz.fuzz.check.gaps import Gap
from poolfuzz.fuzz.check.outcome import Outcome
from poolfuzz.fuzz.check.pieces import Imported
from poolfuzz.fuzz.check.verdicts import Judge
from poolfuzz.fuzz.runtime.places import shown_path
from poolfuzz.fuzz.runtime.replaying import Replayed, on_each_target
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.campaign import Campaign, Options, Watcher
from poolfuzz.fuzz.triage.repro import reproducer_of
from poolfuzz.strategies.near import near

TEST_SECONDS, MINIMIZE_SECONDS = 600.0, 180.0  # for each backend
BAD_SCRIPT = 2  # the exit status, as for any bad input

BackendResult = Replayed[tuple[Call, Outcome]]


@dataclass(frozen=True)
class Tested:
    """The setting in which a backend was tested: its interpreter, device and releases."""

    target: Target
    versions: dict[str, str]

    def to_json(self) -> dict[str, Any]:
        target, backend = self.target, self.target.backend
        return {
            "status": "ran",
            "versions": self.versions,
            "python": shown_path(target.interpreter),
            "device": target.device,
            "precision": backend.traits.precision,
            "shapes": backend.shapes_in_words,
        }


@dataclass
class Checked:
    """The result of a check: each call's outcome on each backend, and what was found nearby."""

    imported: Imported
    options: Options
    allows_incomplete: bool = False
    outcomes: dict[str, dict[Call, Outcome]] = field(default_factory=dict)  # by backend
    tested: dict[str, Tested] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)  # backends that did not start, and why
    problems: list[str] = field(default_factory=list)  # why the harness could not do its job
    search: Run | None = None
    nearby: list[Cause] = field(default_factory=list)  # with the findings that the search met
    nearby_pending: list[Finding] = field(default_factory=list)
    reproducers: dict[str, Path] = field(default_factory=dict)  # by a finding's id

    def outcome(self, backend: str, call: Call) -> Outcome:
        """Returns the call's outcome on the backend. A call that has no case is untested."""
        return self.outcomes[backend].get(call) or Outcome.untested(self.imported.gaps[call])

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.all_outcomes if outcome.status == "fail"]

    @property
    def all_outcomes(self) -> list[Outcome]:
        return [outcome for by_call in self.outcomes.values() for outcome in by_call.values()]

    @property
    def causes(self) -> list[Cause]:
        """The causes of the program's wrong calls, with only the findings of those calls."""
        return _merged_by_id(
            replace(o.cause, findings=(o.finding,)) for o in self.failures if o.cause and o.finding
        )

    @property
    def nearby_causes(self) -> list[Cause]:
        """The causes that only the search nearby has met."""
        own_ids = {cause.id for cause in self.causes}
        return [cause for cause in self.nearby if cause.id not in own_ids]

    @property
    def gaps(self) -> list[Gap]:
        """All that went untested. A gap that several lines or backends have is named once."""
        backends: dict[tuple[Gap, str], dict[str, None]] = {}  # by a gap and a line
        for name, outcomes in self.outcomes.items():
            for call, outcome in outcomes.items():
                if gap := outcome.gap:
                    backends.setdefault((gap, call.source), {})[name] = None
        lines: dict[tuple[Gap, str], list[str]] = {}  # by a gap and its backends
        for (gap, source), names in backends.items():
            lines.setdefault((gap, ", ".join(names)), []).append(source)
        on_some = (gap.at(f"{_listed(at)} on {names}") for (gap, names), at in lines.items())
        return [*self.imported.gaps_without_case, *on_some]

    @property
    def incomplete(self) -> list[str]:
        """Each reason why the check is incomplete, even if `--allow-incomplete` accepts it."""
        recording = self.imported.recording
        ending = [f"{recording.notice}; mend the script"] if recording.is_faulty else []
        return [*self.problems, *ending, *map(str, self.gaps)]

    @property
    def status(self) -> int:
        """The exit status. It is 0 only if the whole program was recorded, compared and right.

        A wrong call gives 1, unless it is below `--fail-on`. Otherwise a script that failed or made
        no call gives 2, and anything untested gives 3.
        """
        important = PRIORITIES[: PRIORITIES.index(self.options.fail_on) + 1]
        wrong = [f for f in self.failures if not f.finding or f.finding.priority in important]
        has_no_call = not self.imported.pieces and not self.gaps
        if not (wrong or self.problems) and (self.imported.recording.is_faulty or has_no_call):
            return BAD_SCRIPT
        # --allow-incomplete accepts gaps if something was tested, but never a broken harness.
        is_allowed = self.allows_incomplete and self.imported.pieces
        untested = self.problems if is_allowed else self.incomplete
        return int(status_of(wrong=wrong, incomplete=untested))

    def to_json(self) -> dict[str, Any]:
        own_ids = {cause.id for cause in self.causes}
        causes = _merged_by_id([*self.nearby, *self.causes])
        data = self.imported.to_json()
        for call, entry in zip(self.imported.calls, data["calls"]):
            outcomes = {name: own_calls[call] for name, own_calls in self.outcomes.items()}
            entry["verdicts"] = {name: each.status for name, each in outcomes.items()}
            entry["details"] = {name: _details(each) for name, each in outcomes.items()}
        backends = {name: each.to_json() for name, each in self.tested.items()}
        for name, reason in self.absent.items():
            backends[name] = {"status": "unavailable", "reason": reason}
        return data | {
            "status": self.status,
            "incomplete": self.incomplete,
            "backends": backends,
            "causes": [cause.to_json() | {"nearby": cause.id not in own_ids} for cause in causes],
            "findings": [
                *(finding for cause in causes for finding in cause.findings_json()),
                *(finding.to_json() for finding in self.nearby_pending),
            ],
            "reproducers": {key: str(path) for key, path in self.reproducers.items()},
            "search": self.search and self.search.to_json(),
            "problems": self.problems,
        }


def _merged_by_id(parts: Iterable[Cause]) -> list[Cause]:
    """Returns one cause for each id, ranked, with all its parts' findings and the last's state."""
    causes: dict[str, Cause] = {}
    for part in parts:
        earlier = causes.get(part.id, part).findings
        causes[part.id] = part.with_findings(*earlier, *part.findings)
    return ranked(causes.values())


def _listed(sources: list[str]) -> str:
    """Writes source lines briefly, such as `net.py:3, 4; train.py:9`."""
    numbers: dict[str, list[str]] = {}
    for file, _, number in (source.rpartition(":") for source in sources):
        numbers.setdefault(file, []).append(number)
    return "; ".join(f"{file}:{', '.join(lines)}" for file, lines in numbers.items())


def _details(outcome: Outcome) -> dict[str, str | None]:
    return {
        "reason": outcome.reason,
        "cause": outcome.cause.id if outcome.cause else None,
        "finding": outcome.finding.id if outcome.finding else None,
        "workaround": outcome.workaround,
    }


def check_calls(
    imported: Imported,
    options: Options,
    announce: Callable[[str], None] = lambda name: None,
    *,
    test_seconds: float = TEST_SECONDS,
    allows_incomplete: bool = False,
) -> Checked:
    """Judges the program's own calls on each target. `announce` is told of each that is done.

    A backend runs in the program's interpreter if that has its packages, so that the verdict is
    about the user's release. If it does not start there, it runs in its usual environment.
    `test_seconds` is each backend's budget. Raises StoreError if the store cannot be opened.
    """
    checked, recording = Checked(imported, options, allows_incomplete), imported.recording
    if not imported.pieces:
        return checked
    with Store(options.store, create=True):  # so that a bad store fails before a worker starts
        pass
    seconds = MINIMIZE_SECONDS if options.minimize_seconds is None else options.minimize_seconds

    def work(runner: Runner) -> Iterator[tuple[Call, Outcome]]:
        with Explainer.opened(runner, options.store, options.known, seconds) as explainer:
            yield from Judge(runner, explainer, imported, test_seconds).outcomes()

    in_script = [target for target in options.targets if script_has(recording, target)]
    python = recording.python
    nearest = [replace(t, python=python) if t in in_script else t for t in options.targets]
    for usual, target, done in zip(
        options.targets, nearest, on_each_target(nearest, work, options.jobs)
    ):
        problem = done.problem
        if done.is_missing and target.interpreter != usual.interpreter:
            target = usual
            (done,) = on_each_target([usual], work)
        gap = other_release(recording, done.versions, problem) if usual in in_script else None
        _add_backend(checked, target, done, gap)
        announce(done.backend)
    if not checked.problems and not any(each.was_compared for each in checked.all_outcomes):
        checked.problems.append("nothing was compared on any backend")
    return checked


def _add_backend(checked: Checked, target: Target, done: BackendResult, gap: Gap | None) -> None:
    """Adds one backend's outcomes to `checked`. With a `gap`, each pass is only incomplete.

    A backend that is not installed, and that the user did not name, is only noted as absent.
    """
    name, is_named = done.backend, checked.options.required
    outcomes = {call: outcome.but_for(gap) for call, outcome in done.verdicts}
    if done.problem:
        checked.absent[name] = done.problem
        if done.is_missing and not is_named and not done.versions:
            return
        checked.problems.append(f"{name}: {done.problem}")
    else:
        checked.tested[name] = Tested(target, done.versions)
        if is_named and not any(each.was_compared for each in outcomes.values()):
            checked.problems.append(f"{name}: nothing was compared: every call is unsupported")
    missed = Outcome("unavailable", done.problem)
    checked.outcomes[name] = {call: outcomes.get(call, missed) for call in checked.imported.calls}


def search_nearby(checked: Checked, watcher: Watcher) -> None:
    """Runs a campaign around the program's cases, and adds what it meets to `checked`.

    Only the backends that could run some of the cases take part.
    """
    options = checked.options
    space = near(options.space, [piece.case for piece in checked.imported.pieces])

    def could_run(outcome: Outcome) -> bool:
        is_refused = outcome.status == "fail" and not outcome.finding
        return outcome.was_compared and not is_refused

    targets = tuple(
        tested.target
        for name, tested in checked.tested.items()
        if any(map(could_run, checked.outcomes[name].values()))
    )
    if not (targets and space.near):
        return
    with Store(options.store) as store:
        hits = {finding.id: finding.history.hits for finding in store.findings()}
    campaign = Campaign(replace(options, targets=targets, space=space, required=False), watcher)
    with ExitStack() as stack:  # a campaign sets its own handlers, and the caller's must return
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.getsignal(number))
        campaign.execute()

    def was_met(finding: Finding) -> bool:
        is_hit = finding.history.hits > hits.get(finding.id, 0)
        return not finding.history.is_fixed and (is_hit or finding.id in campaign.ledger.news)

    checked.search, checked.nearby_pending = campaign.run, campaign.pending
    checked.problems += [f"nearby: {problem}" for problem in campaign.run.problems]
    checked.nearby = ranked(filter(None, (cause.only(was_met) for cause in campaign.causes)))


def write_reproducers(checked: Checked, folder: Path) -> None:
    """Writes a standalone script and the smallest case for each finding of a wrong call.

    The scripts' paths are noted in `checked`. Raises StoreError if the folder cannot be written.
    """
    findings = {each.finding.id: each.finding for each in checked.failures if each.finding}
    try:
        for finding in findings.values():
            folder.mkdir(parents=True, exist_ok=True)
            script = folder / f"repro_{finding.id}.py"
            write_atomically(script, reproducer_of(finding))
            write_atomically(script.with_suffix(".json"), finding.case.dumps() + "\n")
            checked.reproducers[finding.id] = script
    except OSError as error:
        raise StoreError(f"{folder}: cannot be written: {error.strerror}") from None
