"""`poolfuzz diff`"""

import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poolfuzz.cases import BadInput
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
    from poolfuzz.fuzz.runtime.builds import Build
    from poolfuzz.fuzz.search.difference import Difference


def _build_lines(side: str, build: "Build") -> Iterator[str]:
    preload = f", with {build.preload}" if build.preload else ""
    yield f"{side}: {build.python}{preload}"
    for name, version in build.versions.items():
        yield f"  {name} {version} from {build.paths[name]}"


def _difference_lines(found: "Difference") -> Iterator[str]:
    from poolfuzz.fuzz.cli.describe import describe_cause, shortened
    from poolfuzz.reports.wording import counted

    run = found.change.run
    for cause in found.broken:
        yield f"\n{describe_cause(cause)}"
        if cause.id in found.on_base:
            yield shortened(f"  on the base: {found.on_base[cause.id]}")
        yield f"  {cause.lead.case.dumps()}"
    yield ""
    yield from (f"fixed {cause.id} {cause.heading}" for cause in found.fixed)
    yield from (f"partly fixed {cause.id} {cause.heading}" for cause in found.partly_fixed)
    yield from (f"excluded on {line}" for line in run.exclusions)
    yield from _build_lines("base", found.base.build)
    yield from _build_lines("change", found.change.build)
    outcome = f"{len(found.broken)} broken and {len(found.fixed)} fixed"
    if found.incomplete:
        outcome += ", but the check is incomplete"
    yield f"{counted(found.comparisons, 'comparison')} with --seed {run.seed}: {outcome}."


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
    from poolfuzz.findings.review.known import Known, load_known
    from poolfuzz.fuzz.cli.summary import Progress
    from poolfuzz.fuzz.runtime.builds import is_same_build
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
        known=Known(exclusions=listed.exclusions),
        seconds=duration(time, "--time"),
        jobs=jobs,
    )
    if is_same_build(base, change):
        raise BadInput(
            f"the base and the change are the same build, in {change.interpreter}; tell them apart"
            " with --python and --base-python, or with --preload and --base-preload"
        )
    first = [*stored_findings(store), *(fault.finding for fault in listed.faults)]
    with Progress() as progress:
        found = compare(options, base, first, progress)
    if as_json:
        emit(found.to_json())
    (say if as_json else show)("\n".join(_difference_lines(found)))
    for reason in found.incomplete:
        say(f"poolfuzz: {reason}")
    raise typer.Exit(found.status)
