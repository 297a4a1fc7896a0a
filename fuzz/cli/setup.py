"""`poolfuzz setup`, which builds environments, and `poolfuzz doctor`, which tries them."""

import signal
from typing import Annotated

import typer

from poolfuzz.backends import registry
from poolfuzz.backends.stacks import STACKS
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.findings import text
from poolfuzz.findings.exit_status import status_of
from poolfuzz.fuzz.cli import options
from poolfuzz.fuzz.cli.options import BACKEND_NAMES, emit, say, show


def setup(
    backends: Annotated[
        options.Repeated,
        typer.Argument(metavar="[BACKEND]...", help=f"Set up these, or else all.{BACKEND_NAMES}"),
    ] = None,
    latest: Annotated[
        bool, typer.Option("--latest", help="Install the newest releases, not the pinned ones.")
    ] = False,
    python: options.BuilderPython = None,
    device: options.Device = "cpu",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Resolve the packages, and install nothing.")
    ] = False,
    only_list: Annotated[
        bool, typer.Option("--list", help="Only print the built-in backends, one a line.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Build the environments that backends run in.

    One with PyTorch takes about 5 GB. Backends that need the same packages share one.

    \b
    Example:
      poolfuzz setup xla onnxruntime
    """
    from poolfuzz.fuzz.runtime.install.installing import Uv
    from poolfuzz.fuzz.runtime.install.setup import recipe_for, set_up
    from poolfuzz.fuzz.runtime.install.tools import ToolFailed

    if only_list:
        print(*registry.BUILT_IN, sep="\n")
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it clears up, too
    target = options.target(python, device, None, "60s")
    uv = Uv(shows_progress=True)
    environments, failed_backends, reasons = {}, [], []
    for stack, names in _backends_by_stack(backends or [], target.device).items():
        try:
            recipe = recipe_for(
                STACKS[stack], uv, device=target.device, latest=latest, python=target.python
            )
            built = None if dry_run else str(set_up(recipe, uv, say))
            facts: dict[str, object] = {"python": built, "requirements": recipe.requirements}
            if dry_run:
                facts["resolved"] = uv.newest(recipe.python, recipe.requirements)
        except ToolFailed as error:
            say(f"poolfuzz: {stack}: {error}")
            reasons.append(f"{stack}: {error}")
            failed_backends += names
            continue
        environments[recipe.name] = {"backends": names, **facts}
        if not as_json:
            show(f"{', '.join(names)}: {built or ', '.join(recipe.requirements)}")
    if as_json:
        status = status_of(wrong=(), incomplete=reasons)
        emit({"environments": environments, "status": int(status), "incomplete": reasons})
    if failed_backends:
        outcome = "cannot be set up" if dry_run else "not set up"
        raise registry.Unavailable(f"{outcome}: {', '.join(failed_backends)}")


def _backends_by_stack(named: list[str], device: str) -> dict[str, list[str]]:
    """Groups the named backends, or else all built-in ones, by the stack of packages they need.

    A backend that lacks the device is left out. If it was named, that raises BadInput.
    """
    groups: dict[str, list[str]] = {}
    for name in registry.chosen(named) if named else registry.BUILT_IN:
        backend = registry.backend(name)
        if backend.devices is not None and device not in backend.devices:
            if named:
                raise BadInput(f"{name} has no device {device}, only {', '.join(backend.devices)}")
        elif backend.stack:
            groups.setdefault(backend.stack, []).append(name)
        else:
            say(f"{name} runs in poolfuzz's own environment, so there is nothing to set up.")
    return groups


def doctor(
    backend: options.Backends = None,
    python: options.Python = None,
    device: options.Device = "cpu",
    preload: options.Preload = None,
    as_json: options.Json = False,
) -> None:
    """Show each backend's versions, or why it does not start.

    The exit status is 3 if a named backend does not start, or if none does.

    \b
    Example:
      poolfuzz doctor --backend xla
    """
    from poolfuzz.fuzz.runtime.places import shown_path
    from poolfuzz.fuzz.runtime.replaying import replay_all

    target = options.target(python, device, preload, "60s")
    backends = {}
    for started in replay_all([target.on(name) for name in registry.chosen(backend or [])], []):
        status = "unavailable" if started.problem else "ok"
        backends[started.backend] = {
            "status": status,
            "python": started.python,
            "device": started.device,
            "versions": started.versions,
            "reason": started.problem,
        }
        if not as_json:
            place = shown_path(started.python).removesuffix("/bin/python")
            setting = f"{started.device:6}  {text.versions(started.versions)}  in {place}"
            show(f"{started.backend:18} {status:11}  {started.problem or setting}")
    if as_json:
        emit({"backends": backends})
    working = [facts["status"] == "ok" for facts in backends.values()]
    is_healthy = all(working) if backend else any(working)
    raise typer.Exit(0 if is_healthy else 3)
