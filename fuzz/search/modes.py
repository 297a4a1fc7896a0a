"""Three of the search's four modes. The rule table is the fourth, and search.py schedules them.

Each has a method `step`, which does about one compilation's worth of work. It takes all its
randomness from `chance`, which is seeded by the position in the search.
"""

import time
from contextlib import suppress
from dataclasses import replace
from random import Random

import numpy as np

from poolfuzz.cases.features.extract import Features, program_features
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.operators.operands import abilities_for
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.runtime.batch import run_batch
from poolfuzz.fuzz.runtime.verdict import FATAL, Verdict, first_failure
from poolfuzz.fuzz.search.batching import Batcher, Member
from poolfuzz.fuzz.search.choice import Chooser
from poolfuzz.fuzz.search.counting import count_program, count_unexplained
from poolfuzz.fuzz.search.execution import Executor, Varied
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.oracles.inputs import Expectations
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.mutations import mutations
from poolfuzz.strategies.space import Space

MUTATION_INPUTS, TRANSFORMED_MUTATION_INPUTS = 3, 1
# A small pool is cheap, and its faults often depend on the values, so it gets every pattern.
POOL_INPUTS, POOL_WORK = 11, 2**13
# Most mutations have no transform, and a user's kernel is as often wrong in its gradient.
KERNEL_MUTATED_SHARE = 0.2  # of its drawn programs
MASKED_SHARE = 0.15  # of the search time, at most


def _generator(chance: Random) -> np.random.Generator:
    return np.random.default_rng(chance.getrandbits(64))


class DrawnMode:
    """Runs the next drawn program alone, and then its mutations if nothing has to be compiled."""

    def __init__(self, executor: Executor, chooser: Chooser, batcher: Batcher) -> None:
        self.executor, self.chooser, self.batcher = executor, chooser, batcher

    def step(self, space: Space, chance: Random) -> None:
        executor = self.executor
        chosen, was_masked = self.chooser.choose(space, executor.triage.live_findings, chance)
        if chosen and executor.admits(chosen[0]):
            plan, features = chosen
            rng = _generator(chance)
            verdicts = self.run_alone(plan, features, executor.inputs(plan, rng))
            is_alive = verdicts and verdicts[-1].check not in FATAL
            if is_alive and not plan.trace.invalid and self._may_mutate(chance):
                self._run_mutations(plan, space, chance, rng)
        if executor.hand_over() or was_masked:
            executor.tally.shadowed += 1

    def _may_mutate(self, chance: Random) -> bool:
        """Mutations save the time of a draw, which is nothing beside a compilation or slow call."""
        if self.chooser.budget.picks_programs or self.executor.throttle.is_slow:
            return False
        return not self.chooser.backend.own_function or chance.random() < KERNEL_MUTATED_SHARE

    def run_alone(self, plan: Plan, features: Features, values: Varied) -> list[Verdict]:
        """Runs and counts one program, and tells the chooser what it cost and if it could run."""
        runner = self.executor.runner
        before = runner.usage.framework_seconds
        verdicts = self.executor.run(plan, values.inputs)
        self.count(plan, features, verdicts, values.patterns)
        self.chooser.note_cost(plan, runner.usage.framework_seconds - before)
        if any(verdict.fell_back for verdict in verdicts):
            self.executor.tally.fallback += 1
        if verdicts and verdicts[0].status == "unsupported":
            self.chooser.note_unsupported(plan)
        return verdicts

    def count(
        self, plan: Plan, features: Features, verdicts: list[Verdict], patterns: set[str]
    ) -> None:
        """Counts a drawn program, and teaches the batcher whether such programs pass."""
        self.executor.count(plan, verdicts)
        count_program(self.executor.tally, plan, features, verdicts, patterns)
        has_failed = any(verdict.status != "pass" for verdict in verdicts)
        self.batcher.learn(plan, features, has_failed=has_failed)

    def _run_mutations(
        self, plan: Plan, space: Space, chance: Random, rng: np.random.Generator
    ) -> None:
        """Runs each new mutation, until the time is up or one of them has cost a worker.

        It skips those that are excluded, and those that fit a known hang, each of which would take
        a whole timeout.
        """
        executor, chooser = self.executor, self.chooser
        known = executor.triage.live_findings if chooser.adaptive else []
        hangs = [finding for finding in known if finding.check == "hang"]
        seen = {plan.case}
        for case in mutations(Dice(chance.randrange), space, plan):
            if executor.seconds_left <= 0:
                break
            with suppress(Undefined, BadInput):
                mutation = chooser.planned(case)
                if mutation.case in seen or (mutation.trace.invalid and not chooser.space.invalid):
                    continue
                if hangs or chooser.excluded:  # features are too slow to compute for nothing
                    features = program_features(mutation)
                    if features & chooser.excluded or any(f.fits("hang", features) for f in hangs):
                        continue
                seen.add(mutation.case)
                if not executor.admits(mutation):
                    continue
                inputs = executor.inputs(mutation, rng, _most_inputs(mutation)).inputs
                verdicts = executor.run(mutation, inputs)
                executor.count(mutation, verdicts)
                if verdicts and verdicts[-1].check in FATAL:  # the next may well be fatal too
                    break


