"""`poolfuzz merge`"""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from poolfuzz.cases.model.errors import BadInput
from poolfuzz.findings.run import Run, Tally
from poolfuzz.findings.storage.merging import merge_stores
from poolfuzz.findings.storage.store import Store, StoreError, now
from poolfuzz.fuzz.cli.options import DEFAULT_STORE, StoreDir, say, show
from poolfuzz.reports.assessment import assess

MISSING = "its shard left no run to merge"


def merge(
    sources: Annotated[list[Path], typer.Argument(metavar="STORE...", help="Stores to read.")],
    store: StoreDir = DEFAULT_STORE,
    expect: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A backend that must have a new run in these stores."),
    ] = None,
) -> None:
    """Add the findings and campaigns of other stores to this one.

    With --expect, a store that cannot be read is passed over, and the merged store is judged as a
    report would: 1 for a red cause, or else 3 for anything incomplete, which is printed.
    """
    with ExitStack() as stack:
        others = list(_opened(stack, sources, may_lack=bool(expect)))
        target = stack.enter_context(Store(store, create=True))
        with target.transaction():
            before = {run.id for run in target.runs()}
            for other in others:
                if not other.folder.samefile(store):
                    merge_stores(target, other)
            _record_missing(target, expect or [], before)
        runs, queue = target.runs(), target.queue()
        causes, pending, findings = target.causes(), target.pending(), target.findings()
    say(f"{store}: {len(findings)} findings from {len(runs)} campaigns")
    if expect:
        assessment = assess(runs, causes, pending, queue)
        show("\n".join([*assessment.incomplete, assessment.statement]))
        raise typer.Exit(assessment.status.value)


def _opened(stack: ExitStack, sources: list[Path], may_lack: bool) -> Iterator[Store]:
    for source in sources:
        try:
            yield stack.enter_context(Store(source, read_only=True))
        except (BadInput, StoreError) as error:
            if not may_lack:
                raise
            say(f"poolfuzz: {error}")


def _record_missing(store: Store, expected: list[str], before: set[str]) -> None:
    """As a run, so that no report takes an earlier night's for this one."""
    runs = store.runs()
    arrived = [run for run in runs if run.id not in before]
    missing = [name for name in expected if all(name not in run.backends for run in arrived)]
    if missing:
        like = next(reversed(arrived or runs), Run("", "", 0))
        run = Run(uuid.uuid4().hex, max(now(), like.started), like.seed, like.device)
        run.backends = {name: Tally(status="missing", reason=MISSING) for name in missing}
        run.finished, run.fail_on = True, like.fail_on
        store.put_run(run)
