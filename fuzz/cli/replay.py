"""`poolfuzz replay` and `poolfuzz doctor`"""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from poolfuzz.cases import BadInput, Case, Undefined, load
from poolfuzz.cases.trace import trace
from poolfuzz.findings import text
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.cli.options import (
    DEFAULT_STORE,
    Backends,
    CaseDevice,
    Device,
    Json,
    Preload,
    Python,
    StoreDir,
    Timeout,
    case_or_finding,
    emit,
    say,
    show,
    target,
    trial_of,
)


def _files(folder: str) -> Iterator[Path]:
    def refuse(error: OSError) -> None:  # to skip it would pass cases that never ran
        raise BadInput(f"{error.filename}: cannot be read: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        # Hidden ones are not the user's: macOS's ._case.json, Jupyter's checkpoints.
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            if name.lower().endswith(".json") and not name.startswith("."):
                yield Path(parent, name)


def _invalidity(case: Case) -> str:
    """A slip in a typed case can make it invalid, and a bare "pass" would hide that."""
    try:
        traced = trace(case)
    except Undefined:
        return ""
    if not traced.invalid:
        return ""
    return f"steps[{len(traced.stages)}] is invalid ({traced.invalid}), so an error is right"


def _cases(argument: str, store: Path) -> list[tuple[str, Case, Finding | None]]:
    if not os.path.isdir(argument):
        return [(argument, *case_or_finding(argument, store))]
    if not (files := sorted(_files(argument))):
        raise BadInput(f"{argument}: there is no .json file in this folder")
    return [(str(file), load(file), None) for file in files]


def replay(
    arguments: Annotated[
        list[str], typer.Argument(metavar="CASE...", help="Files, folders or ids.")
    ],
    backend: Backends = None,
    store: StoreDir = DEFAULT_STORE,
    python: Python = None,
    device: CaseDevice = None,
    preload: Preload = None,
    timeout: Timeout = "60s",
    as_json: Json = False,
) -> None:
    """Run cases, and say whether each backend is right. A finding runs on its own backend."""
    from poolfuzz.backends import registry
    from poolfuzz.fuzz.runtime.replaying import replay_all
    from poolfuzz.fuzz.runtime.verdict import Trial

    how, chosen = target(python, device or "cpu", preload, timeout), registry.chosen(backend or [])
    # What runs on the same backends and device runs in the same workers.
    groups: dict[tuple[str | None, str], list[tuple[str, Trial]]] = {}
    for label, case, finding in (
        each for argument in arguments for each in _cases(argument, store)
    ):
        owner = finding.backend if finding and not backend else None
        where = finding.device if finding and not device else how.device
        groups.setdefault((owner, where), []).append((label, trial_of(case, finding)))
    results, problems = [], []
    for (owner, where), group in groups.items():
        names = registry.chosen([owner]) if owner else chosen
        targets = [replace(how, name=name, device=where) for name in names]
        for done in replay_all(targets, [trial for _, trial in group]):
            if done.problem and (backend or owner or not done.is_missing):
                problems.append(f"{done.backend}: {done.problem}")
            for (label, trial), verdict in zip(group, done.verdicts):
                if verdict.status == "pass":
                    verdict = replace(verdict, reason=_invalidity(trial.case))
                detail = verdict.mismatch.detail if verdict.mismatch else verdict.reason
                facts = {"verdict": verdict.status, "check": verdict.check, "detail": detail}
                results.append({"case": label, "backend": done.backend, **facts})
                if not as_json:
                    show(f"{label}  {done.backend}  {verdict}")
    if as_json:
        emit({"results": results})
    verdicts = {result["verdict"] for result in results}
    for problem in problems or ["no backend is available"] * (verdicts == {"unavailable"}):
        say(f"poolfuzz: {problem}")
    raise typer.Exit(3 if problems or verdicts == {"unavailable"} else int("fail" in verdicts))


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
