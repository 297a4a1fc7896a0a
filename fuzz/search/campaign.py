"""A campaign's schedule: which lane gets which task, and when. recording.py keeps the results.

There are three phases, each with a method that makes its tasks:

1. Starting. Each lane starts its worker, and replays what earlier runs have left pending.
2. Searching. The lanes share the time, and triage their failures as they go.
3. Minimizing. They finish that triage, and replay the stored findings.

A timed campaign has one deadline, which counts from when its workers have started: the time of the
search, that for minimizing, and one timeout. A call that began in time can so still be told from a
hang. Whatever is unfinished then is cut short, and is a problem of the run.
"""

import signal
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from math import ceil, inf
from typing import Literal, Protocol

from poolfuzz.cases.model.case import Case
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Run, Tally
from poolfuzz.findings.storage.store import Store, now
from poolfuzz.fuzz.runtime.hosts import DaskHost, Host, Interim, LocalHost
from poolfuzz.fuzz.runtime.quota import cores
from poolfuzz.fuzz.search.lane import Setup, Task, close_lanes, perform
from poolfuzz.fuzz.search.lane_state import LaneState
from poolfuzz.fuzz.search.options import Options
from poolfuzz.fuzz.search.problems import FEWEST_PROGRAMS, cut_short
from poolfuzz.fuzz.search.recording import Recording
from poolfuzz.fuzz.triage.report import Report
from poolfuzz.reports.assessment import Assessment

TASK_SECONDS = 1.0  # short, so that time is shared evenly and findings spread between lanes
CLUSTER_TASK_SECONDS = 1.8  # longer for the round trips, but still within STOP_SECONDS
SHARED_DEVICE_TASK_SECONDS = 60.0  # each such task starts a runtime
EARLY_SECONDS = 4.0  # of its search that a lane may have while others are starting
STOP_SECONDS = 2.0  # for tasks under way, after an interruption
REPLAYS_IN_A_TASK = 20
LANE_SPACING = 2**40  # between the positions at which lanes start
# After the search, each lane checks failures that look like known ones for this share of the time.
RECHECK_SHARE, LEAST_RECHECK_SECONDS = 0.05, 10.0


class Watcher(Protocol):
    """Is told of each new finding, and is shown the campaign several times a second."""

    def announce(self, cause: Cause, finding: Finding) -> None: ...

    def update(self, campaign: "Campaign") -> None: ...


Phase = Literal["starting", "searching", "minimizing"]
TaskFor = Callable[[LaneState], Task | None]  # None if the phase has no work for the lane


