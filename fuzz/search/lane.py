"""A lane: one backend's search and triage, with a worker of its own. It keeps one core busy.

The campaign gives a lane short tasks, and the lane reports after each. A task holds all that
is needed to set the lane up, so one that was lost can be started anywhere.
"""

import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import inf

from poolfuzz.backends.registry import Unavailable
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import symptom
from poolfuzz.findings.review.known import Exclusion
from poolfuzz.findings.run import Tally
from poolfuzz.findings.waiting import Waiting
from poolfuzz.fuzz.runtime.contrast import runner_for
from poolfuzz.fuzz.runtime.process import NotInstalled
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import Trial
from poolfuzz.fuzz.search.counting import count_unexplained
from poolfuzz.fuzz.search.line_counter import LineCounter
from poolfuzz.fuzz.search.search import Search, space_for
from poolfuzz.fuzz.search.support import loss
from poolfuzz.fuzz.triage.failure import Failure
from poolfuzz.fuzz.triage.knowledge import Briefing
from poolfuzz.fuzz.triage.report import Report
from poolfuzz.fuzz.triage.triage import Triage
from poolfuzz.strategies.programs import Space

TRIAGE_SHARE = 0.15  # of the search's time; the rest of the backlog waits for the end
FIRST_SEARCH_SECONDS = 2.0  # so that triage has a choice of failures, and can take the smallest
FIRST_LOOK_SECONDS = 1.5


@dataclass(frozen=True)
class Setup:
    key: str  # unique to the campaign and the lane
    target: Target
    space: Space
    seed: int
    exclusions: tuple[Exclusion, ...]
    adaptive: bool
    shares_device: bool  # then the worker lives only as long as a task
    looks_first: bool = False  # for a first cause, before all of the framework has loaded


@dataclass
class Task:
    setup: Setup
    seconds: float = 0.0
    clock: float = 0.0  # the search time so far
    positions: range = range(0)  # of the programs to search
    briefing: Briefing = field(default_factory=Briefing)
    stored: list[Finding] = field(default_factory=list)  # to replay, however long that takes
    cross_checks: list[Finding] = field(default_factory=list)  # other backends' findings
    queued: dict[str, Waiting] = field(default_factory=dict)  # what an earlier run has left
    rechecks: dict[str, Case] = field(default_factory=dict)  # witnesses of what now seems to lack
    seconds_left: float = inf  # of the whole search


@contextmanager
def _contained(report: Report) -> Iterator[None]:
    """A fault of ours on one case is reported as ours, and does not cost the rest of the night."""
    try:
        yield
    except (Unavailable, BadInput):
        raise
    except Exception:
        report.tally.harness_errors += 1
        report.tally.harness_error = traceback.format_exc()


def _is_loud(finding: Finding) -> bool:
    """A silent wrong result does the most harm, so it is looked for elsewhere first."""
    return symptom(finding.check, finding.signature) != "wrong result"


