"""A campaign: gets the lanes ready, shares out the search time, then finishes the minimization."""

import signal
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil, inf
from pathlib import Path
from typing import Protocol

from poolfuzz.cases.model import Case
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import Priority
from poolfuzz.findings.known import Known
from poolfuzz.findings.run import Run, Tally
from poolfuzz.findings.store import Queued, Store, now
from poolfuzz.findings.waiting import Waiting
from poolfuzz.fuzz.runtime.hosts import DaskHost, Host, LocalHost
from poolfuzz.fuzz.runtime.process import cores
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.lane import Order, Setup, close_lanes, perform
from poolfuzz.fuzz.search.problems import FEWEST_PROGRAMS, of_harness, of_search
from poolfuzz.fuzz.triage.ledger import Ledger
from poolfuzz.fuzz.triage.report import Report
from poolfuzz.reports.assessment import Assessment, assess, unsettled
from poolfuzz.reports.wording import counted
from poolfuzz.strategies.programs import Space

ORDER_SECONDS = 1.0
CLUSTER_ORDER_SECONDS = 1.8  # each costs several round trips; one ends within STOP_SECONDS
SHARED_DEVICE_ORDER_SECONDS = 60.0  # each such order starts a runtime
EARLY_SECONDS = 4.0  # of its search that a lane may have while others are starting
STOP_SECONDS = 2.0  # for orders under way, after an interruption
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
    def announce(self, finding: Finding) -> None: ...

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
    is_cold: bool = False
    is_starting: bool = True  # whether the order under way is off the clock
    alive: bool = True
    stored: list[Finding] = field(default_factory=list)  # yet to be replayed
    queued: dict[str, Waiting] = field(default_factory=dict)  # yet to be handed over
    doubted: dict[str, Case] = field(default_factory=dict)  # witnesses, yet to be replayed
    foreign: tuple[str, ...] = ()  # the ids in the order under way
    has_unsettled: bool | None = None  # in the queue, as of its last report; None until asked

    @property
    def is_ready(self) -> bool:
        return self.started and not (self.stored or self.is_cold)

    @property
    def is_late(self) -> bool:
        return self.alive and not self.is_ready


OrderFor = Callable[[_Lane], Order | None]


