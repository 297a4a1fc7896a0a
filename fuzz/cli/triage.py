"""`poolfuzz triage`, `poolfuzz merge` and `poolfuzz report`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from poolfuzz.backends import registry
from poolfuzz.cases.errors import BadInput, quoted
from poolfuzz.cases.files import write_whole
from poolfuzz.findings.finding import ALARMING, Finding
from poolfuzz.findings.store import Store, StoreError
from poolfuzz.fuzz.cli.options import (
    DEFAULT_STORE,
    Backends,
    Device,
    Json,
    Preload,
    Python,
    StoreDir,
    Timeout,
    emit,
    say,
    show,
    target,
    trial_of,
)

triage = typer.Typer(help="List and show findings, and mark them known.")
Id = Annotated[str, typer.Argument(metavar="ID")]
_ORDER = ("regressed", "new", "known", "fixed")


def _finding(store: Store, key: str) -> Finding:
    if (finding := store.get(key)) is None:
        raise BadInput(
            f"{store.folder}: there is no finding {quoted(key)}; `poolfuzz triage` lists them"
        )
    return finding


def _store(context: typer.Context, given: Path) -> Store:
    """--store may stand before or after the subcommand."""
    return Store(context.obj if given == DEFAULT_STORE and context.obj else given)


@triage.callback(invoke_without_command=True)
def _default(
    context: typer.Context,
    backend: Backends = None,
    store: StoreDir = DEFAULT_STORE,
    as_json: Json = False,
) -> None:
    context.obj = store
    if context.invoked_subcommand is None:
        list_(context, backend, store, as_json)


@triage.command("list")
def list_(
    context: typer.Context,
    backend: Backends = None,
    store: StoreDir = DEFAULT_STORE,
    as_json: Json = False,
) -> None:
    """List the findings, new ones first. This is the default."""
    with _store(context, store) as opened:
        findings = opened.findings()
    registry.chosen([name for name in backend or [] if all(f.backend != name for f in findings)])
    findings = [f for f in findings if not backend or f.backend in backend]
    findings.sort(key=lambda f: (_ORDER.index(f.state), f.backend, f.op))
    if as_json:
        return emit({"findings": [finding.to_json() for finding in findings]})
    for f in findings:
        pending = "" if f.minimized else " (not yet minimized)"
        show(f"{f.id}  {f.state:9}  {f.backend}: {f.title}{pending}")


@triage.command("show")
def show_(
    context: typer.Context, key: Id, store: StoreDir = DEFAULT_STORE, as_json: Json = False
) -> None:
    """Show one finding in full."""
    from poolfuzz.fuzz.cli.summary import describe

    with _store(context, store) as opened:
        finding = _finding(opened, key)
    if as_json:
        return emit(finding.to_json())
    seen = f"  seen {finding.first_seen[:10]} to {finding.last_seen[:10]}, {finding.hits} times"
    parts = (
        f"{describe(finding)}\n{seen}",
        finding.note,
        finding.link,
        finding.case.dumps(),
        finding.diagnostics,
    )
    show("\n\n".join(filter(None, parts)))


@triage.command()
def mark(
    context: typer.Context,
    key: Id,
    known: Annotated[Path, typer.Option(metavar="FILE", help="The known-fault file to write.")],
    note: Annotated[str, typer.Option(help="What is known about it.")] = "",
    link: Annotated[str, typer.Option(metavar="URL", help="The upstream report.")] = "",
    device: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only on these.")] = None,
    version: Annotated[
        list[str] | None, typer.Option(metavar="RANGE", help="Such as 'torch<2.10'.")
    ] = None,
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """Mark a finding as known, in a file that can be reviewed."""
    from packaging.requirements import InvalidRequirement, Requirement

    from poolfuzz.findings.marking import mark_known

    try:
        versions = {each.name: each.specifier for each in map(Requirement, version or [])}
    except InvalidRequirement:
        raise BadInput("--version takes a package and a range, such as 'torch<2.10'") from None
    with _store(context, store) as opened, opened.transaction():
        finding = _finding(opened, key)
        if not finding.minimized:
            raise BadInput(f"{key} is not minimized yet; the next `poolfuzz run` finishes it")
        finding.note, finding.link = note or finding.note, link or finding.link
        finding.state = "known" if finding.state in ALARMING else finding.state
        opened.put(finding)  # first: it fails on a read-only store, and is undone if the file does
        try:
            mark_known(known, [opened.cause(key)], device or [], versions)
        except OSError as error:
            raise StoreError(f"{known}: cannot be written: {error.strerror}") from None
    say(f"{known}: {finding.id} is known")


@triage.command()
def compare(
    context: typer.Context,
    keys: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Default: the new ones.")
    ] = None,
    backend: Backends = None,
    store: StoreDir = DEFAULT_STORE,
    python: Python = None,
    device: Device = "cpu",
    preload: Preload = None,
    timeout: Timeout = "60s",
) -> None:
    """Record what the other backends do with findings' minimal cases."""
    from poolfuzz.findings import text
    from poolfuzz.fuzz.runtime.replaying import replay_all

    how, chosen = target(python, device, preload, timeout), registry.chosen(backend or [])
    with _store(context, store) as opened:
        findings = [_finding(opened, key) for key in keys or []]
        findings = findings or [f for f in opened.findings() if f.state in ALARMING and f.minimized]
        targets = [how.on(name) for name in chosen if findings]
        for done in replay_all(targets, [trial_of(f.case, f) for f in findings]):
            if done.problem and (backend or not done.is_missing):
                raise registry.Unavailable(f"{done.backend}: {done.problem}")
            with opened.transaction():
                for finding, verdict in zip(findings, done.verdicts):
                    if verdict.status != "unavailable" and done.backend != finding.backend:
                        current = opened.get(finding.id) or finding
                        current.others[done.backend] = finding.others[done.backend] = verdict.brief
                        opened.put(current)
    for finding in findings:
        show(f"{finding.id}  {finding.backend}: {finding.title}\n  {text.others(finding)}")


