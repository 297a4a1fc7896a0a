"""`poolfuzz triage` and `poolfuzz report`"""

from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poolfuzz.backends import registry
from poolfuzz.cases.errors import BadInput
from poolfuzz.cases.files import write_whole
from poolfuzz.findings.cause import causes_of, news_first
from poolfuzz.findings.finding import ALARMING, Finding
from poolfuzz.findings.store import Store, StoreError
from poolfuzz.fuzz.cli import judging
from poolfuzz.fuzz.cli.options import (
    DEFAULT_STORE,
    Backends,
    Device,
    Json,
    Preload,
    Python,
    StoreDir,
    Timeout,
    cause_in,
    emit,
    show,
    store_of,
    target,
)

if TYPE_CHECKING:
    from poolfuzz.fuzz.runtime.target import Target

triage = typer.Typer(help="List and show causes, mark them known, and merge or split them.")
for command in (judging.mark, judging.merge, judging.split):
    triage.command()(command)
Id = Annotated[str, typer.Argument(metavar="ID")]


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
    """List the causes: the news first, and then the most important. This is the default."""
    from poolfuzz.fuzz.cli.describe import cause_line

    with store_of(context, store) as opened:
        findings = opened.findings()
    registry.chosen([name for name in backend or [] if all(f.backend != name for f in findings)])
    findings = [f for f in findings if not backend or f.backend in backend]
    causes, pending = news_first(causes_of(findings)), [f for f in findings if not f.minimized]
    if as_json:
        ordered = [*(finding for cause in causes for finding in cause.findings), *pending]
        listed = [finding.to_json() for finding in ordered]
        return emit({"causes": [cause.to_json() for cause in causes], "findings": listed})
    for cause in causes:
        show(f"{cause_line(cause)}  [{' '.join(finding.id for finding in cause.findings)}]")
    for f in pending:
        show(f"{f.id}  {'pending':17}  {f.backend}: {f.title} (not yet minimized)")


@triage.command("show")
def show_(
    context: typer.Context, key: Id, store: StoreDir = DEFAULT_STORE, as_json: Json = False
) -> None:
    """Show a cause with its findings, or one finding in full."""
    from poolfuzz.fuzz.cli.describe import cause_line, describe

    with store_of(context, store) as opened:
        finding = opened.get(key)
        cause = opened.cause(key) if finding else cause_in(opened, key)
    shown = finding or cause
    assert shown
    if as_json:
        return emit(shown.to_json())
    parts = [f"cause {cause_line(cause)}" if cause else "", shown.note, shown.link]
    findings = [shown] if isinstance(shown, Finding) else shown.findings
    for f in findings:
        parts.append(
            f"{describe(f)}\n  seen {f.first_seen[:10]} to {f.last_seen[:10]}, {f.hits} times"
        )
    show("\n\n".join(filter(None, (*parts, findings[0].case.dumps(), findings[0].diagnostics))))


def _named(store: Store, key: str) -> tuple[Finding, ...]:
    finding = store.get(key)
    return (finding,) if finding else cause_in(store, key).findings


def _where_it_can(wanted: "Target") -> "Target":
    """A backend that has only the CPU still gives a second opinion."""
    with suppress(registry.Unavailable):
        if wanted.backend.devices == ("cpu",):
            return replace(
                wanted, device="cpu", preload=None if wanted.is_accelerator else wanted.preload
            )
    return wanted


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
    from poolfuzz.fuzz.triage.opinions import opinions

    how, chosen = target(python, device, preload, timeout), registry.chosen(backend or [])
    with store_of(context, store) as opened:
        findings = [finding for key in keys or [] for finding in _named(opened, key)]
        findings = findings or [f for f in opened.findings() if f.state in ALARMING and f.minimized]
        targets = [_where_it_can(how.on(name)) for name in chosen if findings]
        for done in opinions(targets, findings):
            is_excused = done.is_missing or how.is_accelerator  # few have a given device
            if done.problem and (backend or not is_excused):
                raise registry.Unavailable(f"{done.backend}: {done.problem}")
            with opened.transaction():
                for finding, verdict in zip(findings, done.verdicts):
                    if verdict.status != "unavailable" and done.backend != finding.backend:
                        current = opened.get(finding.id) or finding
                        current.others[done.backend] = finding.others[done.backend] = verdict.brief
                        opened.put(current)
    for finding in findings:
        show(f"{finding.id}  {finding.backend}: {finding.title}\n  {text.others(finding)}")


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
    problem: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEXT", help="What went wrong outside the store. It is not green then."
        ),
    ] = None,
) -> None:
    """Write a report of the store."""
    from poolfuzz.backends.trackers import TRACKERS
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
    with Store(store, read_only=True) as opened:
        text = render(opened, format.value, script, problems=problem or [], trackers=TRACKERS)
    out = out or (store / "report.html" if format is Format.html else None)
    if out is None or str(out) == "-":
        return print(text, end="")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_whole(out, text)
    except OSError as error:
        raise StoreError(f"{out}: cannot be written: {error.strerror}") from None
    show(str(out))
