"""The result of a check: each model and call on each backend, the gaps, and the exit status."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from poolfuzz.findings.cause import Cause, ranked
from poolfuzz.findings.exit_status import status_of
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import PRIORITIES
from poolfuzz.findings.run import Run
from poolfuzz.fuzz.check.capture.graph import Model
from poolfuzz.fuzz.check.capture.recording import Call
from poolfuzz.fuzz.check.gaps import LEFT_TO_MODEL, Gap
from poolfuzz.fuzz.check.models.fixing import Fix
from poolfuzz.fuzz.check.models.judging import ModelOutcome
from poolfuzz.fuzz.check.outcome import Outcome
from poolfuzz.fuzz.check.pieces import Imported
from poolfuzz.fuzz.check.trials import LEAVE_OUT
from poolfuzz.fuzz.runtime.places import shown_path
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.options import Options

IN_ITS_MODEL = "as part of its model"
BAD_SCRIPT = 2  # the exit status, as for any bad input


@dataclass(frozen=True)
class Tested:
    """The setting in which a backend was tested: its interpreter, device and releases."""

    target: Target
    versions: dict[str, str]
    is_dynamic: bool = False  # whether its models were run at several sizes

    @property
    def shapes(self) -> str:
        """For which sizes it has compiled, in words."""
        usual = self.target.backend.shapes_in_words
        return "static and dynamic" if self.is_dynamic and usual == "static" else usual

    def to_json(self) -> dict[str, Any]:
        target, backend = self.target, self.target.backend
        return {
            "status": "ran",
            "versions": self.versions,
            "python": shown_path(target.interpreter),
            "device": target.device,
            "precision": backend.traits.precision,
            "shapes": self.shapes,
        }


@dataclass
class Checked:
    """The result of a check: each call's outcome on each backend, and what was found nearby."""

    imported: Imported
    options: Options
    allows_incomplete: bool = False
    outcomes: dict[str, dict[Call, Outcome]] = field(default_factory=dict)  # by backend
    # By backend. One that runs no PyTorch programs has none.
    models: dict[str, dict[Model, ModelOutcome]] = field(default_factory=dict)
    fix: Fix | None = None
    tested: dict[str, Tested] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)  # backends that did not start, and why
    problems: list[str] = field(default_factory=list)  # why the harness could not do its job
    search: Run | None = None
    nearby: list[Cause] = field(default_factory=list)  # with the findings that the search met
    nearby_pending: list[Finding] = field(default_factory=list)
    reproducers: dict[str, Path] = field(default_factory=dict)  # by a finding's or a blame's id

    def outcome(self, backend: str, call: Call) -> Outcome:
        """Returns the call's outcome on the backend.

        A call that cannot be tested alone there is right or wrong as part of its models.
        """
        own_gap = self.imported.gaps.get(call)
        outcome = self.outcomes[backend].get(call) or Outcome.untested(self.imported.gaps[call])
        # Only a call that cannot be tested alone is judged by its model: one of which no case could
        # be made (`own_gap`), that is too costly (LEFT_TO_MODEL), or whose case this backend cannot
        # take (LEAVE_OUT). Any other gap, such as a lack of time, has a way out of its own, and a
        # right model must not hide it.
        is_for_model = outcome.gap in (own_gap, LEFT_TO_MODEL) or outcome.way_out == LEAVE_OUT
        if not (outcome.gap and is_for_model):
            return outcome
        vouching: set[str | None] = set()
        for model, of_model in self.models.get(backend, {}).items():
            if of_model.faults_call(call):
                return Outcome("fail", IN_ITS_MODEL)
            if of_model.vouches_for(call, model):
                vouching.update(model.numbers)
        return Outcome("pass", IN_ITS_MODEL) if call.models <= vouching else outcome

    @property
    def has_work(self) -> bool:
        """Whether the program gave anything that a backend can be run on."""
        return bool(self.imported.pieces) or any(m.graph for m in self.imported.recording.models)

    @property
    def model_outcomes(self) -> list[ModelOutcome]:
        return [outcome for by_model in self.models.values() for outcome in by_model.values()]

    @property
    def was_compared(self) -> bool:
        of_models = any(each.graph for each in self.model_outcomes)
        return of_models or any(each.was_compared for each in self.all_outcomes)

    @property
    def other_operators(self) -> list[str]:
        """The operators that were checked neither alone nor, on every backend, in their model."""
        models = self.imported.recording.models
        ran = [
            [self.models[name][m].graph for m in models if name in self.models]
            for name in self.outcomes
        ]
        return self.imported.others(
            in_models_too=not (ran and all(each and all(each) for each in ran))
        )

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
            for call in outcomes:
                if gap := self.outcome(name, call).gap:
                    backends.setdefault((gap, call.source), {})[name] = None
        lines: dict[tuple[Gap, str], list[str]] = {}  # by a gap and its backends
        for (gap, source), names in backends.items():
            lines.setdefault((gap, ", ".join(names)), []).append(source)
        on_some = (gap.at(f"{_listed(at)} on {names}") for (gap, names), at in lines.items())
        without_case = (
            self.imported.gaps[call].at(f"{call.source}: {call.op}")
            for call in self.imported.untested
            if not self.outcomes or any(self.outcome(name, call).gap for name in self.outcomes)
        )
        recording = self.imported.recording
        return list(dict.fromkeys([*recording.gaps, *self._model_gaps(), *without_case, *on_some]))

    def _model_gaps(self) -> Iterator[Gap]:
        for model in self.imported.recording.models:
            if model.gap:
                if self.models or not self.outcomes:
                    yield model.gap.at(str(model))
                continue
            backends: dict[Gap, list[str]] = {}
            for name, by_model in self.models.items():
                if gap := by_model[model].gap:
                    backends.setdefault(gap, []).append(name)
            yield from (gap.at(f"{model} on {', '.join(on)}") for gap, on in backends.items())

    @property
    def incomplete(self) -> list[str]:
        """Each reason why the check is incomplete, even if `--allow-incomplete` accepts it."""
        recording = self.imported.recording
        ending = [f"{recording.notice}; mend the script"] if recording.is_faulty else []
        return [*self.problems, *ending, *map(str, self.gaps)]

    @property
    def status(self) -> int:
        """The exit status. It is 0 only if the whole program was recorded, compared and right.

        A wrong model or call gives 1, unless it is below `--fail-on`. A model that gives a wrong
        result never is, and one that raises has the priority of the calls at fault. Otherwise a
        script that failed or made no call gives 2, and anything untested gives 3.
        """
        important = PRIORITIES[: PRIORITIES.index(self.options.fail_on) + 1]

        def counts(call: Outcome | None) -> bool:
            return not (call and call.finding) or call.finding.priority in important

        wrong: list[object] = [each for each in self.failures if counts(each)]
        for model in (each for each in self.model_outcomes if each.failure):
            is_excusable = model.is_rest_right and not model.is_silently_wrong
            if not is_excusable or any(counts(blame.call) for blame in model.faults):
                wrong.append(model)
        has_no_call = not self.has_work and not self.gaps
        if not (wrong or self.problems) and (self.imported.recording.is_faulty or has_no_call):
            return BAD_SCRIPT
        # --allow-incomplete accepts gaps if something was tested, but never a broken harness.
        is_allowed = self.allows_incomplete and self.has_work
        untested = self.problems if is_allowed else self.incomplete
        return int(status_of(wrong=wrong, incomplete=untested))

    def to_json(self) -> dict[str, Any]:
        own_ids = {cause.id for cause in self.causes}
        causes = _merged_by_id([*self.nearby, *self.causes])
        data = self.imported.to_json()
        for call, entry in zip(self.imported.calls, data["calls"]):
            outcomes = {name: self.outcome(name, call) for name in self.outcomes}
            entry["verdicts"] = {name: each.status for name, each in outcomes.items()}
            entry["details"] = {name: _details(each) for name, each in outcomes.items()}
        backends = {name: each.to_json() for name, each in self.tested.items()}
        for name, reason in self.absent.items():
            backends[name] = {"status": "unavailable", "reason": reason}
        return data | {
            "status": self.status,
            "incomplete": self.incomplete,
            "backends": backends,
            "models": [self._model_json(model) for model in self.imported.recording.models],
            "fix": self.fix and self.fix.to_json(),
            "other_operators": self.other_operators,
            "causes": [cause.to_json() | {"nearby": cause.id not in own_ids} for cause in causes],
            "findings": [
                *(finding for cause in causes for finding in cause.findings_json()),
                *(finding.to_json() for finding in self.nearby_pending),
            ],
            "reproducers": {key: str(path) for key, path in self.reproducers.items()},
            "search": self.search and self.search.to_json(),
            "problems": self.problems,
        }

    def _model_json(self, model: Model) -> dict[str, Any]:
        not_run = ModelOutcome("unsupported", Gap("it runs no PyTorch program with values"))
        outcomes = {name: self.models.get(name, {}).get(model, not_run) for name in self.outcomes}
        return {
            "source": model.source,
            "name": model.name,
            "verdicts": {name: each.status for name, each in outcomes.items()},
            "details": {name: each.details(self.reproducers) for name, each in outcomes.items()},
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
