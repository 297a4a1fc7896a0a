"""Compares a change with its base: one campaign for what it breaks, and one for what it fixes.

Each campaign runs one build, and counts a failure only if the other build does not share it.
"""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from signal import SIGTERM
from tempfile import TemporaryDirectory
from typing import Any

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.registry import Unavailable
from poolfuzz.backends.worker import die_with_parent
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.evidence import Evidence
from poolfuzz.findings.exit_status import Status, status_of
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Run
from poolfuzz.findings.storage.store import Store, now
from poolfuzz.fuzz.reduce.cure import cures
from poolfuzz.fuzz.runtime.builds import Build, load_builds
from poolfuzz.fuzz.runtime.contrast import Contrast
from poolfuzz.fuzz.runtime.likeness import is_worse
from poolfuzz.fuzz.runtime.quota import cores
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import Trial, Verdict
from poolfuzz.fuzz.search.campaign import Campaign, Watcher
from poolfuzz.fuzz.search.options import Options
from poolfuzz.fuzz.triage.recheck import fresh_trial
from poolfuzz.reports.wording import counted

LEAST_MINIMIZE_SECONDS = 300.0  # a check that leaves a failure unsettled has no answer


@dataclass(frozen=True)
class Side:
    """One of the two builds, and what only it gets wrong."""

    build: Build
    run: Run
    causes: list[Cause] = field(default_factory=list)
    pending: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class Difference:
    """What `diff` has found, and the status that follows from it."""

    change: Side
    base: Side
    # Another wrong result on the change, but only because it has fixed one of a case's two faults.
    partly_fixed: list[Cause] = field(default_factory=list)
    on_base: dict[str, Verdict] = field(default_factory=dict)  # by the id of a change's cause

    @property
    def broken(self) -> list[Cause]:
        excused = {cause.id for cause in self.partly_fixed}
        return [c for c in self.change.causes if c.reproduced and c.id not in excused]

    @property
    def fixed(self) -> list[Cause]:
        return [cause for cause in self.base.causes if cause.reproduced]

    @property
    def doubtful(self) -> list[Cause]:
        """The causes that were seen once on the change, and never again or on the base."""
        return [cause for cause in self.change.causes if not cause.reproduced]

    @property
    def comparisons(self) -> int:
        return self.change.run.comparisons + self.base.run.comparisons

    @property
    def incomplete(self) -> list[str]:
        """Why the change may break more than `broken` says."""
        reasons = list(dict.fromkeys([*self.change.run.problems, *self.base.run.problems]))
        if not reasons and not self.change.run.finished:
            reasons.append("the check was interrupted")
        return [*reasons, *self._unsettled()]

    def _unsettled(self) -> Iterator[str]:
        """Yields a reason for each sort of failure on the change that was not explained."""
        if count := len(self.change.pending):
            yield f"left unsettled: {counted(count, 'more group')} of failures on the change alone"
        for cause in self.doubtful:
            yield f"seen once on the change, and left unsettled: {cause.title}: {cause.lead.detail}"
        for tally in self.change.run.backends.values():
            if tally.unexplained:  # errors and crashes too, which make no cause if they stay away
                some, last = counted(tally.unexplained, "failure"), tally.last_unexplained
                yield f"{some} on the change alone did not recur, such as {last.splitlines()[0]}"
            if (waiting := tally.waiting + tally.unchecked) and not self.broken:
                yield f"{counted(waiting, 'failure')} on the change alone went unexamined"

    @property
    def status(self) -> Status:
        return status_of(wrong=self.broken, incomplete=self.incomplete)

    def to_json(self) -> dict[str, Any]:
        def entry(cause: Cause) -> dict[str, Any]:
            more = {"detail": cause.lead.detail, "case": cause.lead.case.to_json()}
            before = {"base": str(self.on_base[cause.id])} if cause.id in self.on_base else {}
            return cause.to_json() | more | before

        groups = ("broken", "fixed", "partly_fixed", "doubtful")
        return {
            "status": int(self.status),
            "incomplete": self.incomplete,
            "base": asdict(self.base.build),
            "change": asdict(self.change.build),
            **{group: list(map(entry, getattr(self, group))) for group in groups},
            "comparisons": self.comparisons,
            "seed": self.change.run.seed,
            "problems": self.incomplete,
        }


class Unwatched:
    """A `Watcher` that shows nothing."""

    def announce(self, cause: Cause, finding: Finding) -> None: ...

    def update(self, campaign: Campaign) -> None: ...


