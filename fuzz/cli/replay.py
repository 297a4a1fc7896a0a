"""`poolfuzz replay`: runs given cases on backends, and stores nothing."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from poolfuzz.backends import registry
from poolfuzz.cases import Undefined
from poolfuzz.cases.plans.trace import trace
from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.exit_status import status_of
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.cli import options
from poolfuzz.fuzz.cli.ids import GivenCase

if TYPE_CHECKING:
    from poolfuzz.findings.review.known import Known
    from poolfuzz.fuzz.runtime.replaying import Replayed
    from poolfuzz.fuzz.runtime.runner import Runner
    from poolfuzz.fuzz.runtime.target import Target
    from poolfuzz.fuzz.runtime.verdict import Verdict


class Job(NamedTuple):
    """One case to run on one target."""

    given: GivenCase
    is_required: bool  # if not, it is no problem that the backend is not installed
    seen: Finding | None = None  # the stored finding, if a pass would say that it is fixed


class Result(NamedTuple):
    """What came of a job."""

    job: Job
    verdict: "Verdict"
    cause: Cause | None = None  # of a failure; it is looked for only with --known
    # For a finding that passed: what this run lacks of the setting in which it was seen.
    missing: str | None = None

    @property
    def known(self) -> Cause | None:
        """The cause, if it is a known one and so excuses the failure."""
        return self.cause if self.cause and self.cause.state == "known" else None


def _jobs(
    given: GivenCase, asked: "Target", named: list[str], kernels: list["Target"]
) -> Iterator[tuple["Target", Job]]:
    """Yields each target on which a case is to run, with its job.

    `asked` holds the user's options, `named` the backends of --backend, and `kernels` the functions
    of --kernel. With neither, a file runs on every backend, and an id on the backend at fault, in
    the environment in which it was seen.
    """
    from poolfuzz.fuzz.runtime.sighting import ancestor_named, where_seen

    seen = given.sighting
    for each in kernels:
        its_own = seen if seen and seen.backend == each.name else None
        yield replace(each, device=asked.device), Job(given, is_required=True, seen=its_own)
    if kernels and not named:
        return
    if given.finding is None or seen is None:
        for name in registry.chosen(named):
            yield asked.on(name), Job(given, is_required=bool(named))
        return
    job = Job(given, is_required=True, seen=seen)
    if not named:
        options.require_backend(seen)
        original = where_seen(seen, asked)
        yield ancestor_named(original, given.finding.backend) or original, job
    for name in named:
        if name == seen.backend:
            yield where_seen(seen, asked), job
        elif given.cause and name == given.cause.root:
            # To name the backend at fault asks for its own environment. A preload still matters.
            yield asked.on(name), job._replace(seen=replace(seen, python="", versions={}))
        else:
            yield asked.on(name), job._replace(seen=None)


def _listed_cause(seen: Finding, verdict: "Verdict", known: "Known") -> Cause | None:
    """Returns the cause under which the known-fault file has a finding that fails as it did.

    This is for a finding that was run on the backend at fault. The file may list it only for the
    backend on which it was seen.
    """
    from poolfuzz.fuzz.triage.recheck import fails_like

    if not fails_like(seen, verdict):
        return None
    listed = known.on(seen.backend, seen.device, seen.versions)
    return next((cause for cause in listed if cause.finding(seen.id)), None)


def _passed(job: Job, verdict: "Verdict", asked: "Target", versions: dict[str, str]) -> Result:
    """Returns the result of a case that passed, with a reason if the pass may mislead.

    A finding that passes in another setting than it was seen in counts as not tested. A slip in a
    typed case can make it invalid, so that it passes by raising an error.
    """
    from poolfuzz.fuzz.runtime.sighting import what_is_missing
    from poolfuzz.fuzz.runtime.verdict import Verdict

    if job.seen and (gap := what_is_missing(job.seen, asked, versions)):
        return Result(job, Verdict("unavailable", reason=f"it passes here, but {gap}"), missing=gap)
    reason = ""
    with suppress(Undefined):
        if (traced := trace(job.given.case)).invalid:
            position = len(traced.stages)
            reason = f"steps[{position}] is invalid ({traced.invalid}), so an error is right"
    return Result(job, replace(verdict, reason=reason))


def _run_jobs(
    runner: "Runner", jobs: dict["Target", list[Job]], asked: "Target", known: "Known | None"
) -> Iterator[Result]:
    """Runs the jobs of the runner's target. With `known`, each failure also gets its cause."""
    from poolfuzz.fuzz.check.causes import Explainer
    from poolfuzz.fuzz.runtime.replaying import replay_alone

    asked = replace(asked, device=runner.target.device)
    if runner.target.kernel:
        asked = asked.with_kernel(runner.target.kernel)
    with Explainer.opened(runner, None, known) if known else nullcontext() as explainer:
        for job in jobs[runner.target]:
            trial = job.given.trial
            # A finding has values of its own, so only a file is run on several kinds.
            verdict = replay_alone(runner, trial, varied=job.given.finding is None)
            if verdict.status == "pass":
                yield _passed(job, verdict, asked, runner.worker.versions)
                continue
            cause = None
            if verdict.case and known and explainer:
                if job.seen and job.seen.backend != runner.target.name:
                    cause = _listed_cause(job.seen, verdict, known)
                if not cause and (explanation := explainer.explain_all(verdict, trial.earlier)):
                    cause = explanation.cause
            yield Result(job, verdict, cause)


