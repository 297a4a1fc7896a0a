"""One fault on one target: whether a trial still shows it, how often, and what it needs."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from math import ceil, log
from typing import NamedTuple

import numpy as np

from poolfuzz.cases.features.extract import (
    NEUTRAL,
    SPECIAL_VALUES,
    Features,
    dtype_features,
    features,
)
from poolfuzz.cases.features.operands import INPUT_GRADIENT, by_weights
from poolfuzz.cases.features.opposites import opposites
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.identity import ERRORS, WRONG_RESULT, symptom
from poolfuzz.fuzz.reduce.moves import ISOLATING
from poolfuzz.fuzz.reduce.reducer import Attempt, fingerprint, gains_features, reduce, runnable_plan
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import FATAL, Trial, Verdict, first_failure
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.strategies.circumstances import likely_histories
from poolfuzz.strategies.values import values

RUNS = 10  # over which a failure rate is measured
MOST_HISTORIES = 16  # each costs a fresh worker
LARGE_WORK = 2**13  # past this an input costs more than a program, and bisection takes many
RAREST = 0.04  # below this rate, too many failing attempts would pass by chance
_HOSTILE_PATTERNS = ("NaN", "infinity", "extreme values", "negative zero", "ties", "past 2^24")


class Minimal(NamedTuple):
    """A minimized failure, and how reliably it fails in a fresh worker."""

    verdict: Verdict
    earlier: tuple[Case, ...]  # the calls that must come before it in the same worker
    needed: Features  # the features without which it does not fail
    failures: int
    runs: int
    is_steady: bool  # whether each failure gave the same wrong result


class _Measurement(NamedTuple):
    """What came of running one trial many times."""

    failure: Verdict | None  # one of the failures, if possible of the fault's own check
    failures: int
    runs: int
    is_steady: bool


class Fault:
    """The experiments that narrow one failure down, on one runner.

    The usual sequence is:

        fault = Fault(runner, failure)
        if trial := fault.confirm():
            for _ in fault.minimize(trial):
                ...  # out of time? Call `fault.conclude(trial)`, and stop.

    The results are these attributes. `best` is the smallest failure so far. `minimal` is set once
    the smallest case has failed in a fresh worker. `silent` is a wrong result that was met while an
    error was being minimized: that is another fault, which the caller should examine too.
    """

    def __init__(self, runner: Runner, failure: Verdict, earlier: tuple[Case, ...] = ()) -> None:
        """`earlier` is what the worker had run before, which the failure may turn out to need."""
        self.runner, self._earlier = runner, earlier
        self.silent: Verdict | None = None
        self.minimal: Minimal | None = None
        self._passed: set[int] = set()  # hashes of the attempts that are known to pass
        self._barred: Features = frozenset()  # dtypes that have led to another fault
        self._accept(failure)

    def _accept(self, failure: Verdict) -> None:
        assert failure.case
        self.best, self.plan = failure, Plan(failure.case)
        self.features = features(self.plan)

    def confirm(self) -> Trial | None:
        """Returns a trial that shows the failure reliably, or None if it cannot be made to recur.

        The case is tried alone, then after a similar call, and then after the calls that its
        worker had made. The trial of a flaky failure has as many repeats as it takes to show it.
        """
        hangs = self.best.check == "hang"
        trial = Trial(self.plan.case, fresh=True)
        measured = self._measure_alone(trial)
        if measured.failure is None and (with_history := self._after_likely_call()):
            trial = with_history
            measured = self._measure(trial, 1)
        if measured.failure is None and self._earlier and self.best.check in WRONG_RESULT:
            trial = replace(trial, earlier=self._earlier)
            measured = self._measure(trial, 2)
            if measured.failures < measured.runs:
                return None  # a rare fault may strike by chance, and owe nothing to those calls
        if measured.failure is None:
            return None
        self._accept(measured.failure)
        return replace(
            trial,
            fresh=False,
            repeats=_repeats_to_show(measured),
            timeout=self.runner.short_timeout() if hangs else None,
            searching=Oracle(self.plan).expect().searchable,
        )

    def _measure_alone(self, trial: Trial) -> _Measurement:
        """Measures with more runs the rarer the failure is. One rarer than RAREST is left out."""
        runs = 1 if self.best.check == "hang" else self.runner.target.budget.confirming_runs
        measured = self._measure(trial, runs)
        in_same_worker = replace(trial, fresh=False)
        if measured.failures < measured.runs:
            measured = self._measure(in_same_worker, 3 * RUNS)
        if 0 < measured.failures < 3 * RAREST * measured.runs and self.best.check not in FATAL:
            measured = self._measure(in_same_worker, 20 * RUNS)
            if measured.failures < RAREST * measured.runs:
                return measured._replace(failure=None)
        return measured

    def _after_likely_call(self) -> Trial | None:
        """Returns a trial in which the case fails after a similar call, if one can be guessed.

        The worker's cache may have taken the case for another, however long ago that one ran.
        """
        if self.plan.case.earlier or self.best.check in FATAL:
            return None
        for case in islice(likely_histories(self.plan.case), MOST_HISTORIES):
            trial = Trial(case, fresh=True)
            if not self.runner.backend.cannot_run(Plan(case)):
                with suppress(Undefined):
                    if any(each.check == self.best.check for each in self.runner.attempt(trial)):
                        return trial
        return None

    def isolate(self) -> Iterator[None]:
        """Narrows `best` down to the one call that fails alone, if there is one.

        It takes a few runs, in the worker as it is and on no other values, and yields after each.
        """
        trial = Trial(self.plan.case, searching=True)
        still_fails = partial(self._still_fails, keeps_check=False, varies_values=False)
        for _ in reduce(trial, still_fails, self.runner.backend, ISOLATING):
            yield

    def minimize(self, trial: Trial) -> Iterator[None]:
        """Shrinks `best` as far as it goes, and sets `minimal` if that fails in a fresh worker.

        `trial` comes from `confirm`. This yields after each attempt, so that the caller can share
        out its time. An attempt costs one program, and a fresh worker if the fault is a cache's.
        The work starts over if the result turns out to be another fault, or the doing of a cache.
        """
        original = self.best
        original_features = self.features | dtype_features(self.plan)
        fresh = self._needs_fresh_workers(trial)
        while True:
            self._accept(original)
            self._passed.clear()
            smallest = yield from self._shrink(replace(trial, fresh=fresh))
            neutral = yield from self._needed_neutral_features(smallest)
            if new_dtypes := (neutral & DTYPES.keys()) - original_features - self._barred:
                self._barred |= new_dtypes  # it needs a dtype that the original did not have
                continue
            self.conclude(smallest, frozenset(neutral))
            if self.minimal or fresh:
                return
            fresh = True  # a compiler's cache has made one attempt answer for another

    def _needs_fresh_workers(self, trial: Trial) -> bool:
        """Whether it fails only after its earlier calls, and a worker remembers such calls."""
        if not self.runner.remembers(trial.case):
            return False
        alone = replace(trial, case=replace(trial.case, earlier=()), fresh=True)
        return not first_failure(self._run(alone, varies_values=False))

    def _shrink(self, trial: Trial) -> Generator[None, None, Trial]:
        """Returns the smallest trial, and yields after each attempt.

        The first pass keeps the very check that failed, so that a case with two faults keeps its
        own. The second accepts any check of the same symptom.
        """
        for keeps_check in (True, False):
            still_fails = partial(self._still_fails, keeps_check=keeps_check, varies_values=True)
            for smaller in reduce(trial, still_fails, self.runner.backend):
                trial = smaller
                yield
        return trial

    def _needed_neutral_features(self, trial: Trial) -> Generator[None, None, set[str]]:
        """Returns the neutral features that the failure needs, and yields after each run.

        A neutral feature, such as float32, is what reduction leads to, so that the minimal case
        has it proves nothing. It is needed if each of its opposites, such as float64, passes.
        """
        needed: set[str] = set()
        refuted: set[str] = set()
        if trial.earlier:
            return needed
        of_weights = [(INPUT_GRADIENT.words, case) for case in by_weights(self.plan)]
        for feature, opposite in (*opposites(self.plan), *of_weights):
            plan = runnable_plan(self.runner.backend, opposite, self.plan)
            is_undecided = feature in self.features - refuted
            if is_undecided and plan and plan.trace.invalid == self.plan.trace.invalid:
                varies_values = feature not in SPECIAL_VALUES
                verdicts = self._run(replace(trial, case=plan.case), varies_values=varies_values)
                if {verdict.status for verdict in verdicts} == {"pass"}:
                    needed.add(feature)
                else:
                    refuted.add(feature)
                yield
        return needed - refuted

    def conclude(self, trial: Trial, neutral: Features = frozenset()) -> None:
        """Measures the smallest case so far in a fresh worker, and sets `minimal` if it fails.

        The values that the case only implies are written out first. `neutral` are the neutral
        features that the failure is known to need.
        """
        plan, complete = self.plan, Oracle(self.plan).expect().values
        given = [complete[s] if s in plan.implied else t.values for s, t in enumerate(plan.tensors)]
        final = Trial(plan.case.with_values(given).abridged(), trial.earlier, fresh=True)
        failure, failures, runs, is_steady = self._measure(final, RUNS)
        if trial.repeats > 1 and failures in (0, runs):  # ten runs say little of a flaky failure
            failure, more_failures, more_runs, is_steady = self._measure(final, 4 * RUNS)
            failures += more_failures
            runs += more_runs
        if failure:
            needed = (self.features - {*NEUTRAL, *SPECIAL_VALUES}) | neutral
            self.minimal = Minimal(failure, trial.earlier, needed, failures, runs, is_steady)

    def _still_fails(
        self, attempt: Attempt, *, keeps_check: bool, varies_values: bool
    ) -> Case | None:
        """The reducer's test: runs an attempt, and makes it `best` if it shows the same fault."""
        trial = attempt.trial
        key = hash((fingerprint(trial.case), *map(id, trial.earlier)))
        if key in self._passed:
            return None
        verdicts = self._run(trial, varies_values=varies_values and not trial.earlier)
        for verdict in verdicts:
            if verdict.case is None:
                continue
            present = features(Plan(verdict.case))  # other values may have brought new ones
            if gains_features(attempt.allowed, present) or present & self._barred:
                continue
            if self._is_same_fault(verdict, keeps_check or attempt.same_check):
                self._accept(verdict)
                return verdict.case
            if verdict.check in WRONG_RESULT and self.best.check in ERRORS:
                self.silent = verdict
        if not first_failure(verdicts):
            self._passed.add(key)
        return None

    def _is_same_fault(self, new: Verdict, same_check: bool) -> bool:
        """Whether a failure is like `best`: the same error, and the same check or symptom."""
        assert new.case and new.check and self.best.check
        steps = [step.to_json() for step in new.case.steps]
        before = [step.to_json() for step in self.plan.case.steps]
        if new.check == "shape" and len(steps) < len(before) and steps == before[: len(steps)]:
            return True  # anything can come of handing the next step a wrong shape
        if new.check == "rejects-valid" and new.error != self.best.error:
            return False
        if same_check:
            return new.check == self.best.check
        return symptom(new.check, self.features) == symptom(self.best.check, self.features)

    def _run(self, trial: Trial, *, varies_values: bool) -> list[Verdict]:
        """Returns the verdicts on a trial, or none if its result is undefined.

        With `varies_values`, a changed program also runs on other values: its cropped ones may miss
        what the fault needs, and further inputs cost no compilation.
        """
        plan = Plan(trial.case)
        inputs = [[tensor.values for tensor in plan.tensors]]
        is_new_program = plan.case.without_values() != self.plan.case.without_values()
        if varies_values and is_new_program and self.best.check not in FATAL and plan.work < 2**20:
            inputs = [[None] * len(plan.tensors), *inputs, *self._other_values(plan)]
        with suppress(Undefined):
            return self.runner.attempt(trial, inputs)
        return []

    def _other_values(self, plan: Plan) -> list[list[Array | None]]:
        """Returns further inputs, the same each time, with no hostile value that `best` lacks."""
        rng = np.random.default_rng(0)
        hostile = [name for name in _HOSTILE_PATTERNS if name in self.features]
        excluded = [name for name in _HOSTILE_PATTERNS if name not in self.features]
        patterns = [*hostile * 3, "negative", "positive", "distinct", "random", "constant"]
        if plan.work > LARGE_WORK:
            patterns = patterns[:1]
        with np.errstate(all="ignore"):
            return [values(plan, pattern, rng, excluded) for pattern in patterns]

    def _measure(self, trial: Trial, runs: int) -> _Measurement:
        """Runs a trial `runs` times, or fewer if it hangs. Only the first run is `fresh`."""
        check = self.best.check
        if check == "hang":
            runs = min(runs, self.runner.target.budget.hang_runs)
            trial = replace(trial, timeout=self.runner.short_timeout(3))
        one_by_one = check in FATAL or self.plan.work > 2**20
        verdicts: list[Verdict] = []
        while len(verdicts) < runs:
            repeats = 1 if one_by_one else runs - len(verdicts)
            fresh = trial.fresh and not verdicts
            verdicts += self.runner.attempt(replace(trial, fresh=fresh, repeats=repeats))
        failures = [verdict for verdict in verdicts if verdict.status == "fail"]
        alike = [verdict for verdict in failures if verdict.check == check]
        is_steady = len({verdict.observed for verdict in failures}) == 1
        example = first_failure(alike or failures)
        return _Measurement(example, len(failures), len(verdicts), is_steady)


def _repeats_to_show(measured: _Measurement) -> int:
    """Returns enough runs, up to 100, to miss a flaky failure once in a thousand attempts."""
    if measured.failures == measured.runs:
        return 1
    cautious_rate = 0.7 * measured.failures / measured.runs
    return min(ceil(log(0.001) / log(1 - cautious_rate)), 100)
