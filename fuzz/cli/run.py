"""`poolfuzz run`"""

import fnmatch
import secrets
import signal
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poolfuzz.cases.errors import BadInput, quoted
from poolfuzz.findings.finding import ALARMING
from poolfuzz.fuzz.cli.options import (
    DEFAULT_STORE,
    Backends,
    Device,
    Json,
    Preload,
    Python,
    StoreDir,
    Timeout,
    duration,
    emit,
    say,
    target,
)

if TYPE_CHECKING:
    from poolfuzz.strategies.programs import Space

Names = list[str] | None


def run(
    backend: Backends = None,
    op: Annotated[Names, typer.Option(metavar="GLOB", help="Only these operators.")] = None,
    time: Annotated[
        str | None, typer.Option(metavar="T", help="90s, 5m or 2h. Default: 60s.")
    ] = None,
    cases: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Programs for each backend.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: a new one.")] = None,
    dtype: Annotated[Names, typer.Option(metavar="NAME", help="Only these dtypes.")] = None,
    transform: Annotated[
        Names, typer.Option(metavar="NAME", help="Only under these; or none.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Default: the cores.")
    ] = None,
    minimize_time: Annotated[
        str | None, typer.Option(metavar="T", help="After the search.")
    ] = None,
    known: Annotated[Path | None, typer.Option(metavar="FILE", help="Known faults.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on Dask.")] = None,
    store: StoreDir = DEFAULT_STORE,
    python: Python = None,
    device: Device = "cpu",
    preload: Preload = None,
    timeout: Timeout = "60s",
    as_json: Json = False,
) -> None:
    """Search for faults, minimize them, and keep them in the store."""
    from poolfuzz.backends import registry
    from poolfuzz.findings.known import Known, load_known
    from poolfuzz.fuzz.cli.summary import Progress, print_summary
    from poolfuzz.fuzz.search.campaign import Campaign, Options

    options = Options(
        targets=tuple(
            map(target(python, device, preload, timeout).on, registry.chosen(backend or []))
        ),
        required=bool(backend),
        store=store,
        seed=secrets.randbelow(10**9) if seed is None else seed,
        space=_space(op or [], dtype or [], transform or []),
        known=load_known(known) if known else Known(),
        seconds=duration(time, "--time") if time is not None else None if cases else 60.0,
        cases=cases,
        minimize_seconds=None
        if minimize_time is None
        else duration(minimize_time, "--minimize-time", may_be_zero=True),
        jobs=jobs,
        scheduler=scheduler,
    )
    for name in {entry.scope.backend for entry in options.known.entries}:
        if not fnmatch.filter(registry.names(), name):  # it may be a plug-in of another machine's
            say(f"poolfuzz: {known}: no backend here is called {quoted(name)}")
    progress = Progress()
    campaign = Campaign(options, progress)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(campaign, "interrupted", True))
    try:
        campaign.execute()
    finally:
        progress.close()
    record, findings = campaign.run, list(campaign.ledger.findings.values())
    if as_json:
        extra = {"comparisons": record.comparisons, "findings": [f.to_json() for f in findings]}
        emit(record.to_json() | extra)
    if record.comparisons or findings:
        print_summary(campaign, stderr=as_json)
    for problem in record.problems:
        say(f"poolfuzz: {problem}")
    if record.problems:
        raise typer.Exit(3)
    raise typer.Exit(int(any(finding.state in ALARMING for finding in findings)))


def _space(ops: list[str], dtypes: list[str], transforms: list[str]) -> "Space":
    from poolfuzz.cases.dtypes import FLOATS
    from poolfuzz.cases.operators import matching
    from poolfuzz.cases.reading import at, dtype_name, named
    from poolfuzz.cases.transforms import TRANSFORMS
    from poolfuzz.strategies.programs import Space

    space = Space()
    with at("--op"):
        space = replace(space, ops=matching(ops))
    with at("--dtype"):
        space = replace(space, dtypes=tuple(dict.fromkeys(map(dtype_name, dtypes))) or space.dtypes)
    with at("--transform"):
        names = [named(name, "transform", (*TRANSFORMS, "none")) for name in transforms]
    if names:
        space = replace(space, transforms=tuple(name for name in TRANSFORMS if name in names))
        space = space if "none" in names else replace(space, transformed=1, invalid=0)
    if space.transformed == 1 and "vmap" not in names and not set(space.dtypes) & set(FLOATS):
        raise BadInput("integers have no derivative: choose a float dtype, or --transform vmap")
    if not space.weights:
        raise BadInput("PyTorch defines none of the chosen operators for the chosen dtypes")
    return space
