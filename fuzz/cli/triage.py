"""`poolfuzz triage`, with `list`, `show`, `compare` and `locate`. judging.py has the others."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from poolfuzz.backends import registry
from poolfuzz.cases import BadInput
from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause, news_first, ranked
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.storage.store import Store
from poolfuzz.fuzz.cli import judging, options
from poolfuzz.fuzz.cli.ids import Entry, entry_for
from poolfuzz.fuzz.cli.options import show
from poolfuzz.reports.wording import counted

if TYPE_CHECKING:
    from poolfuzz.fuzz.runtime.target import Target

triage = typer.Typer()
for command in (judging.mark, judging.merge, judging.split):
    triage.command()(command)
Id = Annotated[str, typer.Argument(metavar="ID", help="Give the id of a cause or a finding.")]


@triage.callback(invoke_without_command=True)
def _default(
    context: typer.Context,
    backend: options.Backends = None,
    store: options.StoreDir = options.DEFAULT_STORE,
    as_json: options.Json = False,
) -> None:
    """List and show causes, mark them known, and merge or split them.

    Without a subcommand, it lists the causes.

    \b
    Example:
      poolfuzz triage --backend xla
    """
    context.obj = store
    if context.invoked_subcommand is None:
        list_(context, backend, store, as_json)


@triage.command("list")
def list_(
    context: typer.Context,
    backend: options.Backends = None,
    store: options.StoreDir = options.DEFAULT_STORE,
    as_json: options.Json = False,
) -> None:
    """List the causes in the store. This is the default.

    New and regressed causes come first, and then the most important. The ids in brackets are those
    of a cause's findings.

    \b
    Example:
      poolfuzz triage list --backend xla
    """
    from poolfuzz.fuzz.cli.describe import cause_line

    with Store(options.folder_of(context, store)) as opened:
        causes, pending = opened.causes(), opened.pending()
    if backend:
        seen = {name for cause in causes for name in cause.backends} | {f.backend for f in pending}
        # This refuses a misspelled name. One in the store may be a plug-in of another machine's.
        registry.chosen([name for name in backend if name not in seen])
        narrowed = (cause.only(lambda finding: finding.backend in backend) for cause in causes)
        causes = ranked(filter(None, narrowed))
        pending = [finding for finding in pending if finding.backend in backend]
    causes = news_first(causes)
    if as_json:
        listed = [finding for cause in causes for finding in cause.findings_json()]
        listed += [finding.to_json() for finding in pending]
        return options.emit({"causes": [cause.to_json() for cause in causes], "findings": listed})
    for cause in causes:
        show(f"{cause_line(cause)}  [{' '.join(finding.id for finding in cause.findings)}]")
    for finding in pending:
        title = f"{finding.backend}: {finding.title}"
        show(f"{finding.id}  {'pending':17}  {title} (not yet minimized)")


@triage.command("show")
def show_(
    context: typer.Context,
    key: Id,
    store: options.StoreDir = options.DEFAULT_STORE,
    as_json: options.Json = False,
) -> None:
    """Show a cause with its findings, or one finding in full.

    An id from the catalogue of faults that comes with poolfuzz works too, and needs no store.

    \b
    Example:
      poolfuzz triage show d9314f8b8f
    """
    entry = entry_for(key, options.folder_of(context, store))
    if as_json:
        return options.emit(_json_of(entry))
    show("\n\n".join(filter(None, _paragraphs(entry))))


def _json_of(entry: Entry) -> dict[str, Any]:
    finding, cause = entry.finding, entry.cause
    if cause is None:
        return entry.findings[0].to_json()
    if finding is None:
        data = cause.to_json()
    else:
        data = next(each for each in cause.findings_json() if each["id"] == finding.id)
    return data | {"state": None, "in_catalogue": True} if entry.is_catalogued else data


def _paragraphs(entry: Entry) -> Iterator[str]:
    """Yields the paragraphs that `triage show` prints. Some may be empty."""
    from poolfuzz.findings.workaround import workaround
    from poolfuzz.fuzz.cli.describe import cause_line, describe

    cause, is_catalogued = entry.cause, entry.is_catalogued
    if cause:
        yield f"cause {cause_line(cause, is_catalogued=is_catalogued)}"
        yield from (cause.words.note, cause.words.link)
        if cause.location:
            yield f"location: {cause.location}"
        if way_out := workaround(cause):
            yield from (f"workaround: {way_out.summary}", way_out.source.rstrip())
    for finding in entry.findings:
        paragraph = describe(finding, cause, is_catalogued=is_catalogued)
        if not finding.is_only_listed:
            dates = f"{finding.first_seen[:10]} to {finding.history.last_seen[:10]}"
            paragraph += f"\n  seen {dates}, {counted(finding.history.hits, 'time')}"
        yield paragraph
    first = entry.findings[0]
    yield from (first.case.dumps(), first.location.traceback if first.location else "")
    yield first.diagnostics


def _on_a_device_it_has(target: "Target") -> "Target":
    """Moves a backend that has only the CPU there, so that it can still give its verdict."""
    with suppress(registry.Unavailable):
        if target.backend.devices == ("cpu",):
            preload = None if target.is_accelerator else target.preload  # it is for that device
            return replace(target, device="cpu", preload=preload)
    return target


@triage.command()
def compare(
    context: typer.Context,
    keys: Annotated[
        options.Repeated, typer.Argument(metavar="[ID]...", help="Give causes' or findings' ids.")
    ] = None,
    backend: options.Backends = None,
    store: options.StoreDir = options.DEFAULT_STORE,
    python: options.Python = None,
    device: options.Device = "cpu",
    preload: options.Preload = None,
    timeout: options.Timeout = "60s",
) -> None:
    """Run findings on the other backends, and record their verdicts.

    Without an id, it takes the findings of every new or regressed cause.

    \b
    Example:
      poolfuzz triage compare d9314f8b8f --backend torch --backend jax
    """
    from poolfuzz.fuzz.triage.opinions import opinions

    asked = options.target(python, device, preload, timeout)
    names = registry.chosen(backend or [])
    folder = options.folder_of(context, store)
    entries = [entry_for(key, folder) for key in keys] if keys else _alarming_findings(folder)
    findings = {finding.id: finding for entry in entries for finding in entry.findings}
    targets = [_on_a_device_it_has(asked.on(name)) for name in names] if findings else []
    stored = {f.id for entry in entries if not entry.is_catalogued for f in entry.findings}
    for replayed in opinions(targets, list(findings.values())):
        is_excused = replayed.is_missing or asked.is_accelerator  # few have a given device
        if replayed.problem and (backend or not is_excused):
            raise registry.Unavailable(f"{replayed.backend}: {replayed.problem}")
        verdicts = {
            finding.id: verdict.brief
            for finding, verdict in zip(findings.values(), replayed.verdicts)
            if verdict.status != "unavailable" and replayed.backend != finding.backend
        }
        for key, brief in verdicts.items():
            findings[key] = _with_opinion(findings[key], replayed.backend, brief)
        _record(folder, replayed.backend, {key: verdicts[key] for key in verdicts if key in stored})
    roots = {f.id: entry.cause.root for entry in entries if entry.cause for f in entry.findings}
    for key, finding in findings.items():
        others = text.others(finding, roots.get(key, ""))
        show(f"{key}  {finding.backend}: {finding.title}\n  {others}")


@triage.command()
def locate(
    context: typer.Context,
    key: Id,
    store: options.StoreDir = options.DEFAULT_STORE,
    python: options.Python = None,
    preload: options.Preload = None,
    source: options.Source = None,
    kernel: options.Kernels = None,
    timeout: options.Timeout = "60s",
) -> None:
    """Find a cause's place in its owner's code now, and record it.

    A run does this by itself if it has time left. Use it also after you have edited that code, or
    with an id from the catalogue.

    \b
    Example:
      poolfuzz triage locate 176c0a514f
    """
    from poolfuzz.fuzz.runtime.runner import Runner
    from poolfuzz.fuzz.runtime.sighting import where_seen
    from poolfuzz.fuzz.triage import locating, recheck

    folder = options.folder_of(context, store)
    entry = entry_for(key, folder)
    if entry.cause is None:
        raise BadInput(f"{key} is not minimized yet; the next `poolfuzz run` finishes it")
    finding = entry.findings[0]
    asked = options.target(python, finding.device, preload, timeout, source=source)
    if (own := options.kernel_target(kernel, asked)) is None:
        options.require_backend(finding)
    with Runner(own or where_seen(finding, asked)) as runner:
        verdict = runner.replay(recheck.fresh_trial(finding))
        if verdict.mismatch is None or verdict.check != finding.check:
            raise BadInput(
                f"{key}: its case does not fail alike here ({verdict.brief}); give the --python"
                " and the --preload with which it was seen"
            )
        seen = replace(finding, diagnostics=verdict.mismatch.diagnostics)
        location = locating.locate(runner, seen, entry.cause, may_bisect=True)
    if not entry.is_catalogued:
        with Store(folder) as opened, opened.transaction():
            if (cause := opened.cause(finding.id)) and (stored := cause.finding(finding.id)):
                opened.put(cause.with_findings(replace(stored, location=location)))
    show(f"location: {location.summary or 'unknown'}\n\n{location.traceback}".rstrip())


def _alarming_findings(folder: Path) -> list[Entry]:
    """Returns the findings of the store's new and regressed causes, except for the fixed ones."""
    with Store(folder) as store:
        causes = filter(Cause.is_alarming, store.causes())
    return [Entry(f, cause) for cause in causes for f in cause.findings if not f.history.is_fixed]


def _with_opinion(finding: Finding, backend: str, verdict: str) -> Finding:
    return finding.with_history(others=finding.history.others | {backend: verdict})


def _record(folder: Path, backend: str, verdicts: dict[str, str]) -> None:
    """Stores a backend's verdicts, which are given by the finding's id.

    Each finding is read again, because a campaign may have changed it in the meantime.
    """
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
