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
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import symptom
from poolfuzz.findings.review.known import Exclusion
from poolfuzz.findings.waiting import Waiting
from poolfuzz.fuzz.runtime.contrast import runner_for
from poolfuzz.fuzz.runtime.deadline import OutOfTime, supervised
from poolfuzz.fuzz.runtime.hosts import tell_campaign
from poolfuzz.fuzz.runtime.process import NotInstalled
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import Trial
from poolfuzz.fuzz.search.counting import count_unexplained
from poolfuzz.fuzz.search.line_counter import LineCounter
from poolfuzz.fuzz.search.problems import cut_short
from poolfuzz.fuzz.search.search import Search, space_for
from poolfuzz.fuzz.search.support import loss
from poolfuzz.fuzz.triage.failure import Failure
from poolfuzz.fuzz.triage.knowledge import Briefing
from poolfuzz.fuzz.triage.report import Report
from poolfuzz.fuzz.triage.triage import Triage
from poolfuzz.strategies.space import Space

TRIAGE_SHARE = 0.15  # of the search's time; the rest of the backlog waits for the end
KERNEL_TRIAGE_SHARE = 0.5  # a user's function has few causes, and its author is waiting for them
FIRST_SEARCH_SECONDS = 2.0  # so that triage has a choice of failures, and can take the smallest
FIRST_LOOK_SECONDS = 1.5  # of a lazy start; twice this if a failure is being examined


@dataclass(frozen=True)
class Setup:
    """All that is needed to make a lane."""

    key: str  # unique to the campaign and the lane
    target: Target
    space: Space
    seed: int
    exclusions: tuple[Exclusion, ...]
    adaptive: bool  # see Search
    shares_device: bool  # with other lanes; then the worker lives only as long as a task
    starts_lazily: bool = False  # whether it searches before all of the framework has loaded


@dataclass
class Task:
    """A piece of work for a lane. With only a `setup`, it starts the lane and does no more."""

    setup: Setup
    seconds: float = 0.0  # for search, triage and cross-checks; a step may run past it
    clock: float = 0.0  # the search time so far
    positions: range = range(0)  # of the programs to search
    briefing: Briefing = field(default_factory=Briefing)
    stored: list[Finding] = field(default_factory=list)  # to replay, even past `seconds`
    cross_checks: list[Finding] = field(default_factory=list)  # other backends' findings
    queued: dict[str, Waiting] = field(default_factory=dict)  # what an earlier run has left
    rechecks: dict[str, Case] = field(default_factory=dict)  # passed calls; see support.py
    unlocated: list[Cause] = field(default_factory=list)  # each with the finding to locate
    seconds_left: float = inf  # of the whole search
    seconds_to_deadline: float = inf  # then even a call that is under way is cut short


@contextmanager
def _contained(report: Report) -> Iterator[None]:
    """Counts an exception as a fault of poolfuzz, so that one case does not end the whole run.

    Unavailable, BadInput and OutOfTime pass through, since the lane cannot go on after them.
    """
    try:
        yield
    except (Unavailable, BadInput, OutOfTime):
        raise
    except Exception:
        report.tally.harness_errors += 1
        report.tally.harness_error = traceback.format_exc()


def _is_loud(finding: Finding) -> bool:
    """Whether it is anything but a silent wrong result, which is worst and so is tried first."""
    return symptom(finding.check, finding.signature) != "wrong result"


