"""`poolfuzz bisect`: replays a case on releases of a package, to find where its verdict turns."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from poolfuzz.backends import registry
from poolfuzz.cases.model.errors import BadInput, quoted
from poolfuzz.fuzz.cli import options
from poolfuzz.fuzz.cli.ids import case_or_finding
from poolfuzz.fuzz.cli.options import BACKEND_NAMES, option, say

if TYPE_CHECKING:
    from packaging.requirements import Requirement


def bisect(
    case: Annotated[
        str | None, typer.Argument(metavar="CASE", help="Give a case file, or a finding's id.")
    ] = None,
    backend: Annotated[str | None, option("NAME", f"Run on this backend.{BACKEND_NAMES}")] = None,
    package: Annotated[str | None, option("NAME", "Try the releases of this package.")] = None,
    first: Annotated[str | None, option("VERSION", "Start at this release.", "--from")] = None,
    last: Annotated[str | None, option("VERSION", "End at this release.", "--to")] = None,
    beside: Annotated[
        options.Repeated, option("REQUIREMENT", "Install this beside each release.", "--with")
    ] = None,
    clean: Annotated[
        bool, typer.Option("--clean", help="Remove the cached environments, and stop.")
    ] = False,
    python: options.BuilderPython = None,
    store: options.StoreDir = options.DEFAULT_STORE,
    device: options.Device = "cpu",
    preload: options.Preload = None,
    timeout: options.Timeout = "60s",
    as_json: options.Json = False,
) -> None:
    """Find the release of a package that fixed a case, or broke it.

    It needs CASE, --backend, --package, --from and --to, unless --clean is given. Each release that
    is tried gets an environment of its own, which is kept for the next time.

    The exit status is 0 if a boundary is found, 2 if both ends agree, and 3 if fewer than two
    releases run.

    \b
    Example:
      poolfuzz bisect case.json --backend xla --package torch-xla \\
        --from 2.1.0 --to 2.9.0
    """
    from packaging.version import Version

    from poolfuzz.backends.devices import require_device
    from poolfuzz.fuzz.bisect.bisection import Tried, replay_in, require_runnable, search
    from poolfuzz.fuzz.bisect.environments import Environments, cache_folder, remove_cache
    from poolfuzz.fuzz.bisect.releases import between
    from poolfuzz.fuzz.runtime.install.tools import ToolFailed

    required = {
        "CASE": case,
        "--backend": backend,
        "--package": package,
        "--from": first,
        "--to": last,
    }
    if clean:
        if any(required.values()):
            raise BadInput("--clean stands alone: run `poolfuzz bisect --clean`")
        say(f"Removed {cache_folder()}." if remove_cache() else "There is nothing to remove.")
        return
    if not (case and backend and package and first and last):
        missing = ", ".join(name for name, value in required.items() if not value)
        raise BadInput(f"bisect needs {missing}; see `poolfuzz bisect --help`")

    name = _package_name(package)
    requirements = [_requirement(text) for text in beside or ()]
    given = case_or_finding(case, store)
    target = options.target(python, device, preload, timeout).on(*registry.chosen([backend]))
    require_device(target.backend, target.device)
    require_runnable(target.backend, given.case)
    environments = Environments(name, target.backend, target.interpreter, requirements, say)
    releases = between(environments.releases(), first, last)
    say(
        f"{name} has {len(releases)} releases from {first} to {last}; about "
        f"{2 + (len(releases) - 2).bit_length()} will be tried.\n"
        "Each gets an environment, which takes about 5 GB if PyTorch must be installed in it.\n"
        f"They are kept in {cache_folder()}; `poolfuzz bisect --clean` removes them."
    )

    def try_release(version: Version) -> Tried:
        try:
            on_release = replace(target, python=str(environments.python_with(version)))
        except ToolFailed as error:
            tried = Tried(version, "skip", f"does not install: {error}")
        else:
            tried = replay_in(on_release, given.trial, name, version)
        say(f"{name} {version}: {tried.verdict}")
        return tried

    bisection = search(releases, try_release)
    width = max(len(str(tried.version)) for tried in bisection.trials)
    table = [f"{name} {tried.version!s:<{width}}  {tried}" for tried in bisection.trials]
    for line in ("", *table, "", bisection.conclusion(name)):
        (say if as_json else options.show)(line)
    if as_json:
        options.emit(bisection.to_json())
    if bisection.boundary is None:
        # If two releases ran, they agree, and the range was badly chosen.
        raise typer.Exit(2 if len(bisection.tried) > 1 else 3)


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