def _most_inputs(mutation: Plan) -> int:
    if mutation.case.transforms:
        return TRANSFORMED_MUTATION_INPUTS
    if _is_plain_pooling(mutation):
        return max(MUTATION_INPUTS, min(POOL_INPUTS, POOL_WORK // mutation.work))
    return MUTATION_INPUTS


def _is_plain_pooling(plan: Plan) -> bool:
    """Whether it is a valid chain of views and at least one pool, on one tensor with elements."""
    if len(plan.tensors) > 1 or not plan.case.is_chain or plan.case.earlier or plan.trace.invalid:
        return False
    return any(stage.axes for stage in plan.stages) and all(map(_is_plain_step, plan.stages))


def _is_plain_step(stage: Stage) -> bool:
    if not all(flow.layout.size for flow in (stage.source, *stage.results)):
        return False
    if stage.operator.is_pool:
        return not abilities_for(stage.step)
    return stage.operator.is_view and stage.source.dtype == stage.result.dtype


class BatchMode:
    """Runs several programs in one compilation. `Batcher` decides which, and how many.

    A batch can only show that programs pass. If it raises, it is split. A member with a wrong
    result is run again alone, and only that failure goes to triage. Both wait for a later step,
    in `Batcher.waiting`. A program is counted once it has passed, or has been run alone.
    """

    def __init__(self, drawn: DrawnMode) -> None:
        self.drawn = drawn
        self.executor, self.chooser, self.batcher = drawn.executor, drawn.chooser, drawn.batcher

    def step(self, space: Space, chance: Random) -> None:
        waiting = self.batcher.waiting
        members = waiting.pop() if waiting else self._gather(space, chance)
        if len(members) > 1:
            self._run_batch(members)
        elif members:
            self._run_alone(members[0])
        else:
            self.drawn.step(space, chance)

    def _gather(self, space: Space, chance: Random) -> list[Member]:
        """Draws a batch of programs that are likely to pass. It takes up one position."""
        executor = self.executor
        rng = _generator(chance)
        members: list[Member] = []
        known = executor.triage.live_findings
        for plan, features in self.chooser.choose_batch(space, known, chance):
            inputs, patterns = executor.inputs(plan, rng)
            expected = Expectations(Oracle(plan), inputs, searching=True)
            if expected.given:
                members.append(Member(features, expected, patterns))
        return members

    def _run_batch(self, members: list[Member]) -> None:
        started = time.monotonic()
        results = run_batch(self.executor.runner, [member.expected for member in members])
        if results is None:
            self.batcher.split(members, time.monotonic() - started)
            return
        self.batcher.note_success(len(members), time.monotonic() - started)
        for member, verdicts in zip(members, results):
            if failure := first_failure(verdicts):
                self.batcher.waiting.append([replace(member, failure=failure)])
            else:
                self.drawn.count(member.plan, member.features, verdicts, member.patterns)

    def _run_alone(self, member: Member) -> None:
        values = Varied([list(given) for given in member.expected.given], member.patterns)
        verdicts = self.drawn.run_alone(member.plan, member.features, values)
        if member.failure and not first_failure(verdicts):
            count_unexplained(self.executor.tally, member.failure)
        if self.executor.hand_over():
            self.executor.tally.shadowed += 1


class MaskedMode:
    """Runs again the programs that failed of a known cause, which may have masked a second fault.

    Triage supplies each with that cause taken out. It was counted as a program when it was drawn,
    so only its comparisons are counted here.
    """

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.seconds = 0.0  # that the search has given this mode

    def is_due(self, search_seconds: float) -> bool:
        has_programs = bool(self.executor.triage.examiner.repaired_programs)
        return has_programs and self.seconds < MASKED_SHARE * search_seconds

    def step(self, chance: Random) -> None:
        executor = self.executor
        plan = Plan(executor.triage.examiner.repaired_programs.pop())
        verdicts = executor.run(plan, executor.inputs(plan, _generator(chance)).inputs)
        executor.tally.comparisons += sum(verdict.status != "unsupported" for verdict in verdicts)
        executor.hand_over()
