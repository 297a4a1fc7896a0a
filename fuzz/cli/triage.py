"""`poolfuzz triage` and `poolfuzz report`"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from poolfuzz.backends import registry
from poolfuzz.cases.files import write_whole
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.findings.cause import Cause, news_first, ranked
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.storage.store import Store, StoreError
from poolfuzz.fuzz.cli import judging
from poolfuzz.fuzz.cli.ids import Named, require_named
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
    folder_of,
    show,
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

    with Store(folder_of(context, store)) as opened:
        causes, pending = opened.causes(), opened.pending()
    if backend:
        seen = {name for cause in causes for name in cause.backends} | {f.backend for f in pending}
        registry.chosen([name for name in backend if name not in seen])
        narrowed = (cause.only(lambda finding: finding.backend in backend) for cause in causes)
        causes = ranked(filter(None, narrowed))
        pending = [finding for finding in pending if finding.backend in backend]
    causes = news_first(causes)
    if as_json:
        listed = [finding for cause in causes for finding in cause.findings_json()]
        listed += [finding.to_json() for finding in pending]
        return emit({"causes": [cause.to_json() for cause in causes], "findings": listed})
    for cause in causes:
        show(f"{cause_line(cause)}  [{' '.join(finding.id for finding in cause.findings)}]")
    for f in pending:
        show(f"{f.id}  {'pending':17}  {f.backend}: {f.title} (not yet minimized)")


@triage.command("show")
def show_(
    context: typer.Context, key: Id, store: StoreDir = DEFAULT_STORE, as_json: Json = False
) -> None:
    """Show a cause with its findings, or one finding in full. The catalogue's ids work too."""
    named = require_named(key, folder_of(context, store))
    if as_json:
        return emit(_json_of(named))
    show("\n\n".join(filter(None, _paragraphs(named))))


def _json_of(named: Named) -> dict[str, Any]:
    finding, cause = named.finding, named.cause
    if cause is None:
        return named.findings[0].to_json()
    if finding is None:
        data = cause.to_json()
    else:
        data = next(each for each in cause.findings_json() if each["id"] == finding.id)
    return data | {"state": None, "in_catalogue": True} if named.is_catalogued else data


def _paragraphs(named: Named) -> Iterator[str]:
    """What `triage show` prints. Some may be empty."""
    from poolfuzz.findings.workaround import workaround
    from poolfuzz.fuzz.cli.describe import cause_line, describe

    cause, is_catalogued = named.cause, named.is_catalogued
    if cause:
        yield f"cause {cause_line(cause, is_catalogued=is_catalogued)}"
        yield from (cause.words.note, cause.words.link)
        if found := workaround(cause):
            yield from (f"workaround: {found.summary}", found.source.rstrip())
    for finding in named.findings:
        said, history = describe(finding, cause, is_catalogued=is_catalogued), finding.history
        if not finding.is_only_listed:
            dates = f"{finding.first_seen[:10]} to {history.last_seen[:10]}"
            said += f"\n  seen {dates}, {history.hits} times"
        yield said
    yield from (named.findings[0].case.dumps(), named.findings[0].diagnostics)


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
    folder = folder_of(context, store)
    named = [require_named(key, folder) for key in keys] if keys else _red_findings(folder)
    findings = {finding.id: finding for each in named for finding in each.findings}
    targets = [_where_it_can(how.on(name)) for name in chosen if findings]
    stored = {finding.id for each in named if not each.is_catalogued for finding in each.findings}
    for done in opinions(targets, list(findings.values())):
        is_excused = done.is_missing or how.is_accelerator  # few have a given device
        if done.problem and (backend or not is_excused):
            raise registry.Unavailable(f"{done.backend}: {done.problem}")
        heard = {
            finding.id: verdict.brief
            for finding, verdict in zip(findings.values(), done.verdicts)
            if verdict.status != "unavailable" and done.backend != finding.backend
        }
        for key, brief in heard.items():
            findings[key] = _with_opinion(findings[key], done.backend, brief)
        _record(folder, done.backend, {key: heard[key] for key in heard if key in stored})
    roots = {f.id: each.cause.root for each in named if each.cause for f in each.findings}
    for key, finding in findings.items():
        others = text.others(finding, roots.get(key, ""))
        show(f"{key}  {finding.backend}: {finding.title}\n  {others}")


def _red_findings(folder: Path) -> list[Named]:
    with Store(folder) as store:
        red = filter(Cause.is_alarming, store.causes())
    return [Named(f, cause) for cause in red for f in cause.findings if not f.history.is_fixed]


def _with_opinion(finding: Finding, backend: str, verdict: str) -> Finding:
    return finding.with_history(others=finding.history.others | {backend: verdict})


def _record(folder: Path, backend: str, verdicts: dict[str, str]) -> None:
    """Adds a backend's verdicts to the findings as they are now: a run may have changed them."""
    if not verdicts:
        return
    with Store(folder) as store, store.transaction():
        for key, verdict in verdicts.items():
            if (finding := store.get(key)) is None:
                continue
            finding = _with_opinion(finding, backend, verdict)
            if cause := store.cause(finding.id):
                store.put(cause.with_findings(finding))
            else:
                store.put_pending(finding)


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
    from poolfuzz.cases.model.errors import Undefined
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
        text = render(
            opened, format.value, script, problems=problem or [], trackers=registry.trackers()
        )
    out = out or (store / "report.html" if format is Format.html else None)
    if out is None or str(out) == "-":
        return print(text, end="")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_whole(out, text)
    except OSError as error:
        raise StoreError(f"{out}: cannot be written: {error.strerror}") from None
    show(str(out))
