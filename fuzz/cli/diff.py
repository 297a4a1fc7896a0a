"""`poolfuzz diff`: checks a change to a backend against the build that it started from."""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poolfuzz.cases import BadInput
from poolfuzz.fuzz.cli.options import (
    BACKEND_NAMES,
    DEFAULT_STORE,
    Cases,
    Device,
    Dtypes,
    Jobs,
    Json,
    Kernels,
    KnownFile,
    Ops,
    Preload,
    Python,
    Repeated,
    Seed,
    Source,
    StoreDir,
    Timeout,
    Transforms,
    duration,
    emit,
    kernel_target,
    option,
    say,
    show,
    space,
    stored_findings,
    target,
)

if TYPE_CHECKING:
    from poolfuzz.fuzz.runtime.builds import Build
    from poolfuzz.fuzz.runtime.target import Target
    from poolfuzz.fuzz.search.difference import Difference

_BACKEND_HELP = f"Compare two builds of this backend.{BACKEND_NAMES}"
_BASE_PYTHON_HELP = (
    "Take the base from this interpreter or virtual environment."
    " The default is the backend's own environment."
)
_PRELOAD_HELP = "Import this Python file in each of the base's workers before it runs a case."
_SOURCE_HELP = "Put the packages of this checkout before the installed ones, for the base."
_KERNEL_HELP = (
    "Compare --kernel with this function. The default is the same function if --base-python or"
    " --base-source is given, and else PyTorch's own operator."
)
_TIME_HELP = "Search for this long, such as 90s, 5m or 2h. The default is 60s, without --cases."


def _build_lines(side: str, build: "Build") -> Iterator[str]:
    preload = f", with {build.preload}" if build.preload else ""
    yield f"{side}: {build.python}{preload}"
    for name, version in build.versions.items():
        yield f"  {name} {version} from {build.paths[name]}"


def _difference_lines(difference: "Difference") -> Iterator[str]:
    """Yields the summary for a person: the causes, what each side loaded, and the outcome."""
    from poolfuzz.fuzz.cli.describe import describe_cause, shortened
    from poolfuzz.reports.wording import counted

    run = difference.change.run
    for cause in difference.broken:
        yield f"\n{describe_cause(cause)}"
        if cause.id in difference.on_base:
            yield shortened(f"  on the base: {difference.on_base[cause.id]}")
        yield f"  {cause.lead.case.dumps()}"
    yield ""
    yield from (f"fixed {cause.id} {cause.heading}" for cause in difference.fixed)
    yield from (f"partly fixed {cause.id} {cause.heading}" for cause in difference.partly_fixed)
    yield from (f"excluded on {line}" for line in run.exclusions)
    yield from _build_lines("base", difference.base.build)
    yield from _build_lines("change", difference.change.build)
    outcome = f"{len(difference.broken)} broken and {len(difference.fixed)} fixed"
    if difference.incomplete:
        outcome += ", but the check is incomplete"
    yield f"{counted(difference.comparisons, 'comparison')} with --seed {run.seed}: {outcome}."


def _sides(
    change: "Target", base: "Target", backend: str | None, kernel: Repeated, base_kernel: Repeated
) -> tuple["Target", "Target"]:
    """Gives the settings of the change and of the base their backends, and returns both."""
    from poolfuzz.backends import registry

    if kernel and backend not in (None, registry.DEFAULT):
        raise BadInput(f"a kernel runs on {registry.DEFAULT}, so leave out --backend")
    if own := kernel_target(kernel, change):
        if not base_kernel and (base.python or base.source):
            base_kernel = kernel
        if not (base_kernel or base.python):  # both sides must have the same torch
            base = replace(base, python=own.interpreter)
        return own, kernel_target(base_kernel, base, "--base-kernel") or base
    if base_kernel or not backend:
        raise BadInput("give the change with --kernel" + ("" if base_kernel else ", or --backend"))
    (name,) = registry.chosen([backend])
    return change.on(name), base.on(name)


def diff(
    backend: Annotated[str | None, typer.Option(metavar="NAME", help=_BACKEND_HELP)] = None,
    kernel: Kernels = None,
    python: Python = None,
    preload: Preload = None,
    source: Source = None,
    base_kernel: Annotated[Repeated, option("OP=FILE:FUNCTION", _KERNEL_HELP)] = None,
    base_python: Annotated[str | None, typer.Option(metavar="PATH", help=_BASE_PYTHON_HELP)] = None,
    base_preload: Annotated[Path | None, typer.Option(metavar="FILE", help=_PRELOAD_HELP)] = None,
    base_source: Annotated[Path | None, option("DIR", _SOURCE_HELP)] = None,
    time: Annotated[str | None, typer.Option(metavar="T", help=_TIME_HELP)] = None,
    cases: Cases = None,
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
    """Show what a change breaks and fixes, against its base.

    Give the change with --python, --source, --preload or --kernel, and the base with their --base-
    forms. The cases of --store and --known are tried first. Neither is needed, and neither is
    changed. With --cases and --seed, the programs do not depend on the machine's speed.

    \b
    Examples:
      poolfuzz diff --backend torchax --base-source ../main --source .
      poolfuzz diff --backend torchax --base-python ../main/.venv --python .venv --time 2m
    """
    from poolfuzz.findings.review.known import Known, load_known
    from poolfuzz.fuzz.cli.summary import Progress
    from poolfuzz.fuzz.runtime.builds import is_same_build
    from poolfuzz.fuzz.search.difference import compare
    from poolfuzz.fuzz.search.options import Options
    from poolfuzz.fuzz.search.search import space_for

    change = target(python, device, preload, timeout, source=source)
    base = target(base_python, device, base_preload, timeout, "--base-", source=base_source)
    change, base = _sides(change, base, backend, kernel, base_kernel)
    searched = space(op or [], dtype or [], transform or [])
    if change.kernel:  # the base may be all of PyTorch
        searched = space_for(change.backend, searched)
    listed = load_known(known) if known else Known()
    if time is None and cases is None:
        time = "60s"
    options = Options(
        targets=(change,),
        store=store,
        seed=secrets.randbelow(10**9) if seed is None else seed,
        space=searched,
        known=Known(exclusions=listed.exclusions),
        seconds=None if time is None else duration(time, "--time"),
        cases=cases,
        jobs=jobs,
    )
    if is_same_build(base, change):
        raise BadInput(
            f"the base and the change are the same build, in {change.interpreter}; tell them apart"
            " with --python, --source, --preload or --kernel, and their --base- forms"
        )
    first = [*stored_findings(store), *(fault.finding for fault in listed.faults)]
    with Progress() as progress:
        difference = compare(options, base, first, progress)
    if as_json:
        emit(difference.to_json())
    (say if as_json else show)("\n".join(_difference_lines(difference)))
    for reason in difference.incomplete:
        say(f"poolfuzz: {reason}")
    raise typer.Exit(difference.status)
