"""Checks an imported program on each backend, makes a fix, and searches near the program."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from poolfuzz.backends.registry import Unavailable
from poolfuzz.cases.files import write_atomically
from poolfuzz.findings.cause import ranked
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.storage.store import Store, StoreError
from poolfuzz.fuzz.check.capture.graph import Model
from poolfuzz.fuzz.check.capture.interpreters import other_release, script_has
from poolfuzz.fuzz.check.capture.recording import Call
from poolfuzz.fuzz.check.causes import Explainer
from poolfuzz.fuzz.check.checked import Checked, Tested
from poolfuzz.fuzz.check.gaps import LEFT_TO_MODEL, OUT_OF_TIME, Gap
from poolfuzz.fuzz.check.left_to_models import is_large_layer, left_to_models
from poolfuzz.fuzz.check.models.bench import Bench, Reference
from poolfuzz.fuzz.check.models.fixing import make_fix
from poolfuzz.fuzz.check.models.judging import ModelJudge, ModelOutcome, runs_models
from poolfuzz.fuzz.check.outcome import Outcome
from poolfuzz.fuzz.check.pieces import Imported
from poolfuzz.fuzz.check.verdicts import Judge
from poolfuzz.fuzz.runtime.replaying import Replayed, on_each_target
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.campaign import Campaign, Watcher
from poolfuzz.fuzz.search.options import Options
from poolfuzz.fuzz.triage.repro import reproducer_of
from poolfuzz.strategies.near import near

TEST_SECONDS, MINIMIZE_SECONDS = 600.0, 180.0  # for each backend

Say = Callable[[str, str | None], None]  # takes a backend, and what it is doing, or None when done
Item = tuple[Call, Outcome] | tuple[Model, ModelOutcome]


def check_program(
    imported: Imported,
    options: Options,
    say: Say = lambda backend, doing: None,
    *,
    test_seconds: float = TEST_SECONDS,
    allows_incomplete: bool = False,
) -> Checked:
    """Judges the program's models, and its single calls, on each target.

    A backend runs in the program's interpreter if that has its packages, so that the verdict is
    about the user's release. If it does not start there, it runs in its usual environment.
    `test_seconds` is each backend's budget. Raises StoreError if the store cannot be opened.
    """
    checked, recording = Checked(imported, options, allows_incomplete), imported.recording
    if not checked.has_work:
        return checked
    with Store(options.store, create=True):  # so that a bad store fails before a worker starts
        pass
    in_script = [target for target in options.targets if script_has(recording, target)]
    python = recording.python
    nearest = [replace(t, python=python) if t in in_script else t for t in options.targets]
    with closing(Reference(python, starts=any(m.graph for m in recording.models))) as reference:
        work = partial(_judge, checked, reference, test_seconds, say)
        results = on_each_target(nearest, work, options.jobs)
        for usual, target, done in zip(options.targets, nearest, results):
            problem = done.problem
            if done.is_missing and target.interpreter != usual.interpreter:
                target = usual
                (done,) = on_each_target([usual], work)
            gap = other_release(recording, done.versions, problem) if usual in in_script else None
            _add_backend(checked, target, done, gap)
            say(done.backend, None)
    if not checked.problems and not checked.was_compared:
        checked.problems.append("nothing was compared on any backend")
    return checked


def _judge(
    checked: Checked, reference: Reference, test_seconds: float, say: Say, runner: Runner
) -> Iterator[Item]:
    """Yields one backend's outcome for each model, and then for each call.

    Last, it adds to each model's outcome what is at fault, for which the wrong calls are a lead.
    """
    imported, options = checked.imported, checked.options
    seconds = MINIMIZE_SECONDS if options.minimize_seconds is None else options.minimize_seconds
    tell, deadline = partial(say, runner.target.name), time.monotonic() + test_seconds
    judge = ModelJudge(Bench(runner, reference), imported.recording, tell)
    models: list[ModelOutcome] = []
    for model in imported.recording.models if runs_models(runner.backend) else ():
        is_late = models and time.monotonic() > deadline
        models.append(ModelOutcome("unsupported", OUT_OF_TIME) if is_late else judge.outcome(model))
        yield model, models[-1]
    calls: dict[Call, Outcome] = {}
    spared = left_to_models(imported, dict(zip(imported.recording.models, models)))
    yield from ((call, Outcome.untested(LEFT_TO_MODEL)) for call in spared)
    alone = replace(imported, pieces=[p for p in imported.pieces if p.subject not in spared])
    count = len(alone.calls)
    tell("testing single calls")
    with Explainer.opened(runner, options.store, options.known, seconds) as explainer:
        left = deadline - time.monotonic()
        for call, outcome in Judge(runner, explainer, alone, left).outcomes():
            calls[call] = outcome
            tell(f"testing single calls, {len(calls)} of {count} done")
            yield call, outcome
    for each in models:
        judge.explain(each, calls, seconds, shares_values=imported.shares_values)


def _add_backend(checked: Checked, target: Target, done: Replayed[Item], gap: Gap | None) -> None:
    """Adds one backend's outcomes to `checked`. With a `gap`, each pass is only incomplete.

    A backend that is not installed, and that the user did not name, is only noted as absent.
    """
    name, is_named = done.backend, checked.options.required
    calls: dict[Call, Outcome] = {}
    models: dict[Model, ModelOutcome] = {}
    for item in done.verdicts:
        match item:
            case (Call() as call, Outcome() as outcome):
                calls[call] = outcome.but_for(gap)
            case (Model() as model, ModelOutcome() as of_model):
                models[model] = of_model.but_for(gap)
    if done.problem:
        checked.absent[name] = done.problem
        if done.is_missing and not is_named and not done.versions:
            return
        checked.problems.append(f"{name}: {done.problem}")
    else:
        is_dynamic = any(each.graph and each.graph.is_dynamic for each in models.values())
        checked.tested[name] = Tested(target, done.versions, is_dynamic)
        has_model = any(each.graph for each in models.values())
        if is_named and not has_model and not any(each.was_compared for each in calls.values()):
            checked.problems.append(f"{name}: nothing was compared: every call is unsupported")
    missed = Outcome("unavailable", done.problem)
    checked.outcomes[name] = {call: calls.get(call, missed) for call in checked.imported.calls}
    if models or done.problem:
        every_model = checked.imported.recording.models
        checked.models[name] = {m: models.get(m, ModelOutcome("unavailable")) for m in every_model}


def add_fix(checked: Checked, file: Path | None, say: Say = lambda backend, doing: None) -> None:
    """Finds the repairs that the models need, checks them, and writes them to `file` if given.

    An earlier fix is kept if the program uses it, or if no repair was found. Raises StoreError if
    the file cannot be written.
    """
    outcomes = {each.target: checked.models.get(name, {}) for name, each in checked.tested.items()}
    try:
        fix = make_fix(checked.imported.recording, outcomes, partial(say, "the fix"))
    except Unavailable as error:
        checked.problems.append(f"the fix was not made: {error}")
        return
    finally:
        say("the fix", None)
    blamed = {n.source for each in checked.model_outcomes for b in each.blames for n in b.nodes}
    for by_call in checked.outcomes.values():  # outside a model, `apply` cannot reach a call
        wrong = (call.source for call, each in by_call.items() if each.status == "fail")
        fix.unrepaired += [
            line for line in dict.fromkeys(wrong) if line not in {*blamed, *fix.unrepaired}
        ]
    checked.fix = fix
    if file is None:
        return
    # A script that applies the file's repairs does not show the faults that they avoid.
    graphs = (model.graph for model in checked.imported.recording.models if model.graph)
    files = {Path(node.source.rpartition(":")[0]).name for graph in graphs for node in graph.nodes}
    if file.exists() and file.stat().st_size and (file.name in files or not fix.patches):
        fix.kept = file
        return
    try:
        write_atomically(file, fix.source)
    except OSError as error:
        raise StoreError(f"{file}: cannot be written: {error.strerror}") from None
    fix.file = file


def search_nearby(checked: Checked, watcher: Watcher) -> None:
    """Runs a campaign around the program's cases, and adds what it meets to `checked`.

    Only the backends that could run some of the cases take part.
    """
    options = checked.options
    # No small case is near a layer with hundreds of channels, and large ones are too slow.
    pieces = (piece for piece in checked.imported.pieces if not is_large_layer(piece))
    space = near(options.space, [piece.case for piece in pieces])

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
    """Writes a script for each fault of a model, and one with its case for each wrong call.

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
        for blame in (blame for each in checked.model_outcomes for blame in each.blames):
            if blame.script:
                folder.mkdir(parents=True, exist_ok=True)
                checked.reproducers[blame.id] = folder / f"model_{blame.id}.py"
                write_atomically(checked.reproducers[blame.id], blame.script)
    except OSError as error:
        raise StoreError(f"{folder}: cannot be written: {error.strerror}") from None
