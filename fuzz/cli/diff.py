"""`poolfuzz diff`"""

import secrets
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    show,
    space,
    stored_findings,
    target,
)

if TYPE_CHECKING:
    from poolfuzz.fuzz.search.difference import Difference


def print_difference(found: "Difference", *, stderr: bool = False) -> None:
    from poolfuzz.fuzz.cli.describe import describe_cause
    from poolfuzz.reports.wording import counted

    run = found.change.run
    lines = [f"\n{describe_cause(cause)}\n  {cause.lead.case.dumps()}" for cause in found.broken]
    lines.append("")
    lines += [f"fixed {cause.id} {cause.heading}" for cause in found.fixed]
    lines += [f"seen once on the change: {c.title}: {c.lead.detail}" for c in found.doubtful]
    lines += [f"excluded on {line}" for line in run.exclusions]
    outcome = f"{len(found.broken)} broken and {len(found.fixed)} fixed"
    lines.append(f"{counted(found.comparisons, 'comparison')} with --seed {run.seed}: {outcome}.")
    (say if stderr else show)("\n".join(lines))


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
    from poolfuzz.fuzz.cli.summary import Progress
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
