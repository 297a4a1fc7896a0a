"""What a campaign knows about each of its lanes, which run in other processes."""

import time
from dataclasses import dataclass, field

from poolfuzz.cases.model.case import Case
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.waiting import Waiting
from poolfuzz.fuzz.search.lane import Setup, Task
from poolfuzz.fuzz.triage.report import Report


@dataclass
class LaneState:
    """A lane's progress, and the work that is left for it. It has one task at a time."""

    setup: Setup
    positions: range  # of the programs that it has yet to search

    # Its life.
    started: bool = False  # whether it has sent a report without a problem
    is_lazy: bool = False  # whether its lazy start has a second task to go
    alive: bool = True
    replays: bool = False  # whether it is the one that replays its backend's stored findings

    # The time that it has had, and deserves.
    seconds: float = 0.0
    recheck_seconds: float = 0.0  # after the search, on failures that look like known ones
    shares: int = 1  # see Budget.shares

    # The task under way.
    busy_since: float | None = None  # None if there is no such task
    is_on_the_clock: bool = False  # False for a task that only starts the lane
    cross_checks: tuple[str, ...] = ()  # the ids of other backends' findings in it

    # The work that is left, as of its last report.
    is_minimizing: bool = False
    has_work: bool = False  # if only on failures that look like known ones
    has_unsettled: bool | None = None  # caches Recording.has_unsettled until the next report
    pending: list[Finding] = field(default_factory=list)  # of earlier runs, yet to be replayed
    queued: dict[str, Waiting] = field(default_factory=dict)  # of earlier runs, yet to be sent
    rechecks: dict[str, Case] = field(default_factory=dict)  # passed calls, yet to be replayed

    @property
    def backend(self) -> str:
        return self.setup.target.name

    @property
    def is_ready(self) -> bool:
        """Whether it has done all that comes before the search."""
        return self.started and not (self.pending or self.is_lazy)

    def served(self, new_findings: int) -> float:
        """Returns the time that it has had over the time that it deserves. The lowest goes next.

        A backend with new findings deserves up to four times as much, which fades as it searches.
        """
        fruitfulness = new_findings / (new_findings + 1 + self.seconds / 5)  # from 0 to 1
        return self.seconds / (self.shares * (1 + 3 * fruitfulness))

    def begin(self, task: Task, *, is_on_the_clock: bool) -> None:
        """Notes that the task is under way."""
        self.busy_since = time.monotonic()
        self.is_on_the_clock = is_on_the_clock
        self.cross_checks = tuple(finding.id for finding in task.cross_checks)

    def finish(self, report: Report, *, is_searching: bool) -> None:
        """Notes that the task under way is done, and what its report says is left."""
        if self.is_on_the_clock:
            spent = time.monotonic() - (self.busy_since or 0)
            self.seconds += spent
            if report.worked_on_lookalike and not is_searching:
                self.recheck_seconds += spent
            self.queued = {}
        self.busy_since = self.has_unsettled = None
        self.cross_checks = ()
        self.is_lazy = report.is_lazy
        self.is_minimizing, self.has_work = report.is_minimizing, report.has_work
        self.positions = range(max(report.position, self.positions.start), self.positions.stop)
        self.pending = [f for f in self.pending if f.id not in report.conclusions.rechecked]
        self.rechecks = {k: call for k, call in self.rechecks.items() if k not in report.losses}
