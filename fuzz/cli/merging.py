"""`poolfuzz merge`: adds stores to another, such as those of a nightly run's shards."""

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
from poolfuzz.fuzz.cli.options import BACKEND_NAMES, DEFAULT_STORE, StoreDir, option, say, show
from poolfuzz.reports.assessment import assess
from poolfuzz.reports.wording import counted

MISSING = "its shard left no run to merge"


def merge(
    sources: Annotated[list[Path], typer.Argument(metavar="STORE...", help="Read these stores.")],
    store: StoreDir = DEFAULT_STORE,
    expect: Annotated[
        list[str] | None,
        option("NAME", f"Require a new run of this backend. It is repeatable.{BACKEND_NAMES}"),
    ] = None,
) -> None:
    """Add the findings and campaigns of other stores to this one.

    With --expect, a store that cannot be read is passed over, and the merged store decides the exit
    status: 1 for a new or regressed cause, or else 3 for anything incomplete, which is printed.

    \b
    Example:
      poolfuzz merge shards/xla shards/jax --store all --expect xla --expect jax
    """
    with ExitStack() as stack:
        others = list(_opened(stack, sources, skips_unreadable=bool(expect)))
        merged = stack.enter_context(Store(store, create=True))
        with merged.transaction():
            earlier_ids = {run.id for run in merged.runs()}
            for other in others:
                if not other.folder.samefile(store):
                    merge_stores(merged, other)
            _record_missing(merged, expect or [], earlier_ids)
        runs, queue = merged.runs(), merged.queue()
        causes, pending, findings = merged.causes(), merged.pending(), merged.findings()
    say(f"{store}: {counted(len(findings), 'finding')} from {counted(len(runs), 'campaign')}")
    if expect:
        assessment = assess(runs, causes, pending, queue)
        show("\n".join([*assessment.incomplete, assessment.statement]))
        raise typer.Exit(assessment.status.value)


def _opened(stack: ExitStack, sources: list[Path], skips_unreadable: bool) -> Iterator[Store]:
    """Opens each store for reading, until `stack` is closed."""
    for source in sources:
        try:
            yield stack.enter_context(Store(source, read_only=True))
        except (BadInput, StoreError) as error:
            if not skips_unreadable:
                raise
            say(f"poolfuzz: {error}")


def _record_missing(store: Store, expected: list[str], earlier_ids: set[str]) -> None:
    """Stores a run in which each expected backend that has no new run is "missing".

    Otherwise a report would take an earlier night's run of that backend for the latest.
    `earlier_ids` are those of the runs that the store had before the merge.
    """
    runs = store.runs()
    arrived = [run for run in runs if run.id not in earlier_ids]
    missing = [name for name in expected if all(name not in run.backends for run in arrived)]
    if missing:
        last = next(reversed(arrived or runs), Run("", "", 0))
        run = Run(uuid.uuid4().hex, max(now(), last.started), last.seed, last.device)
        run.backends = {name: Tally(status="missing", reason=MISSING) for name in missing}
        run.finished = True
        run.fail_on = last.fail_on
        store.put_run(run)
