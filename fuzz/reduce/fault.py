"""One fault on one target: whether a trial still shows it, how often, and what it needs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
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
from poolfuzz.cases.features.opposites import opposites
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.identity import ERRORS, WRONG_RESULT, symptom
from poolfuzz.fuzz.reduce.moves import ISOLATING
from poolfuzz.fuzz.reduce.reducer import Attempt, fingerprint, fitted, gains, reduce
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
    verdict: Verdict
    earlier: tuple[Case, ...]
    needed: Features
    failures: int
    runs: int
    is_steady: bool  # whether each failure gave the same wrong result


class Fault:
    def __init__(self, runner: Runner, failure: Verdict, earlier: tuple[Case, ...] = ()) -> None:
        """`earlier` is what the worker had run before, which the failure may turn out to need."""
        self.runner, self._earlier = runner, earlier
        self.silent: Verdict | None = None  # a wrong result met on the way from an error
        self.minimal: Minimal | None = None  # once the smallest case has failed in a fresh worker
        self._keeps_check = self._varies_values = True
        self._passed: set[int] = set()
        self._barred: Features = frozenset()
        self._results: set[str] = set()  # the digests from the last measurement
        self._accept(failure)

    def _accept(self, failure: Verdict) -> None:
        assert failure.case
        self.best, self.plan = failure, Plan(failure.case)
        self.features = features(self.plan)

    def confirm(self) -> Trial | None:
        """A trial that fails again in a fresh worker, with enough repeats to show it."""
        hangs = self.best.check == "hang"
        trial = Trial(self.plan.case, fresh=True)
        wanted = 1 if hangs else self.runner.target.budget.confirming_runs
        verdict, failures, runs = self._measure(trial, wanted)
        if failures < runs:
            verdict, failures, runs = self._measure(replace(trial, fresh=False), 3 * RUNS)
        if 0 < failures < 3 * RAREST * runs and self.best.check not in FATAL:
            verdict, failures, runs = self._measure(replace(trial, fresh=False), 20 * RUNS)
            verdict = verdict if failures >= RAREST * runs else None
        if verdict is None and (recalled := self._after_likely_call()):
            trial = recalled
            verdict, failures, runs = self._measure(trial, 1)
        if verdict is None and self._earlier and self.best.check in WRONG_RESULT:
            trial = replace(trial, earlier=self._earlier)
            verdict, failures, runs = self._measure(trial, 2)
            if failures < runs:  # a rare fault may strike by chance, and owe nothing to those calls
                verdict = None
        if verdict is None:
            return None
        self._accept(verdict)
        # Enough runs to miss a flaky failure once in a thousand attempts.
        needed = 1 if failures == runs else ceil(log(0.001) / log(1 - 0.7 * failures / runs))
        return replace(
            trial,
            fresh=False,
            repeats=min(needed, 100),
            timeout=self.runner.short_timeout() if hangs else None,
            searching=Oracle(self.plan).expect().searchable,
        )

    def _after_likely_call(self) -> Trial | None:
        """The worker's cache may have taken the case for another, however long ago that ran."""
        if self.plan.case.earlier or self.best.check in FATAL:
            return None
        for case in islice(likely_histories(self.plan.case), MOST_HISTORIES):
            trial = Trial(case, fresh=True)
            if not self.runner.backend.cannot_run(Plan(case)):
                with suppress(Undefined):
                    if any(each.check == self.best.check for each in self.runner.attempt(trial)):
                        return trial
        return None

    def _needs_fresh_workers(self, trial: Trial) -> bool:
        """Whether it fails only after its earlier calls, and a worker remembers such calls."""
        if not self.runner.remembers(trial.case):
            return False
        alone = replace(trial, case=replace(trial.case, earlier=()), fresh=True)
        return not first_failure(self._run(alone, vary_values=False))

    def isolate(self) -> Iterator[None]:
        """Narrows `best` down to the one call that fails alone, if there is one.

        It takes a few runs, in the worker as it is and on no other values, and yields after each.
        """
        trial = Trial(self.plan.case, searching=True)
        self._keeps_check = self._varies_values = False
        for _ in reduce(trial, self._still_fails, self.runner.backend, ISOLATING):
            yield

    def minimize(self, trial: Trial) -> Iterator[None]:
        """Yields after each attempt."""
        start, fresh = self.best, self._needs_fresh_workers(trial)
        had = self.features | dtype_features(self.plan)
        while True:
            self._accept(start)
            self._passed.clear()
            smallest = replace(trial, fresh=fresh)
            # The check stays for as long as it can, so that a case with two faults keeps its own.
            for self._keeps_check in (True, False):
                for reduced in reduce(smallest, self._still_fails, self.runner.backend):
                    smallest = reduced
                    yield
            neutral: set[str] = set()
            yield from self._find_neutral(smallest, neutral) if not trial.earlier else ()
            if gained := (neutral & DTYPES.keys()) - had - self._barred:
                self._barred |= gained  # it slid to a fault of another dtype
                continue
            self.conclude(smallest, frozenset(neutral))
            if self.minimal or fresh:
                return
            fresh = True  # a compiler's cache has made one attempt answer for another

    def conclude(self, trial: Trial, neutral: Features = frozenset()) -> None:
        """Measures the smallest case so far, with the values that it implies written out."""
        plan, complete = self.plan, Oracle(self.plan).expect().values
        given = [complete[s] if s in plan.implied else t.values for s, t in enumerate(plan.tensors)]
        final = Trial(plan.case.with_values(given).abridged(), trial.earlier, fresh=True)
        verdict, failures, runs = self._measure(final, RUNS)
        if trial.repeats > 1 and failures in (0, runs):  # ten runs say little of a flaky failure
            verdict, more, extra = self._measure(final, 4 * RUNS)
            failures, runs = failures + more, runs + extra
        needed = self.features - {*NEUTRAL, *SPECIAL_VALUES} | neutral
        if verdict:
            is_steady = len(self._results) == 1
            self.minimal = Minimal(verdict, trial.earlier, needed, failures, runs, is_steady)

    def _find_neutral(self, trial: Trial, essential: set[str]) -> Iterator[None]:
        """A feature that every case has, or else its opposite, matters if the opposite passes."""
        refuted: set[str] = set()
        for feature, opposite in opposites(self.plan):
            plan = fitted(self.runner.backend, opposite, self.plan)
            is_open = feature in self.features - refuted
            if is_open and plan and plan.trace.invalid == self.plan.trace.invalid:
                verdicts = self._run(replace(trial, case=plan.case), feature not in SPECIAL_VALUES)
                passes = {verdict.status for verdict in verdicts} == {"pass"}
                (essential if passes else refuted).add(feature)
                yield
        essential -= refuted

    def _still_fails(self, attempt: Attempt) -> Case | None:
        key = hash((fingerprint(attempt.trial.case), *map(id, attempt.trial.earlier)))
        if key in self._passed:
            return None
        verdicts = self._run(attempt.trial, self._varies_values and not attempt.trial.earlier)
        for verdict in verdicts:
            has = features(Plan(verdict.case)) if verdict.case else None
            if has is None or gains(attempt.allowed, has) or has & self._barred:
                continue
            if self._is_same(verdict, self._keeps_check or attempt.same_check):
                self._accept(verdict)
                return verdict.case
            if verdict.check in WRONG_RESULT and self.best.check in ERRORS:
                self.silent = verdict
        if not first_failure(verdicts):
            self._passed.add(key)
        return None

    def _is_same(self, new: Verdict, same_check: bool) -> bool:
        assert new.case and new.check and self.best.check
        steps, had = ([s.to_json() for s in case.steps] for case in (new.case, self.plan.case))
        if new.check == "shape" and len(steps) < len(had) and steps == had[: len(steps)]:
            return True  # anything can come of handing the next step a wrong shape
        if new.check == "rejects-valid" and new.error != self.best.error:
            return False
        if same_check:
            return new.check == self.best.check
        return symptom(new.check, self.features) == symptom(self.best.check, self.features)

    def _other_values(self, plan: Plan) -> list[list[Array | None]]:
        """Cropped values may miss what the fault needs, and other inputs cost no compilation."""
        rng = np.random.default_rng(0)
        wanted = [name for name in _HOSTILE_PATTERNS if name in self.features] * 3
        usual = [name for name in _HOSTILE_PATTERNS if name not in self.features]
        names = (*wanted, "negative", "positive", "distinct", "random", "constant")
        most = 1 if plan.work > LARGE_WORK else None
        with np.errstate(all="ignore"):
            return [values(plan, pattern, rng, usual) for pattern in names[:most]]

    def _run(self, trial: Trial, vary_values: bool) -> list[Verdict]:
        plan = Plan(trial.case)
        inputs = [[tensor.values for tensor in plan.tensors]]
        blank, was = ([None] * len(each.tensors) for each in (plan, self.plan))
        is_new_program = plan.case.with_values(blank) != self.plan.case.with_values(was)
        if vary_values and is_new_program and self.best.check not in FATAL and plan.work < 2**20:
            inputs = [list(blank), *inputs, *self._other_values(plan)]
        with suppress(Undefined):
            return self.runner.attempt(trial, inputs)
        return []

    def _measure(self, trial: Trial, runs: int) -> tuple[Verdict | None, int, int]:
        """Runs a trial again and again: a failure if there was one, their number, the runs."""
        check, found, count = self.best.check, list[Verdict](), 0
        if check == "hang":
            runs = min(runs, self.runner.target.budget.hang_runs)
            trial = replace(trial, timeout=self.runner.short_timeout(3))
        one_by_one = check in FATAL or self.plan.work > 2**20
        while count < runs:
            repeats = 1 if one_by_one else runs - count
            verdicts = self.runner.attempt(
                replace(trial, fresh=trial.fresh and not count, repeats=repeats)
            )
            count += len(verdicts)
            found += [verdict for verdict in verdicts if verdict.status == "fail"]
        self._results = {verdict.observed for verdict in found}
        same = [verdict for verdict in found if verdict.check == check]
        return first_failure(same or found), len(found), count
