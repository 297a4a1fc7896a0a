"""`poolfuzz replay` and `poolfuzz doctor`"""

from pathlib import Path
from typing import Annotated

import typer

from poolfuzz.cases import BadInput, Case, load
from poolfuzz.findings import text
from poolfuzz.fuzz.commands.options import (
    DEFAULT_STORE,
    Backends,
    Device,
    Json,
    Preload,
    Python,
    StoreDir,
    Timeout,
    case_or_finding,
    emit,
    launch,
    say,
    show,
)


def replay(
    arguments: Annotated[
        list[str], typer.Argument(metavar="CASE...", help="Files, folders or ids.")
    ],
    backend: Backends = None,
    store: StoreDir = DEFAULT_STORE,
    python: Python = None,
    device: Device = "cpu",
    preload: Preload = None,
    timeout: Timeout = "60s",
    as_json: Json = False,
) -> None:
    """Run cases, and say whether each backend is right. A finding runs on its own backend."""
    from poolfuzz.backends import registry
    from poolfuzz.fuzz.replaying import replay_all

    how, chosen = launch(python, device, preload, timeout), registry.chosen(backend or [])
    labels, cases, owners = list[str](), list[tuple[Case, int]](), list[str | None]()
    for argument in arguments:
        if Path(argument).is_dir():
            if not (files := sorted(Path(argument).rglob("*.[jJ][sS][oO][nN]"))):
                raise BadInput(f"{argument}: there is no .json file in this folder")
            found = [(str(file), load(file), None) for file in files]
        else:
            found = [(argument, *case_or_finding(argument, store))]  # type: ignore[list-item]
        for label, case, finding in found:
            labels.append(label)
            cases.append((case, finding.repeats if finding else 1))
            owners.append(finding.backend if finding else None)
    required = bool(backend) or None not in owners
    if not backend and required:
        chosen = registry.chosen([owner for owner in owners if owner])
    results, problems = [], []
    for done in replay_all(chosen, cases, how):
        if done.problem and (required or not done.is_missing):
            problems.append(f"{done.backend}: {done.problem}")
        for label, verdict in zip(labels, done.verdicts):
            detail = verdict.mismatch.detail if verdict.mismatch else verdict.reason
            results.append(
                {
                    "case": label,
                    "backend": done.backend,
                    "verdict": verdict.status,
                    "check": verdict.check,
                    "detail": detail,
                }
            )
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
    """Show each backend's version and device, or why it does not start and what to install."""
    from poolfuzz.backends import registry
    from poolfuzz.fuzz.replaying import replay_all

    found = {}
    for done in replay_all(
        registry.chosen(backend or []), [], launch(python, device, preload, "60s")
    ):
        status = "unavailable" if done.problem else "ok"
        found[done.backend] = {
            "status": status,
            "device": done.device,
            "versions": done.versions,
            "reason": done.problem,
        }
        if not as_json:
            facts = done.problem or f"{done.device:8}  {text.versions(done.versions)}"
            show(f"{done.backend:15} {status:11}  {facts}")
    if as_json:
        emit({"backends": found})
    working = [each["status"] == "ok" for each in found.values()]
    raise typer.Exit(0 if (all if backend else any)(working) else 3)
