"""A campaign's schedule: it starts the lanes, shares out the search time, and then has them
replay the stored findings and finish the minimization. recording.py keeps what they report.
"""

import signal
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil, inf
from pathlib import Path
from typing import Protocol

from poolfuzz.cases.model.case import Case
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import Priority
from poolfuzz.findings.review.known import Known
from poolfuzz.findings.run import Run, Tally
from poolfuzz.findings.storage.store import Store, now
from poolfuzz.findings.waiting import Waiting
from poolfuzz.fuzz.runtime.hosts import DaskHost, Host, LocalHost
from poolfuzz.fuzz.runtime.process import cores
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.lane import Setup, Task, close_lanes, perform
from poolfuzz.fuzz.search.problems import FEWEST_PROGRAMS
from poolfuzz.fuzz.search.recording import Recording
from poolfuzz.fuzz.triage.report import Report
from poolfuzz.reports.assessment import Assessment
from poolfuzz.strategies.programs import Space

TASK_SECONDS = 1.0
CLUSTER_TASK_SECONDS = 1.8  # each costs several round trips; one ends within STOP_SECONDS
SHARED_DEVICE_TASK_SECONDS = 60.0  # each such task starts a runtime
EARLY_SECONDS = 4.0  # of its search that a lane may have while others are starting
STOP_SECONDS = 2.0  # for tasks under way, after an interruption
REPLAYS_IN_A_TASK = 20
LANE_SPACING = 2**40  # between the positions at which lanes start
# After the search, each lane checks failures that look like known ones for this share of the time.
RECHECK_SHARE, LEAST_RECHECK_SECONDS = 0.05, 10.0


@dataclass(frozen=True)
class Options:
    targets: tuple[Target, ...]  # all on one device
    store: Path
    seed: int
    required: bool = True  # whether a backend that is not installed is a problem
    space: Space = field(default_factory=Space)
    known: Known = field(default_factory=Known)
    seconds: float | None = None
    cases: int | None = None
    minimize_seconds: float | None = None
    jobs: int | None = None
    scheduler: str | None = None
    fail_on: Priority = "low"


class Watcher(Protocol):
    def announce(self, cause: Cause, finding: Finding) -> None: ...

    def update(self, campaign: "Campaign") -> None: ...


@dataclass
class _Lane:
    setup: Setup
    positions: range
    busy_since: float | None = None
    seconds: float = 0.0
    recheck_seconds: float = 0.0
    is_minimizing: bool = False
    has_work: bool = False
    shares: int = 1
    started: bool = False
    is_lazy: bool = False
    is_starting: bool = True  # whether the task under way is off the clock
    alive: bool = True
    pending: list[Finding] = field(default_factory=list)  # of earlier runs, yet to be replayed
    replays: bool = False  # whether it is the one that replays its backend's stored findings
    queued: dict[str, Waiting] = field(default_factory=dict)  # yet to be handed over
    rechecks: dict[str, Case] = field(default_factory=dict)  # witnesses, yet to be replayed
    cross_checks: tuple[str, ...] = ()  # the ids in the task under way
    has_unsettled: bool | None = None  # in the queue, as of its last report; None until asked

    @property
    def is_ready(self) -> bool:
        return self.started and not (self.pending or self.is_lazy)

    @property
    def is_late(self) -> bool:
        return self.alive and not self.is_ready

    def take(self, report: Report, *, is_searching: bool) -> None:
        """Notes that the task under way is done, and what is left."""
        if not self.is_starting:
            spent = time.monotonic() - (self.busy_since or 0)
            self.seconds += spent
            if report.has_rechecked and not is_searching:
                self.recheck_seconds += spent
            self.queued = {}
        self.busy_since, self.cross_checks, self.has_unsettled = None, (), None
        self.is_lazy = report.is_lazy
        self.is_minimizing, self.has_work = report.is_minimizing, report.has_work
        self.positions = range(max(report.position, self.positions.start), self.positions.stop)
        self.pending = [f for f in self.pending if f.id not in report.conclusions.rechecked]
        self.rechecks = {
            key: case for key, case in self.rechecks.items() if key not in report.losses
        }


