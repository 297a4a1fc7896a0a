"""Chooses the repairs that suit every backend, and checks each model again with them."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from poolfuzz.cases.files import read_text
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.fuzz.check.capture.graph import Graph, Model, Node
from poolfuzz.fuzz.check.capture.recording import Recording
from poolfuzz.fuzz.check.models.bench import Bench, Judged, Reference
from poolfuzz.fuzz.check.models.judging import Blame, ModelJudge, ModelOutcome
from poolfuzz.fuzz.check.models.patches import HEADING, Patch, fix_source
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target


class Rechecked(NamedTuple):
    """One model on one backend, with the fix."""

    model: Model
    backend: str
    outcome: ModelOutcome
    time_ratio: float | None  # against the model as it was
    timed_on: str  # the backend; or eager PyTorch, where the model did not run as it was


@dataclass
class Fix:
    """The repairs that a program's models need, and what came of them."""

    patches: list[Patch] = field(default_factory=list)
    unrepaired: list[str] = field(default_factory=list)  # lines for which no repair works
    rechecked: list[Rechecked] = field(default_factory=list)
    file: Path | None = None  # to which it was written
    kept: Path | None = None  # an earlier fix, which it has not replaced

    @property
    def source(self) -> str:
        return fix_source(self.patches)

    @property
    def works(self) -> bool:
        """Whether it has repairs, each model has passed with them, and no faulty line is left."""
        statuses = {each.outcome.status for each in self.rechecked}
        return bool(self.patches) and statuses == {"pass"} and not self.unrepaired

    def to_json(self) -> dict[str, Any]:
        repairs = [
            {"source": p.node.source, "op": p.node.op, "repair": p.repair.name, "avoids": p.avoids}
            for p in self.patches
        ]
        models = [
            {
                "source": each.model.source,
                "backend": each.backend,
                "verdict": each.outcome.status,
                "time_ratio": each.time_ratio,
                "timed_on": each.timed_on,
            }
            for each in self.rechecked
        ]
        file = self.file and str(self.file)
        summary = {"file": file, "works": self.works, "unrepaired": self.unrepaired}
        return summary | {"repairs": repairs, "models": models}


def require_replaceable(file: Path) -> None:
    """Raises BadInput unless a fix may be written there: no other file is ever replaced."""
    if not file.parent.is_dir():
        raise BadInput(f"--fix: there is no folder {file.parent}")
    if file.exists() and not (text := read_text(file)).startswith(HEADING) and text.strip():
        raise BadInput(f"--fix: {file} is not a fix from poolfuzz, and would be lost; name another")


class _Place(NamedTuple):
    """One model on one backend, ready to be run again."""

    model: Model
    outcome: ModelOutcome
    graph: Graph
    bench: Bench
    judge: ModelJudge

    def own(self, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        """Returns this backend's form of statements that another backend's graph has."""
        calls = {id(node.noted) for node in nodes}
        return tuple(node for node in self.graph.nodes if id(node.noted) in calls)

    def accepts(self, blame: Blame, patch: Patch) -> bool:
        """Whether the blamed statements are right here with the patch, if this model has them."""
        nodes = self.own(blame.nodes)
        is_right = not nodes or self.judge.cures(self.graph, nodes, patch)
        self.make_way()
        return is_right

    def make_way(self) -> None:
        if self.bench.runner.target.is_accelerator:
            self.bench.runner.worker.stop()


def make_fix(
    recording: Recording,
    outcomes: Mapping[Target, Mapping[Model, ModelOutcome]],
    say: Callable[[str], None],
) -> Fix:
    """Returns one fix for all of these models and backends. Raises Unavailable if one breaks."""
    fix = Fix()
    for target, by_model in outcomes.items():
        not_run = ((model, outcome) for model, outcome in by_model.items() if not outcome.graph)
        fix.rechecked += [Rechecked(m, target.name, outcome, None, "") for m, outcome in not_run]
    if not any(each.blames for by_model in outcomes.values() for each in by_model.values()):
        return fix
    with ExitStack() as stack:
        reference = stack.enter_context(closing(Reference(recording.python)))
        places = []
        for target, by_model in outcomes.items():
            bench = Bench(stack.enter_context(Runner(target)), reference)
            judge = ModelJudge(bench, recording, say)
            places += [_Place(m, o, o.graph, bench, judge) for m, o in by_model.items() if o.graph]
        for place in places:
            for blame in place.outcome.blames:
                _add_patch(fix, place, blame, places)
        eager = Bench(
            stack.enter_context(Runner(Target(python=recording.python), lazy=True)), reference
        )
        for place in places if fix.patches else ():
            say(f"running {place.model.name} with the fix on {place.bench.backend.name}")
            fix.rechecked.append(_recheck(place, fix.source, eager))
    return fix


def _add_patch(fix: Fix, place: _Place, blame: Blame, places: list[_Place]) -> None:
    """Adds the first repair with which the blamed statements are right on every backend."""
    calls = {id(node.noted) for node in blame.nodes}
    avoids = blame.avoids(place.bench.backend.name)
    for at, patch in enumerate(fix.patches):
        if id(patch.node.noted) in calls and place.accepts(blame, patch):
            if avoids not in patch.avoids:
                fix.patches[at] = replace(patch, avoids=f"{patch.avoids}; and {avoids}")
            return
    candidates = place.judge.patches(place.graph, blame) if blame.patch else []
    patched = {id(patch.node.noted) for patch in fix.patches}
    others = [each for each in places if each is not place]
    has_reached_own = False  # those before it have failed on this backend already
    for patch in candidates:
        is_own = patch == blame.patch
        has_reached_own |= is_own
        is_open = has_reached_own and id(patch.node.noted) not in patched
        if is_open and all(p.accepts(blame, patch) for p in (others if is_own else places)):
            fix.patches.append(patch)
            return
    fix.unrepaired = list(dict.fromkeys([*fix.unrepaired, *(node.source for node in blame.nodes)]))


def _recheck(place: _Place, source: str, eager: Bench) -> Rechecked:
    """Runs a model with the fix, and times it against the model as it was."""
    fixed = replace(place.graph, fix=source)
    judged = place.bench.judge(fixed, is_timed=True)
    failure, bench = place.outcome.failure, place.bench
    after, before = judged, Judged()
    if judged.seconds and failure and not failure.difference:
        bench, after = eager, eager.judge(fixed, is_timed=True)
    if after.seconds:
        before = bench.judge(place.graph, is_timed=True)
    place.make_way()
    ratio = after.seconds / before.seconds if after.seconds and before.seconds else None
    outcome = ModelOutcome("pass").but_for(place.judge.caveat(place.model, place.graph))
    if judged.failure or judged.gap:
        outcome = ModelOutcome(
            "fail" if judged.failure else "unsupported", judged.gap, judged.failure
        )
    timed_on = "eager PyTorch" if bench is eager else bench.backend.name
    return Rechecked(place.model, place.bench.backend.name, outcome, ratio, timed_on)