class Campaign:
    assessment: Assessment  # once it has been executed

    def __init__(self, options: Options, watcher: Watcher) -> None:
        self.options, self.watcher = options, watcher
        self.run = Run(uuid.uuid4().hex, now(), options.seed, options.targets[0].device)
        self.run.fail_on = options.fail_on
        self.run.backends = {target.name: Tally() for target in options.targets}
        self.phase, self.phase_started, self.phase_seconds = "starting", time.monotonic(), inf
        self.interrupted = False
        self._lanes: dict[str, _Lane] = {}
        self._opened: set[str] = set()
        self._saved_at = 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.phase_started

    def execute(self) -> None:
        """Ctrl-C and SIGTERM end it early, and in order."""
        options = self.options
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "interrupted", True))
        with Store(options.store, create=True) as store:  # fails before anything is started
            is_first_run = not (options.known.faults or store.runs() or store.findings())
        self._host = self._make_host(is_first_run)
        try:
            with Store(options.store) as self._store:
                self.ledger = Ledger(self._store, options.known, self.run, self.watcher.announce)
                self._phase("starting", inf, self._starting_order)
                if not (options.required and self.run.problems):
                    self._search()
                self._conclude()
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
                    looks_first=may_look_first and target.may_start_cold and not self._lanes,
                )
                self._lanes[setup.key] = _Lane(setup, positions)
        return cluster or LocalHost(
            slots, list(self._lanes), perform, clean_up, on_accelerator=on_accelerator
        )

    def _search(self) -> None:
        options = self.options
        self._phase("searching", options.seconds or inf, self._searching_order, self._early_seconds)
        self.run.seconds = round(self.elapsed, 3)
        again = options.seconds or max(60.0, self.run.seconds)
        limit = again if options.minimize_seconds is None else options.minimize_seconds
        self._phase("minimizing", limit, self._minimizing_order)

    @property
    def _early_seconds(self) -> float:
        """How much of the search time the lanes have had while others were starting."""
        return sum(lane.seconds for lane in self._lanes.values()) / self._host.slots

    @property
    def _clock(self) -> float:
        """The search time so far."""
        clocks = {"starting": self._early_seconds, "searching": self.elapsed}
        return clocks.get(self.phase, self.run.seconds)

    def _phase(self, name: str, seconds: float, order_for: OrderFor, already: float = 0.0) -> None:
        self.phase, self.phase_seconds = name, seconds
        self.phase_started = time.monotonic() - already
        while True:
            lanes = sorted((lane for lane in self._lanes.values() if lane.alive), key=self._served)
            if name == "starting":  # one that is under way goes first, and may find something
                lanes.sort(key=lambda lane: not lane.started)
            busy = sum(lane.busy_since is not None for lane in lanes)
            if self.elapsed >= seconds:
                lanes = [lane for lane in lanes if self._is_owed_a_turn(lane)]
            for lane in () if self.interrupted else lanes:
                if (
                    busy < self._host.slots
                    and lane.busy_since is None
                    and (order := order_for(lane))
                ):
                    lane.busy_since, lane.foreign, busy = (
                        time.monotonic(),
                        tuple(finding.id for finding in order.foreign),
                        busy + 1,
                    )
                    lane.is_starting = name == "starting" and not order.seconds
                    self._host.submit(lane.setup.key, order)
            if not busy:
                return
            if self.interrupted:
                return self._wind_down()
            self._receive(0.2)
            self.watcher.update(self)

    def _is_owed_a_turn(self, lane: _Lane) -> bool:
        """However short the time, each backend gets a few programs in which to compare one."""
        if self.phase == "minimizing":  # or lost support could pass for nothing new
            return bool(lane.doubted)
        tally = self.run.backends[lane.setup.target.name]
        tried = tally.programs + tally.excluded + tally.harness_errors
        return self.phase == "searching" and not tally.valid_programs and tried < FEWEST_PROGRAMS

    def _wind_down(self) -> None:
        deadline = time.monotonic() + STOP_SECONDS
        while any(lane.busy_since for lane in self._lanes.values()) and time.monotonic() < deadline:
            self._receive(0.1)
        for lane in self._lanes.values():
            lane.alive, lane.busy_since = False, None

    def _served(self, lane: _Lane) -> float:
        """Time had, against time deserved. A fruitful backend deserves up to four times more."""
        found = sum(
            finding.backend == lane.setup.target.name and finding.state == "new"
            for finding in self.ledger.findings.values()
            if finding.id in self.ledger.changed or not finding.minimized
        )
        fruitfulness = found / (found + 1 + lane.seconds / 5)  # from 0 to 1; it fades with time
        return lane.seconds / (lane.shares * (1 + 3 * fruitfulness))

    def _starting_order(self, lane: _Lane) -> Order | None:
        if lane.is_ready:
            return self._searching_order(lane) if self._may_search_early(lane) else None
        known, stored = self._known(lane), lane.stored[:20]
        return Order(lane.setup, positions=lane.positions, known=known, stored=stored)

    def _may_search_early(self, lane: _Lane) -> bool:
        """Not before its own known faults and its bases' are replayed: they judge its failures."""
        options, target = self.options, lane.setup.target
        if not options.seconds or options.cases or self.run.problems or target.is_accelerator:
            return False
        late = {each.setup.target.name for each in self._lanes.values() if each.is_late}
        half_its_share = options.seconds * self._host.slots / len(self._lanes) / 2
        return (
            bool(late and lane.positions)
            and late.isdisjoint(each.name for each in (target, *target.ancestors))
            and lane.seconds + ORDER_SECONDS / 2 < min(EARLY_SECONDS, half_its_share)
        )

    def _known(self, lane: _Lane) -> list[Finding]:
        target = lane.setup.target
        return self.ledger.standing(*(each.name for each in (target, *target.ancestors)))

    def _order(self, lane: _Lane, positions: range) -> Order:
        backend = lane.setup.target.name
        taken = {
            key
            for other in self._lanes.values()
            if other.setup.target.name == backend
            for key in other.foreign
        }
        foreign = [
            finding
            for finding in self.ledger.findings.values()
            if finding.id in self.ledger.changed
            and finding.is_sure
            and finding.state != "fixed"
            and backend not in (finding.backend, *finding.others)
            and finding.id not in taken
        ]
        longest = CLUSTER_ORDER_SECONDS if self.options.scheduler else ORDER_SECONDS
        if lane.setup.shares_device:  # each gets a turn, however short the time
            longest = min(SHARED_DEVICE_ORDER_SECONDS, self.phase_seconds / len(self._lanes))
        seconds = max(0.01, min(longest, self.phase_seconds - self.elapsed))
        work = (self._known(lane), lane.stored, foreign, lane.queued, lane.doubted)
        return Order(lane.setup, seconds, self._clock, positions, *work)

    def _searching_order(self, lane: _Lane) -> Order | None:
        if not lane.positions:
            return None
        left = (self.options.seconds or inf) - self._clock
        return replace(self._order(lane, lane.positions), seconds_left=left)

    def _minimizing_order(self, lane: _Lane) -> Order | None:
        order = self._order(lane, lane.positions[:0])
        allowed = max(LEAST_RECHECK_SECONDS, RECHECK_SHARE * self.phase_seconds)
        may_recheck = (lane.has_work or lane.queued) and (
            lane.recheck_seconds < allowed or self._has_unsettled(lane)
        )
        is_asked = order.foreign or order.stored or order.doubted
        return order if lane.is_minimizing or is_asked or may_recheck else None

    def _has_unsettled(self, lane: _Lane) -> bool:
        """Whether failures in the queue are all that would keep the run from being green."""
        if lane.has_unsettled is None:
            findings = list(self.ledger.findings.values())
            lane.has_unsettled = not self._is_red() and bool(
                unsettled(self._queue(lane.setup.target.name), findings)
            )
        return lane.has_unsettled

    def _is_red(self, backend: str | None = None) -> bool:
        causes = (c for c in self.ledger.causes() if backend is None or backend in c.backends)
        return any(cause.is_alarming(self.run.fail_on) for cause in causes)

    def _queue(self, *backends: str) -> list[Queued]:
        queue = self._store.queue()
        return [
            each for each in queue if each.backend in backends and each.device == self.run.device
        ]

    def _resumed(self, backend: str) -> dict[str, Waiting]:
        """What earlier runs have left. A lane takes the last first, so the unsettled go there."""
        queue = self._queue(backend)
        urgent = {entry.id for entry in unsettled(queue, list(self.ledger.findings.values()))}
        return {e.id: e.failure for e in sorted(queue, key=lambda entry: entry.id in urgent)}

    def _receive(self, timeout: float) -> None:
        for key, answer in self._host.collect(timeout):
            report = answer if isinstance(answer, Report) else Report(problem=answer)
            lane = self._lanes[key]
            backend = lane.setup.target.name
            if not lane.is_starting:
                lane.seconds += (spent := time.monotonic() - (lane.busy_since or 0))
                lane.recheck_seconds += spent * (
                    self.phase == "minimizing" and report.has_rechecked
                )
                lane.queued = {}
            lane.busy_since, lane.foreign, lane.is_cold = None, (), report.is_cold
            lane.has_unsettled = None
            lane.is_minimizing, lane.has_work = report.is_minimizing, report.has_work
            lane.positions = range(max(report.position, lane.positions.start), lane.positions.stop)
            lane.stored = [finding for finding in lane.stored if finding.id not in report.stored]
            self.run.backends[backend].add(report.tally)
            if report.is_first:
                lane.stored += self.ledger.orphans(key)
            if not (lane.started or report.problem):
                self._welcome(lane, report)
            self.ledger.record(key, backend, report)
            lane.doubted = {k: case for k, case in lane.doubted.items() if k not in report.losses}
            if report.lacking:
                lane.doubted |= self.ledger.witnesses[backend].doubt(report.lacking)
            if report.problem:
                self._lose(lane, report)
        if time.monotonic() - self._saved_at > 2:
            self._saved_at = time.monotonic()
            running = (
                replace(self.run, seconds=self.elapsed) if self.phase == "searching" else self.run
            )
            self._store.put_run(running)

    def _welcome(self, lane: _Lane, report: Report) -> None:
        lane.started, lane.shares = True, report.shares
        backend, versions = lane.setup.target.name, report.tally.versions
        if report.has_nothing_to_draw:
            lane.positions = range(0)
            tally = self.run.backends[backend]
            tally.reason = "it has none of the chosen operators, dtypes and transforms"
            tally.is_excused = not self.options.required
        if backend not in self._opened:
            self._opened.add(backend)
            lane.stored = self.ledger.open(lane.setup.target, versions)
            lane.queued = self._resumed(backend)
            self.run.exclusions += [
                exclusion.describe(backend)
                for exclusion in self.options.known.exclusions
                if exclusion.scope.covers(backend, self.run.device, versions)
            ]

    def _lose(self, lane: _Lane, report: Report) -> None:
        lane.alive = False
        name = lane.setup.target.name
        tally = self.run.backends[name]
        tally.reason = report.problem
        if not lane.started:
            tally.status = "unavailable"
        tally.is_excused = not lane.started and report.is_missing and not self.options.required
        problem = f"{name}: {report.problem}"
        if not tally.is_excused and problem not in self.run.problems:
            self.run.problems.append(problem)

    def _problems(self, target: Target) -> Iterator[str]:
        tally = self.run.backends[target.name]
        is_told = any(problem.startswith(f"{target.name}:") for problem in self.run.problems)
        if self.phase != "starting" and not (tally.is_excused or is_told):
            # A hang is slow too, but then the run has something to say.
            findings = self.ledger.findings.values()
            has_pending = any(f.backend == target.name and not f.minimized for f in findings)
            has_news = has_pending or self._is_red(target.name)
            may_be_slow = self.options.cases is not None or self.interrupted or has_news
            yield from of_search(tally, compiles=target.backend.compiles, may_be_slow=may_be_slow)
        yield from of_harness(tally)

    def _notices(self, backend: str) -> Iterator[str]:
        ledger = self.ledger
        own = {each.id for each in ledger.findings.values() if each.backend == backend}
        if count := len(own & ledger.unsupported):
            yield f"{counted(count, 'known finding')} could not be replayed: unsupported"
        if count := len(own & ledger.lucky):
            passed = f"{counted(count, 'finding')} of a crash or an unsteady fault passed"
            yield f"{passed}, which is no fix until the code under test changes"

    def _conclude(self) -> None:
        run = self.run
        self.ledger.conclude()
        for target in self.options.targets:
            run.problems += [f"{target.name}: {problem}" for problem in self._problems(target)]
            run.notices += [f"{target.name}: {notice}" for notice in self._notices(target.name)]
        if not run.comparisons and not run.problems:
            run.problems.append("nothing was compared on any backend")
        queue = self._queue(*(name for name, tally in run.backends.items() if not tally.is_excused))
        for entry in queue:
            run.backends[entry.backend].waiting += 1
        findings = list(self.ledger.findings.values())
        run.fixed = [finding.id for finding in findings if finding.state == "fixed"]
        run.finished = not self.interrupted
        self._store.put_run(run)
        self.assessment = assess([run], findings, queue)
