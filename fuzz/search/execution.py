"""Runs the search's programs on varied inputs, counts them, and hands their failures to triage."""

import time
from collections.abc import Collection, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from poolfuzz.cases.features.extract import value_features
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.identity import ERRORS
from poolfuzz.findings.run import Tally
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import FATAL, Verdict
from poolfuzz.fuzz.search.counting import count_call
from poolfuzz.fuzz.search.support import Support
from poolfuzz.fuzz.search.throttle import Throttle
from poolfuzz.fuzz.triage.failure import Failure
from poolfuzz.fuzz.triage.triage import Triage
from poolfuzz.strategies.values import patterns, values

Input = list[Array | None]  # values for each of a plan's tensors


class Varied(NamedTuple):
    """The inputs for one program, and the names of the patterns of values among them."""

    inputs: list[Input]
    patterns: set[str]


def varied(
    plan: Plan, most: int, work: int, rng: np.random.Generator, excluded: Collection[str]
) -> Varied:
    """Draws up to `most` different inputs, and fewer if in all they would cost more than `work`.

    The plainest pattern comes first, and the others follow in random order. An input with an
    `excluded` feature is dropped, so there may be none.
    """
    dtype = DTYPES[plan.case.input.dtype]
    first, *rest = patterns(dtype, excluded)
    affordable = work // (1 + plan.work * (1 + plan.derivative_order))
    rng.shuffle(rest)
    if not affordable and rng.random() < 0.5:  # or a large program would never meet the others
        first = rest[0]
    inputs: dict[tuple[bytes, ...], Input] = {}  # by content, since a repeat tells nothing
    used = set()
    for pattern in ([first, *rest] * 3)[: min(most, max(1, affordable))]:
        arrays = values(plan, pattern, rng, excluded)
        given = [array for array in arrays if array is not None]
        if excluded and any(name in excluded for a in given for name in value_features(a, dtype)):
            continue
        if (content := tuple(array.tobytes() for array in given)) not in inputs:
            inputs[content] = arrays
            used.add(pattern)
    return Varied(list(inputs.values()), used)


class Executor:
    """What the modes of one search share in order to run a program.

    A mode calls `run` and `count` for each program, and `hand_over` at the end of its step.
    """

    def __init__(
        self,
        runner: Runner,
        triage: Triage,
        excluded: Collection[str],
        *,
        is_throttled: bool = False,
    ) -> None:
        self.throttle = Throttle(runner.target, is_on=is_throttled)
        self.runner, self.triage, self.excluded = runner, triage, excluded
        self.tally, self.support = Tally(), Support()
        # Both are readings of time.monotonic().
        self.deadline = inf  # when the search must end
        self.epoch = 0.0  # when the campaign's search time was zero
        self._failures: list[Failure] = []  # since the last `hand_over`

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def admits(self, plan: Plan) -> bool:
        """Whether the backend is quick enough for the program. If not, it counts as too large."""
        is_admitted = self.throttle.affordable_inputs(plan, 1) > 0
        if not is_admitted:
            self.tally.too_large += 1
        return is_admitted

    def inputs(self, plan: Plan, rng: np.random.Generator, most: int | None = None) -> Varied:
        """Draws up to `most` inputs, or by default as many as the backend's budget allows."""
        budget = self.runner.target.budget
        plain, transformed = budget.inputs
        if plan.trace.invalid or not self.runner.backend.traits.has_values:
            most = 1  # the values cannot matter
        elif most is None:
            most = transformed if plan.case.transforms else plain
        most = max(1, self.throttle.affordable_inputs(plan, most))
        inputs, used = varied(plan, most, budget.work, rng, self.excluded)
        return Varied(self.runner.backend.for_one_compilation(plan, inputs), used)

    def run(self, plan: Plan, inputs: list[Input]) -> list[Verdict]:
        """Returns a verdict for each input that was run, and keeps the failures for `hand_over`.

        Near the deadline the inputs go a few at a time, and those that find no time are left out.
        The first is always run. A call is not cut short here, since it may be a hang.
        """
        verdicts: list[Verdict] = []
        while True:
            affordable = self.seconds_left / max(self.runner.usual_seconds, 1e-3)
            count = int(max(1, min(len(inputs), affordable)))
            latest = self.runner.run(plan, inputs[:count], searching=True)
            if latest and _has_run_through(latest[-1]):
                self.throttle.note(plan, len(latest), self.runner.usage.last_seconds)
            verdicts += latest
            inputs = inputs[count:]
            has_failed = any(verdict.status != "pass" for verdict in verdicts)
            if has_failed or not inputs or self.seconds_left <= 0:
                break
        self._failures += [self.failure(v, verdicts[0].earlier) for v in verdicts if v.case]
        return verdicts

    def count(self, plan: Plan, verdicts: Sequence[Verdict]) -> None:
        """Adds a program's verdicts to the tally, and to what is known of the backend's support."""
        count_call(self.tally, plan, verdicts)
        self.support.note(plan, verdicts)

    def failure(self, verdict: Verdict, earlier: tuple[Case, ...] = ()) -> Failure:
        """Returns the failure of a failing verdict, dated by the campaign's search time."""
        return Failure.of(self.runner, verdict, time.monotonic() - self.epoch, earlier)

    def hand_over(self) -> bool:
        """Gives triage the failures of a step, and returns whether any looks like a known cause.

        One fault usually fails many inputs and mutations. So a failure is dropped if another has
        the same check and error, and only some of its features.
        """
        failures, self._failures = self._failures, []
        plainest: list[Failure] = []
        for failure in sorted(failures, key=lambda each: len(each.seen.features)):
            if not any(_could_explain(kept, failure) for kept in plainest):
                plainest.append(failure)
        return self._report(plainest)

    def _report(self, failures: list[Failure]) -> bool:
        # benchmarks/trial.py knows the search's calls of `Triage.add` by this function's name.
        return any(list(map(self.triage.add, failures)))


def _has_run_through(verdict: Verdict) -> bool:
    """Whether the call gave a result, so that its time says how fast the backend computes."""
    return verdict.status != "unsupported" and verdict.check not in (*ERRORS, *FATAL)


def _could_explain(plain: Failure, other: Failure) -> bool:
    fails_alike = (plain.check, plain.verdict.error) == (other.check, other.verdict.error)
    return fails_alike and plain.seen.features <= other.seen.features
