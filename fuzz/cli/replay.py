"""`poolfuzz replay` and `poolfuzz doctor`"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import TYPE_CHECKING, Annotated, Any

import typer

from poolfuzz.cases import Case, Undefined
from poolfuzz.cases.trace import trace
from poolfuzz.findings import text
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
    from poolfuzz.findings.known import Known
    from poolfuzz.fuzz.runtime.runner import Runner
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


Judged = tuple["Verdict", Finding | None]  # with the known fault that covers a failure


def _judged(runner: "Runner", group: list[Wanted], known: "Known | None") -> Iterator[Judged]:
    from poolfuzz.fuzz.check.causes import Explainer
    from poolfuzz.fuzz.runtime.replaying import alone

    with Explainer.opened(runner, None, known) if known else nullcontext() as explainer:
        for _, case, finding in group:
            trial = trial_of(case, finding)
            verdict = alone(runner, trial, varied=finding is None)  # a finding's values are its own
            cause = (
                explainer.explain(verdict, trial.earlier) if explainer and verdict.case else None
            )
            yield verdict, cause if cause and cause.state == "known" else None


def _result(wanted: Wanted, backend: str, judged: Judged) -> tuple[dict[str, Any], str]:
    """As JSON, and as a line."""
    verdict, known = judged
    if verdict.status == "pass":
        verdict = replace(verdict, reason=_invalidity(wanted.case))
    detail = f"{verdict.mismatch.detail if verdict.mismatch else ''} {verdict.reason}".strip()
    facts = {"verdict": verdict.status, "check": verdict.check, "detail": detail}
    data = {"case": wanted.label, "backend": backend, **facts, "known": known and known.cause_id}
    line = f"{wanted.label}  {backend}  {': '.join(filter(None, facts.values()))}"
    return data, f"{line}  (known {known.cause_id}: {known.title})" if known else line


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
    """Run cases, and say whether each backend is right. A finding runs on its own backend.

    A case without values is run on several kinds. A failure that --known explains is not red.
    """
    from poolfuzz.backends import registry
    from poolfuzz.fuzz.runtime.replaying import on_each
    from poolfuzz.fuzz.runtime.verdict import Verdict

    how, chosen = target(python, device or "cpu", preload, timeout), registry.chosen(backend or [])
    listed = known_faults(known) if known else None
    # What runs on the same backends and device runs in the same workers.
    groups: dict[tuple[str | None, str], list[Wanted]] = {}
    for wanted in (each for argument in arguments for each in cases_in(argument, store)):
        finding = wanted.finding
        owner = finding.backend if finding and not backend else None
        where = finding.device if finding and not device else how.device
        groups.setdefault((owner, where), []).append(wanted)
    results, problems = [], []
    for (owner, where), group in groups.items():
        names = registry.chosen([owner]) if owner else chosen
        targets = [replace(how, name=name, device=where) for name in names]
        for done in on_each(targets, partial(_judged, group=group, known=listed)):
            if done.problem and (backend or owner or not done.is_missing):
                problems.append(f"{done.backend}: {done.problem}")
            missed = (Verdict("unavailable", reason=done.problem), None)
            for wanted, judged in zip(group, chain(done.verdicts, repeat(missed))):
                data, line = _result(wanted, done.backend, judged)
                results.append(data)
                if not as_json:
                    show(line)
    if as_json:
        emit({"results": results})
    if {result["verdict"] for result in results} == {"unavailable"}:
        problems = problems or ["no backend is available"]
    for problem in problems:
        say(f"poolfuzz: {problem}")
    is_red = any(result["verdict"] == "fail" and not result["known"] for result in results)
    raise typer.Exit(3 if problems else int(is_red))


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
