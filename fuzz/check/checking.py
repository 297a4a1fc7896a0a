"""Checks an imported program on each backend, and then searches near it."""

import signal
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from poolfuzz.cases.files import write_whole
from poolfuzz.findings.cause import Cause, ranked
from poolfuzz.findings.exit_status import status_of
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import PRIORITIES
from poolfuzz.findings.run import Run
from poolfuzz.findings.storage.store import Store, StoreError
from poolfuzz.fuzz.check.capture.interpreters import beside_script, other_release, script_has
from poolfuzz.fuzz.check.capture.recording import Call
from poolfuzz.fuzz.check.causes import Explainer
from poolfuzz.fuzz.check.gaps import Gap
from poolfuzz.fuzz.check.outcome import Outcome
from poolfuzz.fuzz.check.pieces import Imported
from poolfuzz.fuzz.check.verdicts import Judge
from poolfuzz.fuzz.runtime.places import shown
from poolfuzz.fuzz.runtime.replaying import Replayed, on_each
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.campaign import Campaign, Options, Watcher
from poolfuzz.fuzz.triage.repro import reproducer_of
from poolfuzz.strategies.near import near

TEST_SECONDS, MINIMIZE_SECONDS = 600.0, 180.0  # for each backend
BAD_SCRIPT = 2  # the exit status, as for any bad input

Done = Replayed[tuple[Call, Outcome]]


@dataclass(frozen=True)
class Tested:
    """What was run in a backend's name."""

    target: Target
    versions: dict[str, str]

    def to_json(self) -> dict[str, Any]:
        target, backend = self.target, self.target.backend
        return {
            "status": "ran",
            "versions": self.versions,
            "python": shown(target.interpreter),
            "device": target.device,
            "precision": backend.traits.precision,
            "shapes": backend.shapes,
        }


@dataclass
class Checked:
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
        """Also for a call that has no case."""
        return self.outcomes[backend].get(call) or Outcome.untested(self.imported.gaps[call])

    @property
    def failures(self) -> list[Outcome]:
        return [o for own in self.outcomes.values() for o in own.values() if o.status == "fail"]

    @property
    def findings(self) -> list[Finding]:
        """Those behind the program's own calls."""
        return list(
            {each.finding.id: each.finding for each in self.failures if each.finding}.values()
        )

    @property
    def causes(self) -> list[Cause]:
        return _joined(
            replace(o.cause, findings=(o.finding,)) for o in self.failures if o.cause and o.finding
        )

    @property
    def nearby_causes(self) -> list[Cause]:
        own = {cause.id for cause in self.causes}
        return [cause for cause in self.nearby if cause.id not in own]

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
        on_some = (gap.at(f"{_listed(own)} on {names}") for (gap, names), own in lines.items())
        return [*self.imported.unheld, *on_some]

    @property
    def incomplete(self) -> list[str]:
        """Each reason why the answer is not the whole truth, whether or not that is allowed."""
        recording = self.imported.recording
        ending = [f"{recording.notice}; mend the script"] if recording.is_faulty else []
        return [*self.problems, *ending, *map(str, self.gaps)]

    @property
    def status(self) -> int:
        """The exit status. Only what was recorded whole, compared and right is green."""
        important = PRIORITIES[: PRIORITIES.index(self.options.fail_on) + 1]
        wrong = [f for f in self.failures if not f.finding or f.finding.priority in important]
        has_no_call = not self.imported.pieces and not self.gaps
        if not (wrong or self.problems) and (self.imported.recording.is_faulty or has_no_call):
            return BAD_SCRIPT
        # What may be allowed is a gap beside something that was tested, in a sound harness.
        is_allowed = self.allows_incomplete and self.imported.pieces
        untested = self.problems if is_allowed else self.incomplete
        return int(status_of(wrong=wrong, incomplete=untested))

    def to_json(self) -> dict[str, Any]:
        own = {cause.id for cause in self.causes}
        causes = _joined([*self.nearby, *self.causes])
        data = self.imported.to_json()
        for call, entry in zip(self.imported.calls, data["calls"]):
            outcomes = {name: own_calls[call] for name, own_calls in self.outcomes.items()}
            entry["verdicts"] = {name: each.status for name, each in outcomes.items()}
            entry["details"] = {name: _details(each) for name, each in outcomes.items()}
        backends = {name: each.to_json() for name, each in self.tested.items()}
        backends |= {
            name: {"status": "unavailable", "reason": r} for name, r in self.absent.items()
        }
        return data | {
            "status": self.status,
            "incomplete": self.incomplete,
            "backends": backends,
            "causes": [c.to_json() | {"nearby": c.id not in own} for c in causes],
            "findings": [
                *(finding for cause in causes for finding in cause.findings_json()),
                *(finding.to_json() for finding in self.nearby_pending),
            ],
            "reproducers": {key: str(path) for key, path in self.reproducers.items()},
            "search": self.search and self.search.to_json(),
            "problems": self.problems,
        }