TaskFor = Callable[[_Lane], Task | None]


class Campaign:
    # Once it has been executed:
    assessment: Assessment
    causes: list[Cause]
    pending: list[Finding]

    def __init__(self, options: Options, watcher: Watcher) -> None:
        self.options, self.watcher = options, watcher
        self.run = Run(uuid.uuid4().hex, now(), options.seed, options.targets[0].device)
        self.run.fail_on = options.fail_on
        self.run.backends = {target.name: Tally() for target in options.targets}
        self.phase, self.phase_started, self.phase_seconds = "starting", time.monotonic(), inf
        self.interrupted = False
        self._lanes: dict[str, _Lane] = {}

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.phase_started

    def execute(self) -> None:
        """Ctrl-C and SIGTERM end it early, and in task."""
        options = self.options
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "interrupted", True))
        with Store(options.store, create=True) as store:  # fails before anything is started
            is_first_run = not (options.known.faults or store.runs() or store.findings())
        self._host = self._make_host(is_first_run)
        try:
            with Store(options.store) as store:
                self.recording = Recording(
                    store, self.run, options.known, self.watcher.announce, required=options.required
                )
                self.ledger = self.recording.ledger
                self._phase("starting", inf, self._starting_task)
                if not (options.required and self.run.problems):
                    self._search()
                self.assessment = self.recording.conclude(
                    options.targets,
                    has_searched=self.phase != "starting",
                    is_timed=options.cases is None and not self.interrupted,
                    finished=not self.interrupted,
                )
                self.causes, self.pending = self.ledger.causes(), self.ledger.pending.all()
        finally:
            self._host.close()

    def _make_host(self, is_first_run: bool) -> Host:
        options, count = self.options, len(self.options.targets)
        clean_up = partial(close_lanes, self.run.id)
        on_accelerator = options.targets[0].is_accelerator
        cluster = options.scheduler and DaskHost(
            options.scheduler, options.jobs, perform, clean_up, on_accelerator=on_accelerator
        )
        slots = cluster.slots if cluster else 1 if on_accelerator else options.jobs or cores()
        copies = ceil(slots / count)
        is_narrowed = options.space.near or options.space.transformed == 1
        may_look_first = is_first_run and options.cases is None and not is_narrowed
        for target in options.targets:
            for copy in range(copies):
                if options.cases is None:
                    start = len(self._lanes) * LANE_SPACING
                    positions = range(start, start + LANE_SPACING)
                else:
                    positions = range(
                        options.cases * copy // copies, options.cases * (copy + 1) // copies
                    )
                setup = Setup(
                    f"{self.run.id}/{target.name}/{copy}",
                    target,
                    options.space,
                    options.seed,
                    options.known.exclusions,
                    adaptive=options.cases is None,
                    shares_device=on_accelerator and count > 1,
                    looks_first=may_look_first and target.may_start_lazily and not self._lanes,
                )
                self._lanes[setup.key] = _Lane(setup, positions)
        return cluster or LocalHost(
            slots, list(self._lanes), perform, clean_up, on_accelerator=on_accelerator
        )

    def _search(self) -> None:
        options = self.options
        self._phase("searching", options.seconds or inf, self._searching_task, self._early_seconds)
        self.run.seconds = round(self.elapsed, 3)
        again = options.seconds or max(60.0, self.run.seconds)
        limit = again if options.minimize_seconds is None else options.minimize_seconds
        self._phase("minimizing", limit, self._minimizing_task)

    @property
    def _early_seconds(self) -> float:
        """How much of the search time the lanes have had while others were starting."""
        return sum(lane.seconds for lane in self._lanes.values()) / self._host.slots

    @property
    def _clock(self) -> float:
        """The search time so far."""
        clocks = {"starting": self._early_seconds, "searching": self.elapsed}
        return clocks.get(self.phase, self.run.seconds)

    def _phase(self, name: str, seconds: float, order_for: TaskFor, already: float = 0.0) -> None:
        self.phase, self.phase_seconds = name, seconds
        self.phase_started = time.monotonic() - already
        while True:
            news = self._news()
            lanes = [lane for lane in self._lanes.values() if lane.alive]
            lanes.sort(key=lambda lane: _served(lane, news[lane.setup.target.name]))
            if name == "starting":  # one that is under way goes first, and may find something
                lanes.sort(key=lambda lane: not lane.started)
            busy = sum(lane.busy_since is not None for lane in lanes)
            if self.elapsed >= seconds:
                lanes = [lane for lane in lanes if self._is_owed_a_turn(lane)]
            for lane in () if self.interrupted else lanes:
                is_free = busy < self._host.slots and lane.busy_since is None
                if is_free and (task := order_for(lane)):
                    self._submit(lane, task)
                    busy += 1
            if not busy:
                return
            if self.interrupted:
                return self._wind_down()
            self._receive(0.2)
            self.watcher.update(self)

    def _submit(self, lane: _Lane, task: Task) -> None:
        lane.busy_since = time.monotonic()
        lane.cross_checks = tuple(finding.id for finding in task.cross_checks)
        lane.is_starting = self.phase == "starting" and not task.seconds
        self._host.submit(lane.setup.key, task)

    def _is_owed_a_turn(self, lane: _Lane) -> bool:
        """However short the time, each backend gets a few programs in which to compare one."""
        if self.phase == "minimizing":  # or a regression could pass for nothing new
            return bool(lane.rechecks or self._to_replay(lane))
        tally = self.run.backends[lane.setup.target.name]
        tried = tally.programs + tally.excluded + tally.harness_errors
        return self.phase == "searching" and not tally.valid_programs and tried < FEWEST_PROGRAMS

    def _wind_down(self) -> None:
        deadline = time.monotonic() + STOP_SECONDS
        while any(lane.busy_since for lane in self._lanes.values()) and time.monotonic() < deadline:
            self._receive(0.1)
        for lane in self._lanes.values():
            lane.alive, lane.busy_since = False, None

    def _news(self) -> Counter[str]:
        """For each backend, how many findings this run has made or left pending."""
        found = (each for each in map(self.ledger.find, self.ledger.news) if each)
        news = [finding for cause, finding in found if cause.state == "new"]
        return Counter(finding.backend for finding in (*news, *self.ledger.pending.all()))

    def _starting_task(self, lane: _Lane) -> Task | None:
        if lane.is_ready:
            return self._searching_task(lane) if self._may_search_early(lane) else None
        briefing = self.ledger.briefing(lane.setup.target)
        stored = lane.pending[:REPLAYS_IN_A_TASK]
        return Task(lane.setup, positions=lane.positions, briefing=briefing, stored=stored)

    def _may_search_early(self, lane: _Lane) -> bool:
        """Not before its bases have started: the ledger keeps no finding of one that has not."""
        options, target = self.options, lane.setup.target
        if not options.seconds or options.cases or self.run.problems or target.is_accelerator:
            return False
        late = {each.setup.target.name for each in self._lanes.values() if each.is_late}
        half_its_share = options.seconds * self._host.slots / len(self._lanes) / 2
        return (
            bool(late and lane.positions)
            and late.isdisjoint(each.name for each in (target, *target.ancestors))
            and lane.seconds + TASK_SECONDS / 2 < min(EARLY_SECONDS, half_its_share)
        )

    def _to_replay(self, lane: _Lane) -> list[Finding]:
        """The search replays only the findings that it relies on. The rest wait for its end."""
        return self.ledger.unreplayed(lane.setup.target.name) if lane.replays else []

    def _task(self, lane: _Lane, positions: range) -> Task:
        backend = lane.setup.target.name
        taken = {
            key
            for other in self._lanes.values()
            if other.setup.target.name == backend
            for key in other.cross_checks
        }
        foreign = [
            finding
            for _, finding in filter(None, map(self.ledger.find, sorted(self.ledger.news)))
            if finding.is_sure and not finding.history.is_fixed and finding.id not in taken
            if backend not in (finding.backend, *finding.history.others)
        ]
        longest = CLUSTER_TASK_SECONDS if self.options.scheduler else TASK_SECONDS
        if lane.setup.shares_device:  # each gets a turn, however short the time
            longest = min(SHARED_DEVICE_TASK_SECONDS, self.phase_seconds / len(self._lanes))
        seconds = max(0.01, min(longest, self.phase_seconds - self.elapsed))
        briefing = self.ledger.briefing(lane.setup.target)
        work = (briefing, lane.pending, foreign, lane.queued, lane.rechecks)
        return Task(lane.setup, seconds, self._clock, positions, *work)

    def _searching_task(self, lane: _Lane) -> Task | None:
        if not lane.positions:
            return None
        left = (self.options.seconds or inf) - self._clock
        return replace(self._task(lane, lane.positions), seconds_left=left)

    def _minimizing_task(self, lane: _Lane) -> Task | None:
        task = self._task(lane, lane.positions[:0])
        task.stored = [*task.stored, *self._to_replay(lane)[:REPLAYS_IN_A_TASK]]
        allowed = max(LEAST_RECHECK_SECONDS, RECHECK_SHARE * self.phase_seconds)
        may_recheck = (lane.has_work or lane.queued) and (
            lane.recheck_seconds < allowed or self._has_unsettled(lane)
        )
        is_asked = task.cross_checks or task.stored or task.rechecks
        return task if lane.is_minimizing or is_asked or may_recheck else None

    def _has_unsettled(self, lane: _Lane) -> bool:
        if lane.has_unsettled is None:
            lane.has_unsettled = self.recording.has_unsettled(lane.setup.target.name)
        return lane.has_unsettled

    def _receive(self, timeout: float) -> None:
        for key, answer in self._host.collect(timeout):
            report = answer if isinstance(answer, Report) else Report(problem=answer)
            lane = self._lanes[key]
            backend = lane.setup.target.name
            lane.take(report, is_searching=self.phase != "minimizing")
            if report.is_first:
                lane.pending += self.ledger.pending.orphans(key)
            if not (lane.started or report.problem):
                self._welcome(lane, report)
            self.recording.add(key, backend, report)
            if report.lacking:
                lane.rechecks |= self.ledger.support[backend].to_recheck(report.lacking)
            if report.problem:
                lane.alive = False
                self.recording.add_loss(backend, report, had_started=lane.started)
        self.recording.save(self.elapsed if self.phase == "searching" else self.run.seconds)

    def _welcome(self, lane: _Lane, report: Report) -> None:
        """A backend's first lane takes up what earlier runs have left."""
        target = lane.setup.target
        is_first = not any(o.started and o.setup.target == target for o in self._lanes.values())
        lane.started, lane.shares, lane.replays = True, report.shares, is_first
        if report.has_nothing_to_draw:
            lane.positions = range(0)
        if is_first:
            self.recording.open(target, report)
            lane.pending = [f for f in self.ledger.pending.all() if f.backend == target.name]
            lane.queued = self.recording.left_over(target.name)


def _served(lane: _Lane, news: int) -> float:
    """Time had, against time deserved. A fruitful backend deserves up to four times more."""
    fruitfulness = news / (news + 1 + lane.seconds / 5)  # from 0 to 1; it fades with time
    return lane.seconds / (lane.shares * (1 + 3 * fruitfulness))
