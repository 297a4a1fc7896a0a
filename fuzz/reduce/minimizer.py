"""Reduces a failing case until nothing more can go, without slipping to another fault.

The guard against slipping is that no move may give the case a feature that it lacked: whatever
the minimal case fails of, the original had all that it takes.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from math import ceil, log

import numpy as np

from poolfuzz.backends.backend import Backend
from poolfuzz.cases.dtypes import Array
from poolfuzz.cases.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.features import NEUTRAL, SPECIAL_VALUES, VALUE_FEATURES, Features, features
from poolfuzz.cases.model import Case, Step
from poolfuzz.cases.plan import Plan
from poolfuzz.findings import identity
from poolfuzz.fuzz.reduce.move import Leap, Move
from poolfuzz.fuzz.reduce.moves import MOVES, has_mismatched_operand, opposites
from poolfuzz.fuzz.reduce.refit import refit
from poolfuzz.fuzz.runtime.runner import FATAL, Runner, Verdict, first_failure
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.strategies.values import values

RUNS = 10  # over which a failure rate is measured
_HARMLESS = {*NEUTRAL, "stride given", "batch > 1", "channels > 1", "unbatched operand"}
_HOSTILE_PATTERNS = ("NaN", "infinity", "extreme values", "negative zero", "ties", "past 2^24")


def fitted(backend: Backend, candidate: Case, *, keep_operands: bool = False) -> Plan | None:
    """The candidate made whole, if it can be and the backend can run it."""
    with suppress(Undefined, BadInput, Invalid), np.errstate(all="ignore"):
        plan = Plan(backend.adapt(refit(candidate, keep_operands=keep_operands)))
        return None if backend.cannot_run(plan) else plan
    return None


def gains(before: Features, after: Features) -> bool:
    return any(not new.startswith("with ") for new in after - before - _HARMLESS)


def _starts_with(steps: tuple[Step, ...], first: tuple[Step, ...]) -> bool:
    return all(a.to_json() == b.to_json() for a, b in zip(steps, first))


def error_kind(detail: str) -> str:
    """An error message without what varies from case to case."""
    return " ".join(re.findall(r"[A-Za-z]{3,}", detail)[:8])


def short_timeout(runner: Runner, margin: float = 1) -> float:
    """Enough to tell that a case which is known to hang still does."""
    if runner.backend.compiles:  # only the whole timeout tells a hang from a slow compilation
        return runner.launch.timeout
    return margin * min(runner.launch.timeout, max(1.0, 10 * runner.usual_seconds))


class Minimizer:
    def __init__(
        self,
        runner: Runner,
        failure: Verdict,
        *,
        rate: float = 1,
        strict: bool = False,
        isolated: bool = False,
    ) -> None:
        """With `strict`, the check and the kind of error stay the same for as long as they can.

        With `isolated`, each attempt has a fresh worker.
        """
        assert failure.case
        self.runner, self.best, self.strict = runner, failure, strict
        self.isolated = isolated
        self.silent: Verdict | None = None  # a wrong result met on the way from an error
        self.plan = Plan(failure.case)
        self.features = features(self.plan)
        # Enough runs to miss a flaky failure once in a thousand attempts.
        self.repeats = 1 if rate == 1 else min(100, ceil(log(0.001) / log(1 - rate * 0.7)))
        self.is_searchable = Oracle(self.plan).expect().searchable
        self.neutral: set[str] = set()  # the neutral features that have proved essential
        self._tried = {self._key(failure.case)}

    def run(self) -> Iterator[bool]:
        """Yields after each attempt, whether it was an improvement."""
        yield from self._descend()
        if self.strict:
            self.strict = False
            self._tried = {self._key(self.plan.case)}
            yield from self._descend(MOVES[:1])
        passes: dict[str, bool] = {}
        for feature, opposite in opposites(self.plan):
            plan = fitted(
                self.runner.backend, opposite, keep_operands=has_mismatched_operand(self.plan)
            )
            is_open = feature in self.features and passes.get(feature, True)
            if is_open and plan and plan.trace.invalid == self.plan.trace.invalid:
                verdicts = self._run(plan, only_given=feature in SPECIAL_VALUES)
                passes[feature] = {verdict.status for verdict in verdicts} == {"pass"}
                yield False
        self.neutral = {name for name, is_cured in passes.items() if is_cured}

    @property
    def needed(self) -> Features:
        return self.features - {*NEUTRAL, *SPECIAL_VALUES} | self.neutral

    def _descend(self, moves: tuple[Move, ...] = MOVES) -> Iterator[bool]:
        improving = True
        while improving:
            improving = False
            for move in moves:
                position = 0
                with np.errstate(all="ignore"):
                    candidates = list(move(self.plan))
                while position < len(candidates):
                    improved = self._attempt(candidates[position])
                    if improved is not None:
                        yield improved
                    if improved:  # go on from the same place: what came before has just failed
                        improving = True
                        with np.errstate(all="ignore"):
                            candidates = list(move(self.plan))
                    else:
                        position += 1

    @staticmethod
    def _key(case: Case) -> int:
        arrays = [None if t.values is None else t.values.tobytes() for t in case.tensors()]
        return hash((case.with_values([None] * len(arrays)).dumps(), *arrays))

    def _attempt(self, offer: Case | Leap) -> bool | None:
        """None if the candidate was not worth a run."""
        candidate, adds, same_check = offer if isinstance(offer, Leap) else Leap(offer)
        plan = fitted(
            self.runner.backend, candidate, keep_operands=has_mismatched_operand(self.plan)
        )
        if plan is None or (key := self._key(plan.case)) in self._tried:
            return None
        self._tried.add(key)
        if plan.work > 4 * self.plan.work + 2**12:  # a square of one long axis is no simpler
            return None
        # The values that a dropped step made were there all along.
        allowed = self.features | set(
            VALUE_FEATURES if len(plan.stages) < len(self.plan.stages) else ()
        )
        allowed |= adds
        if gains(allowed, features(plan)):
            return None
        for verdict in self._run(plan):
            if verdict.case is None or gains(allowed, has := features(found := Plan(verdict.case))):
                continue
            if self._is_same_fault(verdict, same_check):
                self.best, self.plan, self.features = verdict, found, has
                self._tried.add(self._key(verdict.case))
                return True
            if identity.may_explain(verdict.check or "", self.best.check or "", has):
                self.silent = verdict
        return False

    def _inputs(self, plan: Plan) -> list[list[Array | None]]:
        inputs = [[tensor.values for tensor in plan.tensors]]
        blank = [None] * len(plan.tensors)
        is_new_program = plan.case.with_values(blank) != self.plan.case.with_values(
            [None] * len(self.plan.tensors)
        )
        # Cropped values may miss what the fault needs, and other inputs cost no compilation.
        if is_new_program and self.best.check not in FATAL and plan.work < 2**20:
            rng = np.random.default_rng(0)
            wanted = [name for name in _HOSTILE_PATTERNS if name in self.features] * 3
            usual = [name for name in _HOSTILE_PATTERNS if name not in self.features]
            with np.errstate(all="ignore"):
                for pattern in (*wanted, "negative", "positive", "distinct", "random", "constant"):
                    inputs.append(values(plan, pattern, rng, usual))
            inputs.insert(0, list(blank))
        return inputs * ceil(self.repeats / len(inputs))

    def _run(self, plan: Plan, *, only_given: bool = False) -> list[Verdict]:
        timeout = short_timeout(self.runner) if self.best.check == "hang" else None
        given = [[tensor.values for tensor in plan.tensors]] * self.repeats
        inputs = given if only_given else self._inputs(plan)
        if self.isolated:
            self.runner.worker.stop()
        with suppress(Undefined):
            return self.runner.run(plan, inputs, searching=self.is_searchable, timeout=timeout)
        return []

    def _is_same_fault(self, verdict: Verdict, same_check: bool) -> bool:
        old, new = self.best.mismatch, verdict.mismatch
        assert old and new
        assert verdict.case
        steps, had = verdict.case.steps, self.plan.case.steps
        if self.strict or same_check:
            same_error = new.check != "rejects-valid" or error_kind(old.detail) == error_kind(
                new.detail
            )
            return new.check == old.check and same_error
        if new.check == "shape" and len(steps) < len(had) and _starts_with(had, steps):
            return True  # anything can come of handing the next step a wrong shape
        return identity.symptom(old.check, self.features) == identity.symptom(
            new.check, self.features
        )

    def result(self) -> Case:
        """The minimal case, with the indices and samples that it implies written out."""
        plan = self.plan
        complete = Oracle(plan).expect().values
        given = [complete[s] if s in plan.implied else t.values for s, t in enumerate(plan.tensors)]
        return plan.case.with_values(given)


def measure(runner: Runner, failure: Verdict, runs: int = RUNS) -> tuple[Verdict | None, int, int]:
    """Runs a failing case again and again: a failure if there was one, their number, the runs."""
    assert failure.case
    plan, found, count = Plan(failure.case), list[Verdict](), 0
    hangs = failure.check == "hang"
    runs = min(runs, 1 if runner.backend.compiles else 3) if hangs else runs
    timeout = short_timeout(runner, 3) if hangs else None
    given = [tensor.values for tensor in plan.tensors]
    while count < runs:
        batch = 1 if failure.check in FATAL or plan.work > 2**20 else runs - count
        verdicts = runner.run(plan, [given] * batch, timeout=timeout)
        count += len(verdicts)
        found += [verdict for verdict in verdicts if verdict.status == "fail"]
    same = [verdict for verdict in found if verdict.check == failure.check]
    return first_failure(same or found), len(found), count
