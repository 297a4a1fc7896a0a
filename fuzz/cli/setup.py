"""`poolfuzz setup`"""

import signal
from typing import Annotated

import typer

from poolfuzz.cases.model.errors import BadInput
from poolfuzz.fuzz.cli.options import Device, Json, emit, say, show, target


def setup(
    backends: Annotated[
        list[str] | None, typer.Argument(metavar="[BACKEND]...", help="Default: all of them.")
    ] = None,
    latest: Annotated[
        bool, typer.Option("--latest", help="The newest releases, instead of the pinned ones.")
    ] = False,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The interpreter to make environments from.")
    ] = None,
    device: Device = "cpu",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Resolve the packages, and install nothing.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Build the environments that backends run in. One with PyTorch takes about 5 GB."""
    from poolfuzz.backends.registry import Unavailable
    from poolfuzz.backends.stacks import STACKS
    from poolfuzz.findings.exit_status import status_of
    from poolfuzz.fuzz.runtime.installing import Uv
    from poolfuzz.fuzz.runtime.setup import recipe_for, set_up
    from poolfuzz.fuzz.runtime.tools import ToolFailed

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it clears up, too
    how, uv = target(python, device, None, "60s"), Uv(shows_progress=True)
    done, failed, reasons = {}, [], []
    for stack, names in _by_stack(backends or [], how.device).items():
        try:
            recipe = recipe_for(
                STACKS[stack], uv, device=how.device, latest=latest, python=how.python
            )
            if dry_run:
                built, plan = None, {"resolved": uv.newest(recipe.python, recipe.requirements)}
            else:
                built, plan = str(set_up(recipe, uv, say)), {}
        except ToolFailed as error:
            say(f"poolfuzz: {stack}: {error}")
            reasons.append(f"{stack}: {error}")
            failed += names
            continue
        done[recipe.name] = {
            "backends": names,
            "python": built,
            "requirements": recipe.requirements,
            **plan,
        }
        if not as_json:
            show(f"{', '.join(names)}: {built or ', '.join(recipe.requirements)}")
    if as_json:
        status = status_of(wrong=(), incomplete=reasons)
        emit({"environments": done, "status": int(status), "incomplete": reasons})
    if failed:
        outcome = "cannot be set up" if dry_run else "not set up"
        raise Unavailable(f"{outcome}: {', '.join(failed)}")


def _by_stack(wanted: list[str], device: str) -> dict[str, list[str]]:
    from poolfuzz.backends import registry

    groups: dict[str, list[str]] = {}
    for name in registry.chosen(wanted) if wanted else registry.BUILT_IN:
        backend = registry.backend(name)
        if backend.devices is not None and device not in backend.devices:
            if wanted:
                raise BadInput(f"{name} has no device {device}, only {', '.join(backend.devices)}")
        elif backend.stack:
            groups.setdefault(backend.stack, []).append(name)
        else:
            say(f"{name} runs in poolfuzz's own environment, so there is nothing to set up.")
    return groups