def _facts(result: Result, replayed: "Replayed[Result]") -> dict[str, Any]:
    """Returns the result's entry in the JSON output."""
    verdict = result.verdict
    return {
        "case": result.job.given.label,
        "backend": replayed.backend,
        "verdict": verdict.status,
        "check": verdict.check,
        "detail": f"{verdict.mismatch.detail if verdict.mismatch else ''} {verdict.reason}".strip(),
        "known": result.known.id if result.known else None,
        "cause": result.cause.id if result.cause else None,
        "python": replayed.python,
        "versions": replayed.versions,
    }


def _line(result: Result, facts: dict[str, Any]) -> str:
    outcome = ": ".join(filter(None, (facts["verdict"], facts["check"], facts["detail"])))
    parts = [facts["case"], facts["backend"], outcome]
    if cause := result.cause:
        parts.append(f"({cause.state} {cause.id}: {cause.title})")
    if result.job.given.finding and facts["versions"]:  # they may not be the backend's usual ones
        parts.append(f"[{text.versions(facts['versions'])}]")
    return "  ".join(parts)


def _untested(results: list[tuple[str, Result]], named: Iterable[str]) -> Iterator[str]:
    """Yields the reasons why a replay is incomplete. `results` pairs each with its backend.

    They are each finding that passed in another setting, each case that no backend compared, and
    each `named` backend that compared no case.
    """
    compared_cases, comparing_backends = set(), set()
    for backend, result in results:
        if result.missing:
            yield f"{result.job.given.label} passes on {backend}, but {result.missing}"
        if result.missing or result.verdict.status in ("pass", "fail"):
            compared_cases.add(result.job.given.label)
            comparing_backends.add(backend)
    for label in dict.fromkeys(result.job.given.label for _, result in results):
        if label not in compared_cases:
            yield f"{label} was compared on no backend"
    yield from (f"{name} compared no case" for name in named if name not in comparing_backends)


def replay(
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="CASE...", help="Give case files, folders of them, or ids."),
    ],
    backend: options.Backends = None,
    kernel: options.Kernels = None,
    known: options.KnownFile = None,
    store: options.StoreDir = options.DEFAULT_STORE,
    python: options.Python = None,
    device: options.CaseDevice = None,
    preload: options.Preload = None,
    source: options.Source = None,
    timeout: options.Timeout = "60s",
    as_json: options.Json = False,
) -> None:
    """Run cases, and say whether each backend is right.

    The id of a finding or a cause runs where it was seen, unless --backend or --kernel is given. A
    case without values is run on several kinds of values. A failure that --known explains is shown,
    and does not make the exit status 1.

    \b
    Examples:
      poolfuzz replay case.json --backend torch --backend xla
      poolfuzz replay d9314f8b8f --python ~/my-build
    """
    from poolfuzz.fuzz.runtime.replaying import on_each_target
    from poolfuzz.fuzz.runtime.verdict import Verdict

    asked = options.target(python, device or "cpu", preload, timeout, source=source)
    named = list(registry.chosen(backend)) if backend else []
    known_faults = options.known_faults(known) if known else None
    kernels = options.kernel_targets(kernel, asked)
    jobs: dict[Target, list[Job]] = {}  # those of one target share a worker
    for argument in arguments:
        for given in options.cases_in(argument, store):
            its_device = given.finding.device if given.finding and not device else asked.device
            for target, job in _jobs(given, replace(asked, device=its_device), named, kernels):
                jobs.setdefault(target, []).append(job)

    results: list[tuple[str, Result]] = []
    entries = []
    problems: dict[str, str] = {}  # the backend of each message
    work = partial(_run_jobs, jobs=jobs, asked=asked, known=known_faults)
    for its_jobs, replayed in zip(jobs.values(), on_each_target(list(jobs), work), strict=True):
        is_excused = replayed.is_missing and not any(job.is_required for job in its_jobs)
        if replayed.problem and not is_excused:
            problems[f"{replayed.backend}: {replayed.problem}"] = replayed.backend
        unavailable = Verdict("unavailable", reason=replayed.problem)
        not_run = [Result(job, unavailable) for job in its_jobs[len(replayed.verdicts) :]]
        for result in (*replayed.verdicts, *not_run):
            results.append((replayed.backend, result))
            entries.append(_facts(result, replayed))
            if not as_json:
                options.show(_line(result, entries[-1]))

    required = [*(each.name for each in kernels), *named]
    working = [name for name in required if name not in problems.values()]
    incomplete = [*problems, *_untested(results, working)]
    wrong = [each for _, each in results if each.verdict.status == "fail" and not each.known]
    status = status_of(wrong=wrong, incomplete=incomplete)
    if as_json:
        options.emit({"status": int(status), "incomplete": incomplete, "results": entries})
    for reason in incomplete:
        options.say(f"poolfuzz: {reason}")
    raise typer.Exit(status)
