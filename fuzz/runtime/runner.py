"""Runs cases on one backend and gives verdicts. Its parts are in `running/`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import ceil

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import OUT
from poolfuzz.cases.plans.cost import compiled_work
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.runtime.running.supervisor import Supervisor
from poolfuzz.fuzz.runtime.running.unsupported import Refusals
from poolfuzz.fuzz.runtime.running.variants import (
    failure_on_further_values,
    problem_on_samples,
    variants_on,
)
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import PASS, Trial, Verdict, first_failure
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.oracles.inputs import Expectations, Inputs

QUICKLY_COMPILED_WORK = 2**11  # a larger case may be slow to compile, through no fault
LARGE_CASE_SECONDS = 15  # the least that the search waits for such a case
ON_SAMPLE = "on the script's own values"

Sample = Sequence[Array | None]  # flat values for a case's first tensors, in any dtype


class Runner(Supervisor):
    """Runs cases on one target, and judges them against the reference.

    There are three ways in. `run` takes one program and its inputs. `attempt` takes a trial, which
    adds earlier calls, repeats and a fresh worker. `replay` takes any case, and attempts each of
    its variants. For example:

        with Runner(Target("torch")) as runner:
            verdict = runner.replay(case)

    Each starts a worker if need be, and raises Unavailable if the target does not work. A crash or
    a hang of the worker is a failing verdict, and no exception.
    """

    believes_refusals = True  # if not, "not implemented" is a failure like any other error

    def __init__(self, target: Target, *, lazy: bool = False, keeps_outputs: bool = False) -> None:
        super().__init__(target, lazy=lazy, keeps_outputs=keeps_outputs)
        self._refusals = Refusals(self)

    def run(
        self,
        plan: Plan,
        inputs: Inputs | None = None,
        *,
        searching: bool = False,
        timeout: float | None = None,
    ) -> list[Verdict]:
        """Runs a plan on each of `inputs`, or on its own values, and returns a verdict for each.

        The list ends at the first error. It is a single verdict if the plan is unsupported, and is
        empty if `searching` skips every input. Raises Undefined if there is no right answer.
        On an export all inputs get the weights of one, and a failure's case has those that ran.
        """
        return self._run(plan, inputs, Trial(plan.case, searching=searching, timeout=timeout))

    def _run(self, plan: Plan, inputs: Inputs | None, trial: Trial) -> list[Verdict]:
        if reason := self.backend.cannot_run(plan):
            return [Verdict("unsupported", reason=reason)]
        inputs = inputs or [[tensor.values for tensor in plan.tensors]]
        inputs = self.backend.for_one_compilation(plan, inputs)
        expected = Expectations(Oracle(plan), inputs, searching=trial.searching)
        traits = self.backend.traits
        if expected.has_bad_indices and not (traits.has_values and traits.rejects_invalid):
            return [Verdict("unsupported", reason=f"{self.backend.name} does not check indices")]
        if not expected.given:
            return []

        self.ensure_started()
        # No stored case can say that a step was repaired.
        earlier = tuple(call for call in self._calls if not call.is_repaired)
        self.note_calls([plan.case])
        # A compiler may unroll a large case element by element, which is slow and yet legal.
        is_compiled = trial.searching and self.backend.compiles
        may_be_slow = is_compiled and compiled_work(plan) > QUICKLY_COMPILED_WORK
        if may_be_slow and not trial.timeout:
            patience = max(LARGE_CASE_SECONDS, 10 * self.usual_seconds)
            trial = replace(trial, timeout=min(self.target.timeout, patience))
        verdicts = self.exchange.run(expected, trial, earlier)

        last = verdicts[-1]
        if may_be_slow and _ran_out_of_time_or_memory(last):
            return [Verdict("unsupported", reason=f"too large: {last.mismatch}")]
        # An accelerator is slow to change hands, so its worker stays unless it says it is spoiled.
        if _may_have_corrupted_memory(expected, last) and not self.target.is_accelerator:
            self.worker.stop()
        self.recycle_if_grown()
        if self.believes_refusals and (unsupported := self._refusals.as_unsupported(plan, last)):
            return [unsupported]
        return verdicts

    def attempt(self, trial: Trial, inputs: Inputs | None = None) -> list[Verdict]:
        """Makes a trial's earlier calls, and returns the verdicts on its last one, as `run` does.

        The case must be pinned to one variant. It runs on `inputs`, or on its own values, as often
        as it takes to make `trial.repeats` runs.
        """
        if trial.fresh or trial.earlier:
            self.worker.stop()
        for call in trial.earlier:
            with suppress(Undefined):
                self._run(Plan(call), None, Trial(call, scrambles_memory=trial.scrambles_memory))
        plan = Plan(trial.case)
        given = list(inputs or [[tensor.values for tensor in plan.tensors]])
        repeated = given * ceil(trial.repeats / len(given))
        return self._run(plan, repeated, trial)

    def replay(
        self, wanted: Trial | Case, *, varied: bool = False, samples: Sequence[Sample] = ()
    ) -> Verdict:
        """Runs any case in each of its variants, and returns the first failure.

        Without one, it returns a pass if any variant ran, and otherwise why the first did not.
        If `varied`, a case without values is also run on other patterns than the default one.
        Each variant that passes is then run on `samples`, whose failure has ON_SAMPLE for its
        reason. Their values are in that verdict, and nowhere in `earlier`.
        """
        trial = wanted if isinstance(wanted, Trial) else Trial(wanted)
        trial = replace(trial, earlier=tuple(map(self.backend.adapt, trial.earlier)))
        case = self.backend.adapt(trial.case)
        try:
            cases = variants_on(self.backend, case)
        except Undefined as error:
            return Verdict("unsupported", reason=str(error))
        verdicts = []
        for variant in cases:
            pinned = replace(trial, case=variant)
            verdict = self._attempt_variant(pinned)
            if verdict.status == "fail":
                return verdict
            if verdict == PASS and self.backend.traits.has_values:
                if varied and (failure := failure_on_further_values(self.attempt, pinned)):
                    return failure
                if problem := problem_on_samples(self.attempt, pinned, samples):
                    return replace(problem, reason=ON_SAMPLE)
            verdicts.append(verdict)
        if PASS not in verdicts:
            return verdicts[0]
        return replace(PASS, fell_back=any(verdict.fell_back for verdict in verdicts))

    def _attempt_variant(self, trial: Trial) -> Verdict:
        """Returns a trial's first failure, or else its first verdict, with no cache to blame."""
        if self.remembers(trial.case) and not self.is_fresh:
            self.worker.stop()
        try:
            verdicts = self.attempt(trial)
        except Undefined as error:
            return Verdict("unsupported", reason=str(error))
        failure = first_failure(verdicts)
        if failure and self.remembers(trial.case):
            self.worker.stop()  # what it has left in the cache would fail later cases
        return failure or verdicts[0]

    def remembers(self, case: Case) -> bool:
        """Whether the case is about a cache that other cases in the worker may have filled."""
        starts_anew = self.backend.has_dynamic_shapes or self.backend.exports_dynamic
        return bool(case.earlier) and not starts_anew

    def says_it_lacks(self, case: Case) -> str:
        """Runs a case, and returns the backend's words if it is unsupported, or else ""."""
        with suppress(Undefined):
            plan = Plan(self.backend.adapt(case))
            if not self.backend.cannot_run(plan) and (verdicts := self.run(plan)):
                return verdicts[0].reason if verdicts[0].status == "unsupported" else ""
        return ""

    def short_timeout(self, margin: float = 1) -> float:
        """Returns enough seconds to tell that a case which is known to hang still does."""
        if not self.target.budget.tells_hangs_early:
            return self.target.timeout
        return margin * min(self.target.timeout, max(1.0, 10 * self.usual_seconds))


def _ran_out_of_time_or_memory(verdict: Verdict) -> bool:
    is_out_of_memory = verdict.check == "crash" and "ran out of memory" in str(verdict.mismatch)
    return verdict.check == "hang" or is_out_of_memory


def _may_have_corrupted_memory(expected: Expectations, last: Verdict) -> bool:
    """Whether a kernel may have written out of bounds, through bad indices or misread ones."""
    plan = expected.oracle.plan
    is_exposed = bool(plan.constants) or not plan.abilities.isdisjoint((OUT, VIA))
    return expected.may_corrupt_worker or (is_exposed and last.check not in (None, "rejects-valid"))