def compare(
    options: Options, base: Target, first: Sequence[Finding], watcher: Watcher
) -> Difference:
    """Searches both builds, and returns how they differ.

    `options` has the change as its one target. The cases of `first` run before the search. Each
    side gets half of the jobs and a temporary store. A build that does not load makes the result
    incomplete.
    """
    (change,) = options.targets
    old, new = load_builds(base, change)
    sides = {"base": old, "change": new}
    problems = [f"{base.name} of the {side}: {b.problem}" for side, b in sides.items() if b.problem]
    if problems:
        unstarted = Run("", now(), options.seed, change.device, problems=problems)
        return Difference(Side(new, unstarted), Side(old, unstarted))
    limit = max(options.seconds or 0, LEAST_MINIMIZE_SECONDS)
    jobs = max(1, (options.jobs or cores()) // 2)
    options = replace(options, minimize_seconds=limit, jobs=jobs, has_deadline=False)
    with TemporaryDirectory(prefix="poolfuzz-diff-") as folder:
        breaking = _prepared(options, replace(change, against=base), first, Path(folder, "change"))
        breaking = replace(breaking, may_excuse=partial(_may_be_partly_fixed, change.backend))
        mended = replace(base, against=change, is_base=True)
        fixing = _prepared(options, mended, first, Path(folder, "base"))
        difference = _search_both(partial(_side, new, breaking, watcher), old, fixing)
    if difference.broken and difference.change.run.finished:
        # If a build does not start again, every cause stays broken.
        with suppress(Unavailable), Contrast(change, base) as both:
            return _reviewed(difference, both)
    return difference


def _search_both(search_change: Callable[[], Side], base: Build, fixing: Options) -> Difference:
    """Searches both sides at once, or in turn if they need the same accelerator."""
    if fixing.targets[0].is_accelerator:
        return Difference(search_change(), _side(base, fixing, Unwatched()))
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_send_side, args=[base, fixing, sender])
    child.start()
    sender.close()
    try:
        change = search_change()
        if not change.run.finished and child.pid:
            with suppress(ProcessLookupError):
                os.kill(child.pid, SIGTERM)
        return Difference(change, receiver.recv())
    finally:
        child.kill()
        child.join()


def _reviewed(difference: Difference, both: Contrast) -> Difference:
    """Adds what the base does with each broken case, and sets the partly fixed ones apart."""
    on_base, partly_fixed = {}, []
    for cause in difference.broken:
        on_base[cause.id] = both.other.replay(fresh_trial(cause.findings[0]))
        both.other.worker.stop()  # it may hold an accelerator
        had_failed = on_base[cause.id].status != "pass"
        if had_failed and all(_is_partly_fixed(each, both) for each in cause.findings):
            partly_fixed.append(cause)
    return replace(difference, on_base=on_base, partly_fixed=partly_fixed)


def _may_be_partly_fixed(backend: Backend, cause: Cause) -> bool:
    """Whether each finding has the two simpler cases that `_is_partly_fixed` needs as evidence.

    Nothing is run. If such a cause is excused, the check is complete only if the failures that look
    like it have been examined, so the campaign must go on with them.
    """
    return all(len(cures(backend, Plan(f.case), f.features, f)) > 1 for f in cause.findings)


def _is_partly_fixed(finding: Finding, both: Contrast) -> bool:
    """Whether its minimal case differs between the builds only as one of its two faults is fixed.

    Say that the base is wrong under `ceil_mode` and under `divisor_override`, and the change mends
    the second. A case with both then gives another wrong result. The evidence is in the cases that
    lack one essential feature: one of them is fixed, and in another the old fault remains.
    """
    is_fixed = remains = False
    for simpler in cures(both.backend, Plan(finding.case), finding.features, finding):
        with suppress(Undefined):
            new, old = both.on_both(Trial(simpler.case, fresh=True))
            if new.case and (old.status == "pass" or is_worse(new, old)):
                return False
            is_fixed |= new.status == "pass" and old.status != "pass"
            remains |= new.check == finding.check
    return is_fixed and remains


def _prepared(options: Options, target: Target, first: Sequence[Finding], store: Path) -> Options:
    """Returns the options for one side, with a new store that holds the cases of `first`.

    They are stored as pending findings, since a campaign takes those up before it searches.
    """
    related = {each.name for each in (target, target.against or target, *target.ancestors)}
    cases = {(f.case.dumps(), f.earlier): f for f in first if f.backend in related}
    with Store(store, create=True) as opened, opened.transaction():
        for position, each in enumerate(cases.values()):
            pending = Finding(
                f"first-{position}", target.name, each.check, each.case, (), Evidence(each.op)
            )
            opened.put_pending(
                replace(pending, device=target.device, minimized=False, earlier=each.earlier)
            )
    return replace(options, targets=(target,), store=store)


def _side(build: Build, options: Options, watcher: Watcher) -> Side:
    campaign = Campaign(options, watcher)
    campaign.execute()
    return Side(build, campaign.run, campaign.causes, campaign.pending)


def _send_side(base: Build, options: Options, channel: Connection) -> None:
    die_with_parent()
    channel.send(_side(base, options, Unwatched()))