class Campaign:
    """One run of the search on some backends. Call `execute` once, and then read the results."""

    # Once it has been executed:
    assessment: Assessment
    causes: list[Cause]
    pending: list[Finding]

    def __init__(self, options: Options, watcher: Watcher) -> None:
        self.options, self.watcher = options, watcher
        self.run = Run(uuid.uuid4().hex, now(), options.seed, options.targets[0].device)
        self.run.fail_on = options.fail_on
        self.run.backends = {target.name: Tally() for target in options.targets}
        self.phase: Phase = "starting"
        self.phase_started = time.monotonic()
        self.phase_seconds = inf
        self.interrupted = False
        self.deadline = inf  # a reading of time.monotonic()
        # Each backend and case that was slow to finish, for the watcher to take out and show.
        self.long_calls: list[tuple[str, Case]] = []
        self._lanes: dict[str, LaneState] = {}

    @property
    def elapsed(self) -> float:
        """The seconds that the current phase has had."""
        return time.monotonic() - self.phase_started

    def execute(self) -> None:
        """Runs the phases, and stores the results.

        It takes over Ctrl-C and SIGTERM, so it must run in the main thread. Either of them, or
        setting `interrupted`, ends it early with what it has found. A backend's trouble is not
        raised, but listed in `run.problems`.
        """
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
                self._run_phase("starting", inf, self._starting_task)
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
        """Plans the lanes, and returns the cluster or the local processes that will run them."""
        options = self.options
        clean_up = partial(close_lanes, self.run.id)
        on_accelerator = options.targets[0].is_accelerator
        if options.scheduler:
            cluster = DaskHost(
                options.scheduler, options.jobs, perform, clean_up, on_accelerator=on_accelerator
            )
            self._plan_lanes(cluster.slots, is_first_run)
            return cluster
        slots = 1 if on_accelerator else options.jobs or cores()
        self._plan_lanes(slots, is_first_run)
        return LocalHost(slots, list(self._lanes), perform, clean_up, on_accelerator=on_accelerator)

    def _plan_lanes(self, slots: int, is_first_run: bool) -> None:
        """Gives every backend equally many lanes, enough to fill the slots.

        With `cases`, a backend's lanes divide the first positions among them, so that the same
        programs are run with any number of jobs. On a first run, the first lane starts lazily.
        """
        options, cases = self.options, self.options.cases
        copies = ceil(slots / len(options.targets))
        is_narrowed = options.space.near or options.space.transformed == 1
        may_start_lazily = is_first_run and cases is None and not is_narrowed
        for number, (target, copy) in enumerate(product(options.targets, range(copies))):
            if cases is None:
                positions = range(number * LANE_SPACING, (number + 1) * LANE_SPACING)
            else:
                positions = range(cases * copy // copies, cases * (copy + 1) // copies)
            setup = Setup(
                f"{self.run.id}/{target.name}/{copy}",
                target,
                options.space,
                options.seed,
                options.known.exclusions,
                adaptive=cases is None,
                shares_device=target.is_accelerator and len(options.targets) > 1,
                starts_lazily=may_start_lazily and target.may_start_lazily and number == 0,
            )
            self._lanes[setup.key] = LaneState(setup, positions)

    def _search(self) -> None:
        """Runs the second and the third phase."""
        options = self.options
        self._run_phase(
            "searching", options.seconds or inf, self._searching_task, self._early_seconds
        )
        self.run.seconds = round(self.elapsed, 3)
        as_long_again = options.seconds or max(60.0, self.run.seconds)
        limit = as_long_again if options.minimize_seconds is None else options.minimize_seconds
        self._run_phase("minimizing", limit, self._minimizing_task)
        for lane in self._lanes.values() if self._is_past_deadline else ():
            if lane.alive and self._is_owed_a_turn(lane):
                self._give_up(lane, "the replay of stored findings")

    def _set_deadline(self) -> None:
        """Sets the deadline of a timed campaign, once all its lanes have started."""
        options = self.options
        has_started = all(lane.started for lane in self._lanes.values() if lane.alive)
        if options.has_deadline and options.seconds and has_started and self.deadline == inf:
            after = (
                options.seconds if options.minimize_seconds is None else options.minimize_seconds
            )
            seconds = options.seconds - self._early_seconds + after + options.targets[0].timeout
            self.deadline = time.monotonic() + seconds

    @property
    def _is_past_deadline(self) -> bool:
        return time.monotonic() > self.deadline

    def _give_up(self, lane: LaneState, work: str) -> None:
        """Ends a lane whose `work` is unfinished at the deadline, as a problem of the run."""
        lane.alive, lane.busy_since = False, None
        report = Report(problem=cut_short(None, work))
        self.recording.add_loss(lane.backend, report, had_started=True)

    @property
    def _early_seconds(self) -> float:
        """How much of the search time the lanes have had while others were starting."""
        return sum(lane.seconds for lane in self._lanes.values()) / self._host.slots

    @property
    def _clock(self) -> float:
        """The search time so far."""
        clocks = {"starting": self._early_seconds, "searching": self.elapsed}
        return clocks.get(self.phase, self.run.seconds)

    def _run_phase(self, name: Phase, seconds: float, task_for: TaskFor, spent: float = 0) -> None:
        """Hands out tasks and takes in reports, until no lane is busy or gets another task.

        `spent` is the part of the phase's `seconds` that has been used before it begins.
        """
        self.phase, self.phase_seconds = name, seconds
        self.phase_started = time.monotonic() - spent
        while not self.interrupted:
            for lane in self._idle_lanes():
                if self._busy_count < self._host.slots and (task := task_for(lane)):
                    task.seconds_to_deadline = self.deadline - time.monotonic()
                    lane.begin(task, is_on_the_clock=name != "starting" or task.seconds > 0)
                    self._host.submit(lane.setup.key, task)
            if not self._busy_count:
                return
            self._receive(0.2)
            self._set_deadline()
            if time.monotonic() > self.deadline + STOP_SECONDS:  # it is not waiting for a worker
                for lane in self._lanes.values():
                    if lane.busy_since is not None:
                        self._give_up(lane, "its last task")
            self.watcher.update(self)
        self._wind_down()

    @property
    def _busy_count(self) -> int:
        return sum(lane.busy_since is not None for lane in self._lanes.values())

    def _idle_lanes(self) -> list[LaneState]:
        """Returns the lanes that may have a task now, the most deserving first."""
        lanes = [lane for lane in self._lanes.values() if lane.alive and lane.busy_since is None]
        if self._is_past_deadline:
            return []
        news = self._news()
        lanes.sort(key=lambda lane: lane.served(news[lane.backend]))
        if self.phase == "starting":  # one that has started goes first, and may find something
            lanes.sort(key=lambda lane: not lane.started)
        has_time = self.elapsed < self.phase_seconds
        return [lane for lane in lanes if has_time or self._is_owed_a_turn(lane)]

    def _is_owed_a_turn(self, lane: LaneState) -> bool:
        """Whether the lane gets another task although the phase's time is up.

        However short the time, each backend gets a few programs in which to compare one. And all
        stored findings and passed calls are replayed, or a regression could go unnoticed. Only the
        deadline ends both.
        """
        if self.phase == "minimizing":
            return bool(lane.rechecks or self._to_replay(lane))
        tally = self.run.backends[lane.backend]
        tried = tally.programs + tally.excluded + tally.harness_errors
        return self.phase == "searching" and not tally.valid_programs and tried < FEWEST_PROGRAMS

    def _wind_down(self) -> None:
        """Waits briefly for the tasks under way, and gives up on the rest."""
        deadline = time.monotonic() + STOP_SECONDS
        while self._busy_count and time.monotonic() < deadline:
            self._receive(0.1)
        for lane in self._lanes.values():
            lane.busy_since = None

    def _news(self) -> Counter[str]:
        """For each backend, how many findings this run has made or left pending."""
        entries = filter(None, map(self.ledger.find, self.ledger.news))
        news = [finding for cause, finding in entries if cause.state == "new"]
        return Counter(finding.backend for finding in (*news, *self.ledger.pending.all()))

    def _starting_task(self, lane: LaneState) -> Task | None:
        """Returns a task that brings the lane closer to being ready, or an early search."""
        if lane.is_ready:
            return self._searching_task(lane) if self._may_search_early(lane) else None
        briefing = self.ledger.briefing(lane.setup.target)
        stored = lane.pending[:REPLAYS_IN_A_TASK]
        return Task(lane.setup, positions=lane.positions, briefing=briefing, stored=stored)

    def _may_search_early(self, lane: LaneState) -> bool:
        """Whether a ready lane may search for a few seconds while others are starting.

        The backends that it builds on must be ready, since it may find a fault of theirs, and the
        ledger keeps no finding of a backend that has not started.
        """
        options, target = self.options, lane.setup.target
        if not options.seconds or options.cases or self.run.problems or target.is_accelerator:
            return False
        late = {each.backend for each in self._lanes.values() if each.alive and not each.is_ready}
        half_its_share = options.seconds * self._host.slots / len(self._lanes) / 2
        return (
            bool(late and lane.positions)
            and late.isdisjoint(each.name for each in (target, *target.ancestors))
            and lane.seconds + TASK_SECONDS / 2 < min(EARLY_SECONDS, half_its_share)
        )

    def _to_replay(self, lane: LaneState) -> list[Finding]:
        """Returns the stored findings that the search had no need to replay."""
        return self.ledger.unreplayed(lane.backend) if lane.replays else []

    def _to_cross_check(self, backend: str) -> list[Finding]:
        """Returns this run's findings that the backend has not tried, and is not trying now."""
        lanes = [lane for lane in self._lanes.values() if lane.backend == backend]
        under_way = {key for lane in lanes for key in lane.cross_checks}
        return [
            finding
            for _, finding in filter(None, map(self.ledger.find, sorted(self.ledger.news)))
            if finding.is_sure and not finding.history.is_fixed and finding.id not in under_way
            if backend not in (finding.backend, *finding.history.others)
        ]

    def _task(self, lane: LaneState, positions: range) -> Task:
        """Returns a timed task, with all the work that waits for the lane."""
        longest = CLUSTER_TASK_SECONDS if self.options.scheduler else TASK_SECONDS
        if lane.setup.shares_device:  # each gets a turn, however short the time
            longest = min(SHARED_DEVICE_TASK_SECONDS, self.phase_seconds / len(self._lanes))
        return Task(
            lane.setup,
            seconds=max(0.01, min(longest, self.phase_seconds - self.elapsed)),
            clock=self._clock,
            positions=positions,
            briefing=self.ledger.briefing(lane.setup.target),
            stored=lane.pending,
            cross_checks=self._to_cross_check(lane.backend),
            queued=lane.queued,
            rechecks=lane.rechecks,
        )

    def _searching_task(self, lane: LaneState) -> Task | None:
        if not lane.positions:
            return None
        left = (self.options.seconds or inf) - self._clock
        return replace(self._task(lane, lane.positions), seconds_left=left)

    def _minimizing_task(self, lane: LaneState) -> Task | None:
        """Returns a task without a search, or None if the lane has nothing left that is worth one.

        Failures that look like known ones get only RECHECK_SHARE of the time, unless they are all
        that keeps the run from being green.
        """
        task = self._task(lane, lane.positions[:0])
        task.stored = [*task.stored, *self._to_replay(lane)[:REPLAYS_IN_A_TASK]]
        allowed = max(LEAST_RECHECK_SECONDS, RECHECK_SHARE * self.phase_seconds)
        may_recheck = (lane.has_work or lane.queued) and (
            lane.recheck_seconds < allowed or self._has_unsettled(lane)
        )
        is_asked = task.cross_checks or task.stored or task.rechecks
        if lane.is_minimizing or is_asked or may_recheck:
            return task
        # A location changes no verdict, so it gets only the time that is left over.
        unlocated = self.ledger.unlocated(lane.backend)[:1] if lane.replays else []
        return replace(task, seconds=0, unlocated=unlocated) if unlocated else None

    def _has_unsettled(self, lane: LaneState) -> bool:
        if lane.has_unsettled is None:
            lane.has_unsettled = self.recording.has_unsettled(lane.backend, self.options.may_excuse)
        return lane.has_unsettled

    def _receive(self, timeout: float) -> None:
        """Waits up to `timeout` seconds for reports, and records them."""
        for key, answer in self._host.collect(timeout):
            if isinstance(answer, Interim):
                self.long_calls.append((self._lanes[key].backend, answer.news))
                continue
            report = answer if isinstance(answer, Report) else Report(problem=answer)
            lane = self._lanes[key]
            lane.finish(report, is_searching=self.phase != "minimizing")
            if report.is_first:  # if its process was lost, it takes up what that one had pending
                lane.pending += self.ledger.pending.orphans(key)
            if not (lane.started or report.problem):
                self._welcome(lane, report)
            self.recording.add(key, lane.backend, report)
            if report.lacking:
                lane.rechecks |= self.ledger.support[lane.backend].to_recheck(report.lacking)
            if report.problem:
                lane.alive = False
                self.recording.add_loss(lane.backend, report, had_started=lane.started)
        self.recording.save(self.elapsed if self.phase == "searching" else self.run.seconds)

    def _welcome(self, lane: LaneState, report: Report) -> None:
        """Takes a lane's first report. A backend's first lane gets what earlier runs have left."""
        target = lane.setup.target
        is_first = not any(o.started and o.setup.target == target for o in self._lanes.values())
        lane.started = True
        lane.shares = report.shares
        if report.has_nothing_to_draw:
            lane.positions = range(0)
        if is_first:
            lane.replays = True
            self.recording.open(target, report)
            lane.pending = [f for f in self.ledger.pending.all() if f.backend == target.name]
            lane.queued = self.recording.left_over(target.name)
