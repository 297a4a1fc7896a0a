"""`poolfuzz bisect`."""

from typing import TYPE_CHECKING, Annotated

import typer

from poolfuzz.cases.model.errors import BadInput, quoted
from poolfuzz.fuzz.cli import options
from poolfuzz.fuzz.cli.options import say

if TYPE_CHECKING:
    from packaging.requirements import Requirement


def bisect(
    case: Annotated[
        str | None, typer.Argument(metavar="CASE", help="A case file, or an id.")
    ] = None,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="The backend that runs the case.")
    ] = None,
    package: Annotated[
        str | None, typer.Option(metavar="NAME", help="The package whose releases are tried.")
    ] = None,
    first: Annotated[
        str | None, typer.Option("--from", metavar="VERSION", help="The oldest release.")
    ] = None,
    last: Annotated[
        str | None, typer.Option("--to", metavar="VERSION", help="The newest release.")
    ] = None,
    beside: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="REQUIREMENT", help="Install this beside each release."),
    ] = None,
    clean: Annotated[
        bool, typer.Option("--clean", help="Remove the cached environments, and stop.")
    ] = False,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The interpreter to make environments from.")
    ] = None,
    store: options.StoreDir = options.DEFAULT_STORE,
    device: options.Device = "cpu",
    preload: options.Preload = None,
    timeout: options.Timeout = "60s",
    as_json: options.Json = False,
) -> None:
    """Find the release of a package that fixed a case, or broke it."""
    from dataclasses import replace

    from packaging.version import Version

    from poolfuzz.backends import registry
    from poolfuzz.backends.devices import require_device
    from poolfuzz.fuzz.bisect.bisection import Tried, replay_in, require_runnable, search
    from poolfuzz.fuzz.bisect.environments import Environments, cache_folder, remove_cache
    from poolfuzz.fuzz.bisect.releases import between
    from poolfuzz.fuzz.runtime.index import ToolFailed

    given = {
        "CASE": case,
        "--backend": backend,
        "--package": package,
        "--from": first,
        "--to": last,
    }
    if clean:
        if any(given.values()):
            raise BadInput("--clean stands alone: run `poolfuzz bisect --clean`")
        say(f"Removed {cache_folder()}." if remove_cache() else "There is nothing to remove.")
        return
    if not (case and backend and package and first and last):
        missing = ", ".join(name for name, value in given.items() if not value)
        raise BadInput(f"bisect needs {missing}; see `poolfuzz bisect --help`")

    name, extra = _package_name(package), [_requirement(text) for text in beside or ()]
    named = options.case_or_finding(case, store)
    wanted = options.trial_of(named.case, named.finding)
    target = options.target(python, device, preload, timeout).on(*registry.chosen([backend]))
    require_device(target.backend, target.device)
    require_runnable(target.backend, wanted.case)
    environments = Environments(name, target.backend, target.interpreter, extra, say)
    releases = between(environments.releases(), first, last)
    say(
        f"{name} has {len(releases)} releases from {first} to {last}; about "
        f"{2 + (len(releases) - 2).bit_length()} will be tried.\n"
        "Each gets an environment, which takes about 5 GB if PyTorch must be installed in it.\n"
        f"They are kept in {cache_folder()}; `poolfuzz bisect --clean` removes them."
    )

    def attempt(version: Version) -> Tried:
        try:
            there = replace(target, python=str(environments.python_with(version)))
        except ToolFailed as error:
            trial = Tried(version, "skip", f"does not install: {error}")
        else:
            trial = replay_in(there, wanted, name, version)
        say(f"{name} {version}: {trial.verdict}")
        return trial

    found = search(releases, attempt)
    width = max(len(str(trial.version)) for trial in found.trials)
    table = [f"{name} {trial.version!s:<{width}}  {trial}" for trial in found.trials]
    for line in ("", *table, "", found.conclusion(name)):
        (say if as_json else options.show)(line)
    if as_json:
        options.emit(found.to_json())
    if found.boundary is None:
        raise typer.Exit(2 if len(found.tried) > 1 else 3)


def _package_name(text: str) -> str:
    from packaging.utils import InvalidName, canonicalize_name

    try:
        return canonicalize_name(text, validate=True)
    except InvalidName:
        raise BadInput(f"--package: {quoted(text)} is not a name such as torch-xla") from None


def _requirement(text: str) -> "Requirement":
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        return Requirement(text)
    except InvalidRequirement:
        raise BadInput(f"--with: {quoted(text)} is not a requirement such as numpy<2") from None
