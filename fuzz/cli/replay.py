"""`poolfuzz replay` and `poolfuzz doctor`"""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from poolfuzz.cases import Case, Undefined
from poolfuzz.cases.plans.trace import trace
from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.exit_status import status_of
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.cli.options import (
    DEFAULT_STORE,
    Backends,
    CaseDevice,
    Device,
    Json,
    KnownFile,
    Preload,
    Python,
    StoreDir,
    Timeout,
    Wanted,
    cases_in,
    emit,
    known_faults,
    say,
    show,
    target,
    trial_of,
)

if TYPE_CHECKING:
    from poolfuzz.findings.review.known import Known
    from poolfuzz.fuzz.runtime.replaying import Replayed
    from poolfuzz.fuzz.runtime.runner import Runner
    from poolfuzz.fuzz.runtime.target import Target
    from poolfuzz.fuzz.runtime.verdict import Verdict


def _invalidity(case: Case) -> str:
    """A slip in a typed case can make it invalid, and a bare "pass" would hide that."""
    try:
        traced = trace(case)
    except Undefined:
        return ""
    if not traced.invalid:
        return ""
    return f"steps[{len(traced.stages)}] is invalid ({traced.invalid}), so an error is right"


class Job(NamedTuple):
    """One case for one backend."""

    wanted: Wanted
    is_required: bool  # if not, it is no problem that the backend is not installed
    seen: Finding | None = None  # the stored finding, if a pass would say that it is fixed


class Result(NamedTuple):
    job: Job
    verdict: "Verdict"
    cause: Cause | None = None  # of a failure, with --known
    missing: str = ""  # of the setting in which the finding was seen

    @property
    def known(self) -> Cause | None:
        return self.cause if self.cause and self.cause.state == "known" else None

    @property
    def is_compared(self) -> bool:
        return self.verdict.status in ("pass", "fail")


def _jobs(wanted: Wanted, how: "Target", named: list[str]) -> Iterator[tuple["Target", Job]]:
    """Where a case runs. Without `named` backends, a finding runs where it was seen."""
    from poolfuzz.backends import registry
    from poolfuzz.fuzz.runtime.sighting import underneath, where_seen

    if wanted.finding is None or wanted.sighting is None:
        yield from ((how.on(name), Job(wanted, bool(named))) for name in registry.chosen(named))
        return
    seen = wanted.sighting
    if not named:
        own = where_seen(seen, how)
        yield underneath(own, wanted.finding.backend) or own, Job(wanted, True, seen)
    for name in named:
        if name == seen.backend:
            yield where_seen(seen, how), Job(wanted, True, seen)
        elif wanted.cause and name == wanted.cause.root:
            # Its own environment was asked for, but no other preload.
            yield how.on(name), Job(wanted, True, replace(seen, python="", versions={}))
        else:
            yield how.on(name), Job(wanted, True)


def _listed(job: Job, verdict: "Verdict", known: "Known") -> Cause | None:
    """The listed cause of a finding that fails as it did. The backend at fault may have none."""
    from poolfuzz.fuzz.triage.recheck import fails_like

    if not (seen := job.seen) or not fails_like(seen, verdict):
        return None
    listed = known.on(seen.backend, seen.device, seen.versions)
    return next((cause for cause in listed if cause.finding(seen.id)), None)


def _judged(
    runner: "Runner", jobs: dict["Target", list[Job]], how: "Target", known: "Known | None"
) -> Iterator[Result]:
    from poolfuzz.fuzz.check.causes import Explainer
    from poolfuzz.fuzz.runtime.replaying import alone
    from poolfuzz.fuzz.runtime.sighting import what_is_missing
    from poolfuzz.fuzz.runtime.verdict import Verdict

    asked = replace(how, device=runner.target.device)
    with Explainer.opened(runner, None, known) if known else nullcontext() as explainer:
        for job in jobs[runner.target]:
            trial = trial_of(job.wanted.case, job.wanted.finding)
            is_file = job.wanted.finding is None  # a finding's values are its own
            verdict, cover = alone(runner, trial, varied=is_file), None
            if verdict.case and known and explainer:
                if job.seen and job.seen.backend != runner.target.name:
                    cover = _listed(job, verdict, known)
                if not cover and (found := explainer.explain_all(verdict, trial.earlier)):
                    cover = found.cause
            if verdict.status == "pass":
                if job.seen and (gap := what_is_missing(job.seen, asked, runner.worker.versions)):
                    reason = f"it passes here, but {gap}"
                    yield Result(job, Verdict("unavailable", reason=reason), missing=gap)
                    continue
                verdict = replace(verdict, reason=_invalidity(job.wanted.case))
            yield Result(job, verdict, cover)


def _facts(result: Result, done: "Replayed[Result]") -> dict[str, Any]:
    verdict = result.verdict
    return {
        "case": result.job.wanted.label,
        "backend": done.backend,
        "verdict": verdict.status,
        "check": verdict.check,
        "detail": f"{verdict.mismatch.detail if verdict.mismatch else ''} {verdict.reason}".strip(),
        "known": result.known.id if result.known else None,
        "cause": result.cause.id if result.cause else None,
        "python": done.python,
        "versions": done.versions,
    }