def _joined(parts: Iterable[Cause]) -> list[Cause]:
    """One cause for each id, with the findings of all its parts. The last part has its state."""
    causes: dict[str, Cause] = {}
    for part in parts:
        earlier = causes.get(part.id, part).findings
        causes[part.id] = part.with_findings(*earlier, *part.findings)
    return ranked(causes.values())


def _listed(sources: list[str]) -> str:
    """Such as `net.py:3, 4; train.py:9`."""
    numbers: dict[str, list[str]] = {}
    for file, _, number in (source.rpartition(":") for source in sources):
        numbers.setdefault(file, []).append(number)
    return "; ".join(f"{file}:{', '.join(own)}" for file, own in numbers.items())


def _details(outcome: Outcome) -> dict[str, str | None]:
    finding = outcome.finding
    return {
        "reason": outcome.reason,
        "cause": outcome.cause.id if outcome.cause else None,
        "finding": finding.id if finding else None,
        "workaround": outcome.workaround or None,
    }


def check_calls(
    imported: Imported,
    options: Options,
    announce: Callable[[str], None] = lambda name: None,
    *,
    test_seconds: float = TEST_SECONDS,
    allows_incomplete: bool = False,
) -> Checked:
    """The program's own calls. `announce` is told of each backend that is done.

    A backend runs in the program's own interpreter if that has it, and it starts there.
    """
    checked, recording = Checked(imported, options, allows_incomplete), imported.recording
    if not imported.pieces:
        return checked
    with Store(options.store, create=True):  # fails before anything is started
        pass
    seconds = MINIMIZE_SECONDS if options.minimize_seconds is None else options.minimize_seconds

    def work(runner: Runner) -> Iterator[tuple[Call, Outcome]]:
        with Explainer.opened(runner, options.store, options.known, seconds) as explainer:
            yield from Judge(runner, explainer, imported, test_seconds).outcomes()

    nearest = [beside_script(recording, target) for target in options.targets]
    for usual, target, done in zip(options.targets, nearest, on_each(nearest, work, options.jobs)):
        problem = done.problem
        if done.is_missing and target.interpreter != usual.interpreter:
            target, (done,) = usual, on_each([usual], work)
        is_scripts = script_has(recording, usual)
        gap = other_release(recording, done.versions, problem) if is_scripts else None
        _take(checked, target, done, gap)
        announce(done.backend)
    outcomes = (each for own in checked.outcomes.values() for each in own.values())
    if not checked.problems and not any(each.was_compared for each in outcomes):
        checked.problems.append("nothing was compared on any backend")
    return checked


def _take(checked: Checked, target: Target, done: Done, gap: Gap | None) -> None:
    """Adds one backend's outcomes. `gap` holds for all of them."""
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
    """A campaign around the program's cases, on the backends that could run some of them."""
    options, cases = checked.options, [piece.case for piece in checked.imported.pieces]

    def could_run(outcome: Outcome) -> bool:
        is_refused = outcome.status == "fail" and not outcome.finding
        return outcome.was_compared and not is_refused

    targets = tuple(
        tested.target
        for name, tested in checked.tested.items()
        if any(map(could_run, checked.outcomes[name].values()))
    )
    if not (targets and (space := near(options.space, cases)).near):
        return
    with Store(options.store) as store:
        hits = {finding.id: finding.history.hits for finding in store.findings()}
    campaign = Campaign(replace(options, targets=targets, space=space, required=False), watcher)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        campaign.execute()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def was_met(finding: Finding) -> bool:
        is_hit = finding.history.hits > hits.get(finding.id, 0)
        return not finding.history.is_fixed and (is_hit or finding.id in campaign.ledger.news)

    checked.search, checked.nearby_pending = campaign.run, campaign.pending
    checked.problems += [f"nearby: {problem}" for problem in campaign.run.problems]
    checked.nearby = ranked(filter(None, (cause.only(was_met) for cause in campaign.causes)))


def write_reproducers(checked: Checked, folder: Path) -> None:
    """The smallest case and a standalone script, for each finding of the program's own."""
    try:
        for finding in checked.findings:
            folder.mkdir(parents=True, exist_ok=True)
            script = folder / f"repro_{finding.id}.py"
            write_whole(script, reproducer_of(finding))
            write_whole(script.with_suffix(".json"), finding.case.dumps() + "\n")
            checked.reproducers[finding.id] = script
    except OSError as error:
        raise StoreError(f"{folder}: cannot be written: {error.strerror}") from None