class Lane:
    """A lane's state between its tasks. Making one starts its worker, or raises Unavailable."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.runner = runner_for(setup.target, lazy=setup.starts_lazily)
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
        self._search_seconds = self._triage_seconds = 0.0

    def work(self, task: Task, report: Report) -> None:
        """Carries out a task, and fills in the report as it goes.

        The caller owns the report so that it keeps what was done before an exception.
        """
        space = self.search.space
        self.triage.learn(task.briefing, task.stored)
        self.triage.resume(task.queued)
        self.search.resume(task.positions.start, report.tally, task.seconds_left)
        report.tally.families = sorted({OPERATORS[op].family for op in space.weights})
        report.tally.versions = self.runner.worker.versions
        report.shares = self.setup.target.budget.shares
        report.has_nothing_to_draw = not space.weights
        if self.runner.worker.is_lazy:
            self._start_lazily(report)
        for key, passed_call in task.rechecks.items():
            report.losses[key] = None  # so that it is not tried again if this raises
            with _contained(report):
                report.losses[key] = loss(self.runner, passed_call)
        for cause in task.unlocated:
            with _contained(report):
                self.triage.examiner.locate(cause.findings[0], cause, may_bisect=True)
        self._spend_time(task, report)
        if self.setup.shares_device:
            self.runner.worker.stop()

    def _spend_time(self, task: Task, report: Report) -> None:
        """Alternates between search and triage, until the time or the work runs out.

        A task without positions is for triage alone. One with positions ends with the last of them,
        and leaves the rest of triage to the campaign's next phase.
        """
        cross_checks = sorted(task.cross_checks, key=_is_loud)
        started = time.monotonic()
        while (elapsed := time.monotonic() - started) < task.seconds:
            may_search = self.search.chooser.position in task.positions
            if task.positions and (report.has_nothing_to_draw or not may_search):
                break
            if self.triage.examiner.conclusions.found and not self.setup.shares_device:
                break  # so that the new finding is announced at once
            needs_triage = self.triage.has_work or cross_checks
            if may_search and not (needs_triage and self._is_triage_due()):
                with _contained(report):
                    self._search_once(task.clock + elapsed, report)
            elif needs_triage:
                with _contained(report):
                    if cross_checks and self._goes_before_triage(cross_checks[0]):
                        self._cross_check(cross_checks.pop(0), task.clock + elapsed, report)
                    else:
                        self.triage.step()
                self._triage_seconds += time.monotonic() - started - elapsed
            else:
                break

    def _is_triage_due(self) -> bool:
        counted = self._search_seconds + self._triage_seconds - FIRST_SEARCH_SECONDS
        is_awaited = self.setup.target.kernel and self.triage.is_minimizing
        share = KERNEL_TRIAGE_SHARE if is_awaited else TRIAGE_SHARE
        return self.triage.is_urgent or self._triage_seconds < share * counted

    def _goes_before_triage(self, finding: Finding) -> bool:
        """Whether to try another backend's finding before this lane's own failures.

        Mostly yes, since if it fails here too it is a minimal case for free. But where it costs a
        compilation, only a silent wrong result may interrupt a minimization.
        """
        is_busy = self.triage.is_minimizing and self.setup.target.budget.picks_programs
        return not (self.triage.is_urgent or (is_busy and _is_loud(finding)))

    def _start_lazily(self, report: Report) -> None:
        """In the first task, looks briefly for a cause. In the second, starts the full worker.

        The lazy worker lacks the framework's slow imports, so it can run only plain programs. What
        they find is announced between the tasks, while the user would otherwise wait.
        """
        if not report.is_first:
            self.runner.worker.is_lazy = False
            self.runner.start()
            return
        report.is_lazy = True
        triage, started = self.triage, time.monotonic()
        plain = replace(self.search.space.small, transforms=())
        while plain.weights and not triage.examiner.conclusions.found:
            allowed = 2 * FIRST_LOOK_SECONDS if triage.has_work else FIRST_LOOK_SECONDS
            if time.monotonic() - started > allowed:
                break
            with _contained(report):
                if triage.has_work:
                    triage.step()
                else:
                    self._search_once(0.0, report, plain)

    def _search_once(self, clock: float, report: Report, space: Space | None = None) -> None:
        """Takes one step of the search, and counts its wall time and its CPU time."""
        started, host_before = time.monotonic(), time.thread_time()
        framework_before = self.runner.usage.framework_seconds
        self.search.step(clock, space)
        spent = time.monotonic() - started
        self._search_seconds += spent
        report.tally.seconds += spent
        report.tally.host_cpu_seconds += time.thread_time() - host_before
        report.tally.framework_cpu_seconds += self.runner.usage.framework_seconds - framework_before

    def _cross_check(self, finding: Finding, clock: float, report: Report) -> None:
        """Replays another backend's finding here, reports the verdict, and triages a failure."""
        key = finding.id
        report.cross_checks[key] = "unavailable"  # so that it is not tried again if this raises
        verdict = self.runner.replay(Trial(finding.case, finding.earlier))
        # A backend without values cannot show wrong ones, so its pass would mean nothing.
        is_blind = not self.runner.backend.traits.has_values and bool(finding.excerpt)
        report.cross_checks[key] = "unsupported" if is_blind and not verdict.case else verdict.brief
        if verdict.case and self.search.covers(verdict.case):
            self.triage.add(Failure.of(self.runner, verdict, clock, verdict.earlier))


_LANES: dict[str, Lane] = {}  # those of this process, by `Setup.key`; they outlive a task
_ACCELERATOR = threading.Lock()  # the lanes of one Dask worker take turns on its device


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
            _LANES[key] = Lane(task.setup)
            report.is_first = True
        with supervised(task.seconds_to_deadline, tell_campaign):
            _LANES[key].work(task, report)
    except OutOfTime as error:
        report.problem = cut_short(error.case)
    except (Unavailable, BadInput) as error:
        report.problem = str(error)
        report.is_missing = isinstance(error, NotInstalled)
    except Exception:
        report.problem = f"a fault in poolfuzz itself:\n{traceback.format_exc()}"
    if lane := _LANES.get(key):
        report.position = max(report.position, lane.search.chooser.position)
        lane.triage.tell(report)
        lane.search.executor.support.tell(report)
        lane.lines.count(report.tally)
        while report.conclusions.unexplained:
            count_unexplained(report.tally, report.conclusions.unexplained.pop())
    return report


def close_lanes(prefix: str) -> None:
    """Ends the lanes of this process whose keys begin with `prefix`, a campaign's id."""
    for key in [key for key in _LANES if key.startswith(prefix)]:
        lane = _LANES.pop(key)
        lane.triage.examiner.bases.close()
        lane.runner.close()