def _line(result: Result, facts: dict[str, Any]) -> str:
    outcome = ": ".join(filter(None, (facts["verdict"], facts["check"], facts["detail"])))
    parts = [facts["case"], facts["backend"], outcome]
    if cause := result.cause:
        parts.append(f"({cause.state} {cause.id}: {cause.title})")
    if result.job.wanted.finding and facts["versions"]:  # it may not be the backend's usual one
        parts.append(f"[{text.versions(facts['versions'])}]")
    return "  ".join(parts)


def _untested(results: list[tuple[str, Result]], named: Iterable[str]) -> Iterator[str]:
    """Each case that no backend compared, and each `named` backend that compared none."""
    answered = [(name, result) for name, result in results if result.is_compared or result.missing]
    for backend, result in answered:
        if result.missing:
            yield f"{result.job.wanted.label} passes on {backend}, but {result.missing}"
    labels = {result.job.wanted.label for _, result in answered}
    for label in dict.fromkeys(result.job.wanted.label for _, result in results):
        if label not in labels:
            yield f"{label} was compared on no backend"
    for name in named:
        if all(backend != name for backend, _ in answered):
            yield f"{name} compared no case"


def replay(
    arguments: Annotated[
        list[str], typer.Argument(metavar="CASE...", help="Files, folders or ids.")
    ],
    backend: Backends = None,
    known: KnownFile = None,
    store: StoreDir = DEFAULT_STORE,
    python: Python = None,
    device: CaseDevice = None,
    preload: Preload = None,
    timeout: Timeout = "60s",
    as_json: Json = False,
) -> None:
    """Run cases, and say whether each backend is right. A finding runs where it was seen.

    A case without values is run on several kinds. A failure that --known explains is not red.
    """
    from poolfuzz.backends import registry
    from poolfuzz.fuzz.runtime.replaying import on_each
    from poolfuzz.fuzz.runtime.verdict import Verdict

    how = target(python, device or "cpu", preload, timeout)
    named = list(registry.chosen(backend)) if backend else []
    listed = known_faults(known) if known else None
    jobs: dict[Target, list[Job]] = {}  # those of one target share a worker
    for wanted in (each for argument in arguments for each in cases_in(argument, store)):
        where = wanted.finding.device if wanted.finding and not device else how.device
        for place, job in _jobs(wanted, replace(how, device=where), named):
            jobs.setdefault(place, []).append(job)

    results: list[tuple[str, Result]] = []
    data, problems = [], dict[str, str]()  # each problem, and whose it is
    work = partial(_judged, jobs=jobs, how=how, known=listed)
    for own, done in zip(jobs.values(), on_each(list(jobs), work), strict=True):
        if done.problem and (any(job.is_required for job in own) or not done.is_missing):
            problems[f"{done.backend}: {done.problem}"] = done.backend
        missed = Verdict("unavailable", reason=done.problem)
        for result in (*done.verdicts, *(Result(job, missed) for job in own[len(done.verdicts) :])):
            results.append((done.backend, result))
            data.append(_facts(result, done))
            if not as_json:
                show(_line(result, data[-1]))

    untold = [name for name in named if name not in problems.values()]
    incomplete = [*problems, *_untested(results, untold)]
    wrong = [each for _, each in results if each.verdict.status == "fail" and not each.known]
    status = status_of(wrong=wrong, incomplete=incomplete)
    if as_json:
        emit({"status": int(status), "incomplete": incomplete, "results": data})
    for reason in incomplete:
        say(f"poolfuzz: {reason}")
    raise typer.Exit(status)


def doctor(
    backend: Backends = None,
    python: Python = None,
    device: Device = "cpu",
    preload: Preload = None,
    as_json: Json = False,
) -> None:
    """Show each backend's versions, device and environment, or why it does not start."""
    from poolfuzz.backends import registry
    from poolfuzz.fuzz.runtime.places import shown
    from poolfuzz.fuzz.runtime.replaying import replay_all

    found, how = {}, target(python, device, preload, "60s")
    for done in replay_all([how.on(name) for name in registry.chosen(backend or [])], []):
        status = "unavailable" if done.problem else "ok"
        found[done.backend] = {
            "status": status,
            "python": done.python,
            "device": done.device,
            "versions": done.versions,
            "reason": done.problem,
        }
        if not as_json:
            place = shown(done.python).removesuffix("/bin/python")
            facts = done.problem or f"{done.device:6}  {text.versions(done.versions)}  in {place}"
            show(f"{done.backend:18} {status:11}  {facts}")
    if as_json:
        emit({"backends": found})
    working = [each["status"] == "ok" for each in found.values()]
    raise typer.Exit(0 if (all if backend else any)(working) else 3)
