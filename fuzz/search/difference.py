"""A change against its base: one campaign for what it breaks, and one for what it fixes."""

import multiprocessing
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from signal import SIGTERM
from tempfile import TemporaryDirectory
from typing import Any

from poolfuzz.backends.worker import die_with_parent
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Run
from poolfuzz.findings.store import Store
from poolfuzz.fuzz.runtime.process import cores
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.campaign import Campaign, Options, Watcher

LEAST_MINIMIZE_SECONDS = 300.0  # a check that leaves a failure unsettled has no answer


@dataclass(frozen=True)
class Side:
    """What only one of the two builds gets wrong."""

    run: Run
    causes: list[Cause]
    pending: list[Finding]


@dataclass(frozen=True)
class Difference:
    change: Side
    base: Side

    @property
    def broken(self) -> list[Cause]:
        return [cause for cause in self.change.causes if cause.reproduced]

    @property
    def fixed(self) -> list[Cause]:
        return [cause for cause in self.base.causes if cause.reproduced]

    @property
    def doubtful(self) -> list[Cause]:
        """Seen once on the change. Two workers of one build can differ so, by what ran before."""
        return [cause for cause in self.change.causes if not cause.reproduced]

    @property
    def comparisons(self) -> int:
        return self.change.run.comparisons + self.base.run.comparisons

    @property
    def problems(self) -> list[str]:
        found = list(dict.fromkeys([*self.change.run.problems, *self.base.run.problems]))
        if not found and not self.change.run.finished:
            found.append("the check was interrupted")
        if count := len(self.change.pending):
            found.append(f"{count} more kinds of failure on the change alone were left unsettled")
        return found

    def to_json(self) -> dict[str, Any]:
        def listed(causes: list[Cause]) -> list[dict[str, Any]]:
            return [
                cause.to_json() | {"detail": cause.lead.detail, "case": cause.lead.case.to_json()}
                for cause in causes
            ]

        return {
            **{name: listed(getattr(self, name)) for name in ("broken", "fixed", "doubtful")},
            "comparisons": self.comparisons,
            "seed": self.change.run.seed,
            "problems": self.problems,
        }


class _Unwatched:
    def announce(self, finding: Finding) -> None: ...

    def update(self, campaign: Campaign) -> None: ...


def compare(
    options: Options, base: Target, first: Sequence[Finding], watcher: Watcher
) -> Difference:
    """`options` has the change as its one target. The cases of `first` run before the search."""
    (change,) = options.targets
    limit = max(options.seconds or 0, LEAST_MINIMIZE_SECONDS)
    options = replace(options, minimize_seconds=limit, jobs=max(1, (options.jobs or cores()) // 2))
    with TemporaryDirectory(prefix="poolfuzz-diff-") as folder:
        breaking = _prepared(options, replace(change, against=base), first, Path(folder, "change"))
        fixing = _prepared(options, replace(base, against=change), first, Path(folder, "base"))
        if change.is_accelerator:
            return Difference(_side(breaking, watcher), _side(fixing, _Unwatched()))
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=_send_side, args=[fixing, theirs])
        child.start()
        theirs.close()
        try:
            found = _side(breaking, watcher)
            if not found.run.finished and child.pid:
                with suppress(ProcessLookupError):
                    os.kill(child.pid, SIGTERM)
            return Difference(found, ours.recv())
        finally:
            child.kill()
            child.join()


def _prepared(options: Options, target: Target, first: Sequence[Finding], store: Path) -> Options:
    """A campaign takes up its store's pending findings before it searches."""
    related = {each.name for each in (target, *target.ancestors)}
    cases = {(f.case.dumps(), f.earlier): f for f in first if f.backend in related}
    with Store(store, create=True) as opened, opened.transaction():
        for position, each in enumerate(cases.values()):
            pending = Finding(f"first-{position}", target.name, each.check, each.case, ())
            opened.put(
                replace(pending, device=target.device, minimized=False, earlier=each.earlier)
            )
    return replace(options, targets=(target,), store=store)


def _side(options: Options, watcher: Watcher) -> Side:
    campaign = Campaign(options, watcher)
    campaign.execute()
    pending = [finding for finding in campaign.ledger.findings.values() if not finding.minimized]
    return Side(campaign.run, campaign.ledger.causes(), pending)


def _send_side(options: Options, channel: Connection) -> None:
    die_with_parent()
    channel.send(_side(options, _Unwatched()))
