"""`poolfuzz diff`"""

import secrets
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from poolfuzz.fuzz.cli.options import (
    DEFAULT_STORE,
    Device,
    Dtypes,
    Jobs,
    Json,
    KnownFile,
    Ops,
    Preload,
    Python,
    Seed,
    StoreDir,
    Timeout,
    Transforms,
    duration,
    emit,
    say,
    space,
    stored_findings,
    target,
)


def diff(
    backend: Annotated[str, typer.Option(metavar="NAME", help="The backend that was changed.")],
    python: Python = None,
    preload: Preload = None,
    base_python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The base's. Default: the backend's.")
    ] = None,
    base_preload: Annotated[Path | None, typer.Option(metavar="FILE", help="The base's.")] = None,
    time: Annotated[str, typer.Option(metavar="T", help="Of search: 90s, 5m or 2h.")] = "60s",
    seed: Seed = None,
    op: Ops = None,
    dtype: Dtypes = None,
    transform: Transforms = None,
    jobs: Jobs = None,
    known: KnownFile = None,
    store: StoreDir = DEFAULT_STORE,
    device: Device = "cpu",
    timeout: Timeout = "60s",
    as_json: Json = False,
) -> None:
    """Check a change against its base: what it breaks, and what it fixes.

    The cases of --store and --known are tried first. Neither is needed, and neither is changed.
    """
    from poolfuzz.backends import registry
    from poolfuzz.findings.known import Known, load_known
    from poolfuzz.fuzz.cli.summary import Progress, print_difference
    from poolfuzz.fuzz.search.campaign import Options
    from poolfuzz.fuzz.search.difference import compare

    change = target(python, device, preload, timeout).on(*registry.chosen([backend]))
    base = target(base_python, device, base_preload, timeout, prefix="--base-").on(backend)
    listed = load_known(known) if known else Known()
    options = Options(
        targets=(change,),
        store=store,
        seed=secrets.randbelow(10**9) if seed is None else seed,
        space=space(op or [], dtype or [], transform or []),
        known=replace(listed, faults=()),
        seconds=duration(time, "--time"),
        jobs=jobs,
    )
    first = [*stored_findings(store), *(fault.finding for fault in listed.faults)]
    with Progress() as progress:
        found = compare(options, base, first, progress)
    if as_json:
        emit(found.to_json())
    print_difference(found, stderr=as_json)
    for problem in found.problems:
        say(f"poolfuzz: {problem}")
    raise typer.Exit(1 if found.broken else 3 if found.problems else 0)