class Lane:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.runner = runner_for(setup.target, lazy=setup.looks_first)
        try:
            self.runner.start()
        except Unavailable:
            self.runner.close()
            raise
        device, versions = setup.target.device, self.runner.worker.versions
        exclusions = [
            e for e in setup.exclusions if e.scope.covers(setup.target.name, device, versions)
        ]
        self.triage = Triage(self.runner, setup.key.partition("/")[0])
        space = space_for(self.runner.backend, setup.space, exclusions)
        self.search = Search(
            self.runner, self.triage, space, setup.seed, exclusions, adaptive=setup.adaptive
        )
        self.lines = LineCounter(self.runner)
        self._searching = self._triaging = 0.0

    def work(self, task: Task, report: Report) -> None:
        triage, search = self.triage, self.search
        triage.learn(task.briefing, task.stored)
        triage.resume(task.queued)
        search.chooser.tally, search.deadline = report.tally, time.monotonic() + task.seconds_left
        report.tally.families = sorted({OPERATORS[op].family for op in search.space.weights})
        report.tally.versions = self.runner.worker.versions
        report.shares = self.setup.target.budget.shares
        report.has_nothing_to_draw = not search.space.weights
        search.chooser.position = task.positions.start
        if self.runner.worker.is_lazy:
            self._finish_lazy_start(report)
        for key, witness in task.rechecks.items():
            report.losses[key] = None  # so that it is not tried again if this raises
            with _contained(report):
                report.losses[key] = loss(self.runner, witness)
        foreign, started = sorted(task.cross_checks, key=_is_loud), time.monotonic()
        while (elapsed := time.monotonic() - started) < task.seconds:
            may_search = (
                search.chooser.position in task.positions and not report.has_nothing_to_draw
            )
            if task.positions and not may_search:
                break  # what is left belongs to --minimize-time
            if triage.examiner.conclusions.found and not self.setup.shares_device:
                break  # it is announced at once
            is_due = triage.is_urgent or self._triaging < TRIAGE_SHARE * (
                self._searching + self._triaging - FIRST_SEARCH_SECONDS
            )
            if (triage.has_work or foreign) and (is_due or not may_search):
                # A finding of another backend is a minimal case for free, if it fails here too.
                can_wait = triage.is_minimizing and self.setup.target.budget.picks_programs
                is_busy = triage.is_urgent or (can_wait and all(map(_is_loud, foreign[:1])))
                with _contained(report):
                    if foreign and not is_busy:
                        self._replay_foreign(foreign.pop(0), task.clock + elapsed, report)
                    else:
                        triage.step()
                self._triaging += time.monotonic() - started - elapsed
            elif may_search:
                with _contained(report):
                    self._search_once(task.clock + elapsed, report.tally)
            else:
                break
        if self.setup.shares_device:
            self.runner.worker.stop()

    def _finish_lazy_start(self, report: Report) -> None:
        """In two tasks, so that what the first has found is announced before the second."""
        if not report.is_first:
            self.runner.worker.is_lazy = False
            return self.runner.start()
        report.is_lazy, triage, started = True, self.triage, time.monotonic()
        plain = replace(self.search.space.small, transforms=())
        while plain.weights and not triage.examiner.conclusions.found:
            if time.monotonic() - started > FIRST_LOOK_SECONDS * (1 + triage.has_work):
                break
            with _contained(report):
                if triage.has_work:
                    triage.step()
                else:
                    self._search_once(0.0, report.tally, plain)

    def _search_once(self, clock: float, tally: Tally, space: Space | None = None) -> None:
        wall, host, framework = (
            time.monotonic(),
            time.thread_time(),
            self.runner.usage.framework_seconds,
        )
        self.search.step(clock, space)
        tally.seconds += (spent := time.monotonic() - wall)
        tally.host_cpu_seconds += time.thread_time() - host
        tally.framework_cpu_seconds += self.runner.usage.framework_seconds - framework
        self._searching += spent

    def _replay_foreign(self, finding: Finding, clock: float, report: Report) -> None:
        key, case = finding.id, finding.case
        report.cross_checks[key] = "unavailable"  # so that it is not tried again if this raises
        verdict = self.runner.replay(Trial(case, finding.earlier))
        is_blind = not self.runner.backend.traits.has_values and bool(finding.excerpt)
        report.cross_checks[key] = "unsupported" if is_blind and not verdict.case else verdict.brief
        if verdict.case and self.search.covers(verdict.case):
            self.triage.add(Failure.of(self.runner, verdict, clock, verdict.earlier))


_LANES: dict[str, Lane] = {}
_ACCELERATOR = threading.Lock()  # on a Dask worker, several lanes share one process


def perform(task: Task) -> Report:
    """Carries out a task in this process. Nothing is raised: trouble is part of the report."""
    if not task.setup.target.is_accelerator:
        return _perform(task)
    with _ACCELERATOR:
        for lane in _LANES.values():
            if lane.setup.key != task.setup.key and lane.setup.target.is_accelerator:
                lane.runner.worker.stop()
        return _perform(task)


def _perform(task: Task) -> Report:
    report, key = Report(position=task.positions.start), task.setup.key
    try:
        if key not in _LANES:
            _LANES[key], report.is_first = Lane(task.setup), True
        _LANES[key].work(task, report)
    except (Unavailable, BadInput) as error:
        report.problem, report.is_missing = str(error), isinstance(error, NotInstalled)
    except Exception:
        report.problem = f"a fault in poolfuzz itself:\n{traceback.format_exc()}"
    if lane := _LANES.get(key):
        report.position = max(report.position, lane.search.chooser.position)
        lane.triage.tell(report)
        lane.search.support.tell(report)
        lane.lines.count(report.tally)
        while report.conclusions.unexplained:
            count_unexplained(report.tally, report.conclusions.unexplained.pop())
    return report


def close_lanes(prefix: str) -> None:
    for key in [key for key in _LANES if key.startswith(prefix)]:
        lane = _LANES.pop(key)
        lane.triage.examiner.bases.close()
        lane.runner.close()