def merge(
    sources: Annotated[list[Path], typer.Argument(metavar="STORE...", help="Stores to read.")],
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """Add the findings and campaigns of other stores to this one."""
    from contextlib import ExitStack

    with ExitStack() as stack:
        others = [stack.enter_context(Store(source)) for source in sources]
        target = stack.enter_context(Store(store, create=True))
        with target.transaction():
            for other in others:
                if not other.folder.samefile(store):
                    target.merge(other)
        say(f"{store}: {len(target.findings())} findings from {len(target.runs())} campaigns")


class Format(StrEnum):
    html = "html"
    md = "md"
    csv = "csv"
    junit = "junit"


def report(
    format: Annotated[Format | None, typer.Option(help="Default: by --out, or else html.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="Default: report.html in the store; other formats print."
        ),
    ] = None,
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """Write a report of the store."""
    from poolfuzz.cases.errors import Undefined
    from poolfuzz.fuzz.triage.repro import reproducer_of
    from poolfuzz.reports.render import render

    def script(finding: Finding) -> str:
        try:
            return reproducer_of(finding)
        except (BadInput, registry.Unavailable, Undefined):
            return "# No script: this finding's backend is not installed here.\n"

    by_suffix = {".md": Format.md, ".csv": Format.csv, ".xml": Format.junit}
    format = format or by_suffix.get(out.suffix if out else "", Format.html)
    with Store(store) as opened:
        text = render(opened, format.value, script)
    out = out or (store / "report.html" if format is Format.html else None)
    if out is None or str(out) == "-":
        return print(text, end="")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_whole(out, text)
    except OSError as error:
        raise StoreError(f"{out}: cannot be written: {error.strerror}") from None
    show(str(out))
