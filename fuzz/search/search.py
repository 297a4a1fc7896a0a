"""One backend's search: runs each next program on many inputs, and hands on what fails."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf
from random import Random

import numpy as np

from poolfuzz.backends.backend import Backend
from poolfuzz.cases.features.extract import Features, features, program_features
from poolfuzz.cases.features.signature import main_op
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.operators.operands import abilities_for
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.review.known import Exclusion
from poolfuzz.findings.run import Tally
from poolfuzz.fuzz.runtime.batch import run_batch
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import FATAL, Verdict, first_failure
from poolfuzz.fuzz.search.batching import Batcher, Member
from poolfuzz.fuzz.search.choice import Chooser, Drawn
from poolfuzz.fuzz.search.counting import count_call, count_program, count_unexplained
from poolfuzz.fuzz.search.inputs import Varied, varied
from poolfuzz.fuzz.search.rule_table import RuleTable
from poolfuzz.fuzz.search.support import Support
from poolfuzz.fuzz.triage.failure import Failure
from poolfuzz.fuzz.triage.triage import Triage
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.oracles.several import Expectations
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.mutations import mutations
from poolfuzz.strategies.programs import Space

MUTATION_INPUTS = (3, 1)  # without and with transforms
POOL_INPUTS, POOL_WORK = 11, 2**13  # a small pool gets every pattern of values
SHADOW_SHARE = 0.15  # of the time, at most, for programs that failed of a known cause


def space_for(backend: Backend, wanted: Space, exclusions: Sequence[Exclusion] = ()) -> Space:
    """The part of `wanted` that the backend can run and that is not excluded."""

    def kept(name: str) -> tuple[str, ...]:
        left_out = {each for exclusion in exclusions for each in getattr(exclusion, name)}
        return tuple(
            n for n in getattr(wanted, name) if n in getattr(backend, name) and n not in left_out
        )

    transforms = kept("transforms")
    return replace(
        wanted,
        ops=kept("ops") if transforms or wanted.transformed < 1 else (),
        dtypes=kept("dtypes"),
        transforms=transforms,
        depth=backend.traits.transform_depth or wanted.depth,
        invalid=wanted.invalid * backend.traits.knows_rules,
        layouts=backend.layouts != "none",
        buffers=backend.traits.has_buffers,
        dynamic=backend.has_dynamic_shapes or backend.exports_dynamic,
        abilities=backend.abilities,
        long=2 * wanted.long if backend.tuning.fuses else wanted.long,
        clips_windows=backend.clips_windows,
    )


def _is_plain_pooling(plan: Plan) -> bool:
    """Whether it is a valid chain of views and at least one pool, on one tensor with elements."""
    case = plan.case
    if len(plan.tensors) > 1 or not case.is_chain or case.transforms or case.earlier:
        return False
    if plan.trace.invalid or not any(stage.axes for stage in plan.stages):
        return False
    return all(map(_is_plain_step, plan.stages))


def _is_plain_step(stage: Stage) -> bool:
    if not all(flow.layout.size for flow in (stage.source, *stage.results)):
        return False
    if stage.operator.is_pool:
        return not abilities_for(stage.step)
    return stage.operator.is_view and stage.source.dtype == stage.result.dtype


def _mutation_inputs(plan: Plan) -> int:
    usual = MUTATION_INPUTS[bool(plan.case.transforms)]
    if _is_plain_pooling(plan):
        return max(usual, min(POOL_INPUTS, POOL_WORK // plan.work))
    return usual


class Search:
    def __init__(
        self,
        runner: Runner,
        triage: Triage,
        space: Space,
        seed: int,
        exclusions: Sequence[Exclusion],
        *,
        adaptive: bool,
    ) -> None:
        """Unless it is `adaptive`, what it runs depends on the seed alone."""
        self.runner, self.triage, self.seed, self.adaptive = runner, triage, seed, adaptive
        self.backend, self.budget, self.space = runner.backend, runner.target.budget, space
        self.excluded = {feature for exclusion in exclusions for feature in exclusion.features}
        self.support = Support()
        self.chooser = Chooser(runner.target, space, seed, self.excluded)
        self.deadline = inf  # by time.monotonic(); after it a program gets one input
        may_join = adaptive and not (space.near or runner.target.against)
        self._batcher = Batcher(self.backend.tuning.batch_size if may_join else 1)
        self._table = RuleTable(space, seed, lambda case: not self.excluded or self.covers(case))
        self._own_seconds = self._shadow_seconds = 0.0
        self._failures: list[Failure] = []  # of the current program and its mutations
        self._epoch = 0.0  # when the campaign's search time was zero
        # Hypothesis sets itself up, before the clock starts.
        if space.weights and not runner.worker.is_lazy:
            self.chooser.stream_of(space.small if adaptive else space)(-1)

    @property
    def tally(self) -> Tally:
        return self.chooser.tally

    def covers(self, case: Case) -> bool:
        """Whether the case lies in the part of the space that this search may draw from."""
        space = self.space
        return (
            main_op(case) in space.ops
            and case.input.dtype in space.dtypes
            and all(transform.name in space.transforms for transform in case.transforms)
            and self.excluded.isdisjoint(features(Plan(case)))
        )

    def step(self, clock: float, space: Space | None = None) -> None:
        """About one compilation's worth. `clock` is the campaign's search time so far."""
        self._epoch, chooser = time.monotonic() - clock, self.chooser
        start, started = chooser.position, time.monotonic()
        chance = Random(f"{self.seed}:{start}:inputs")
        with np.errstate(all="ignore"):
            space = space or self._space_for_now(start)
            if self._is_shadows_turn():
                self._run_shadowed(chance)
                self._shadow_seconds += time.monotonic() - started
            elif self._batcher.waiting or self._batcher.is_due(self._own_seconds):
                self._run_company(space, chance)
                self._batcher.seconds += time.monotonic() - started
            else:
                self._run_next(space, chance)
        self._own_seconds += time.monotonic() - started
        if self._seconds_left > 0:
            self._walk_table(range(start, chooser.position))

    @property
    def _seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def _space_for_now(self, position: int) -> Space:
        """Most faults fit in a small program, so the others come in by degrees."""
        is_wide = Random(position).random() < self._own_seconds / self.budget.opening_seconds
        return self.space if is_wide or not self.adaptive else self.space.small

    def _choose(self, space: Space, chance: Random) -> Drawn | None:
        chooser = self.chooser
        if not self.adaptive:
            return chooser.draw(space)
        drawn = (chooser.most_promising if self.budget.picks_programs else chooser.draw)(space)
        return drawn and chooser.steered(drawn, self.triage.live_findings, chance)

    def _run_next(self, space: Space, chance: Random) -> None:
        self.chooser.is_shadowed = False
        if chosen := self._choose(space, chance):
            plan, has = chosen
            rng = np.random.default_rng(chance.getrandbits(64))
            verdicts = self._run_alone(plan, has, self._inputs(plan, rng))
            is_alive = verdicts and verdicts[-1].check not in FATAL
            if is_alive and not (self.budget.picks_programs or plan.trace.invalid):
                self._run_mutations(plan, space, chance, rng)
        self.tally.shadowed += self._report() or self.chooser.is_shadowed

    def _is_shadows_turn(self) -> bool:
        is_due = self._shadow_seconds < SHADOW_SHARE * self._own_seconds
        return self.adaptive and is_due and bool(self.triage.examiner.shadowed)

    def _run_shadowed(self, chance: Random) -> None:
        """Judges a program with its known cause taken out, on new inputs. It was counted before."""
        plan = Plan(self.triage.examiner.shadowed.pop())
        rng = np.random.default_rng(chance.getrandbits(64))
        verdicts, earlier = self._in_time(plan, self._inputs(plan, rng).inputs)
        self._note_failures(verdicts, earlier)
        self.tally.comparisons += sum(verdict.status != "unsupported" for verdict in verdicts)
        self._report()

    def _walk_table(self, positions: range) -> None:
        table, started = self._table, time.monotonic()
        due = table.due_after(self._own_seconds) if self.adaptive else table.due_at(positions)
        for case in due:
            verdict = self.runner.replay(case)
            count_call(self.tally, Plan(case), [verdict])
            if verdict.case:
                self.triage.add(Failure.of(self.runner, verdict, time.monotonic() - self._epoch))
        table.seconds += time.monotonic() - started

    def _inputs(self, plan: Plan, rng: np.random.Generator, most: int = 0) -> Varied:
        most = most or self.budget.inputs[bool(plan.case.transforms)]
        if plan.trace.invalid or not self.backend.traits.has_values:
            most = 1
        return varied(plan, most, self.budget.work, rng, self.excluded)

    def _gathered(self, space: Space, chance: Random) -> list[Member]:
        company, known, members = self._batcher, self.triage.live_findings, list[Member]()
        self.chooser.position += 1
        rng = np.random.default_rng(chance.getrandbits(64))
        candidates = map(self.chooser.admitted, company.candidates(space, chance))
        for plan, has in filter(None, candidates):
            if not company.admits(plan, has) or self.backend.cannot_run(plan):
                continue
            if any(finding.fits(finding.check, has) for finding in known):
                continue
            inputs, patterns = self._inputs(plan, rng)
            if (expected := Expectations(Oracle(plan), inputs, searching=True)).given:
                members.append(Member(has, expected, patterns))
            if len(members) >= company.size:
                break
        return members

    def _run_company(self, space: Space, chance: Random) -> None:
        """A program counts once it has passed, or has been run alone."""
        company = self._batcher
        members = company.waiting.pop() if company.waiting else self._gathered(space, chance)
        if len(members) < 2:
            return self._run_member(members[0]) if members else self._run_next(space, chance)
        started = time.monotonic()
        found = run_batch(self.runner, [member.expected for member in members])
        if found is None:
            return company.split(members, time.monotonic() - started)
        company.note_success(members)
        for member, verdicts in zip(members, found):
            if failure := first_failure(verdicts):
                company.waiting.append([replace(member, failure=failure)])
            else:
                self._count(member.plan, verdicts)
                self._count_drawn(member.plan, member.has, verdicts, member.patterns)
                self.chooser.note_covered(member.plan, member.has)

    def _run_member(self, member: Member) -> None:
        inputs = [list(values) for values in member.expected.given]
        verdicts = self._run_alone(member.plan, member.has, Varied(inputs, member.patterns))
        if member.failure and not first_failure(verdicts):
            count_unexplained(self.tally, member.failure)
        self.tally.shadowed += self._report()

    def _run_alone(self, plan: Plan, has: Features, values: Varied) -> list[Verdict]:
        before = self.runner.usage.framework_seconds
        verdicts = self._run(plan, values.inputs)
        self.chooser.note_cost(plan, self.runner.usage.framework_seconds - before)
        self.tally.fallback += any(verdict.fell_back for verdict in verdicts)
        self._count_drawn(plan, has, verdicts, values.patterns)
        if verdicts and verdicts[0].status == "unsupported":
            self.chooser.note_unsupported(plan)
        return verdicts

    def _count_drawn(
        self, plan: Plan, has: Features, verdicts: list[Verdict], patterns: set[str]
    ) -> None:
        count_program(self.tally, plan, has, verdicts, patterns)
        has_failed = any(verdict.status != "pass" for verdict in verdicts)
        self._batcher.learn(plan, has, has_failed=has_failed)

    def _count(self, plan: Plan, verdicts: list[Verdict]) -> None:
        count_call(self.tally, plan, verdicts)
        self.support.note(plan, verdicts)

    def _run(self, plan: Plan, inputs: list[list[Array | None]]) -> list[Verdict]:
        verdicts, earlier = self._in_time(plan, inputs)
        self._note_failures(verdicts, earlier)
        self._count(plan, verdicts)
        return verdicts

    def _note_failures(self, verdicts: list[Verdict], earlier: tuple[Case, ...]) -> None:
        when = time.monotonic() - self._epoch
        self._failures += [Failure.of(self.runner, v, when, earlier) for v in verdicts if v.case]

    def _in_time(
        self, plan: Plan, inputs: list[list[Array | None]]
    ) -> tuple[list[Verdict], tuple[Case, ...]]:
        """The verdicts, and the calls before them. Near the deadline, inputs go a few at a time.

        A call is never cut short, since it may be a hang.
        """
        runner, verdicts = self.runner, list[Verdict]()
        while True:
            affordable = self._seconds_left / max(runner.usual_seconds, 1e-3)
            count = int(max(1, min(len(inputs), affordable)))
            verdicts += runner.run(plan, inputs[:count], searching=True)
            inputs = inputs[count:]
            has_failed = any(verdict.status != "pass" for verdict in verdicts)
            if has_failed or not inputs or self._seconds_left <= 0:
                return verdicts, verdicts[0].earlier if verdicts else ()

    def _run_mutations(
        self, plan: Plan, space: Space, chance: Random, rng: np.random.Generator
    ) -> None:
        verdicts: list[Verdict] = []
        seen = {plan.case}
        hangs = [f for f in self.triage.live_findings if f.check == "hang" and self.adaptive]
        for case in mutations(Dice(chance.randrange), space, plan):
            if self._seconds_left <= 0:
                break
            with suppress(Undefined, BadInput):
                other = self.chooser.planned(case)
                has = program_features(other) if hangs or self.excluded else frozenset()
                is_allowed = self.excluded.isdisjoint(has) and (
                    self.space.invalid or not other.trace.invalid
                )
                if other.case in seen or not is_allowed or any(f.fits("hang", has) for f in hangs):
                    continue
                seen.add(other.case)
                verdicts += self._run(
                    other, self._inputs(other, rng, _mutation_inputs(other)).inputs
                )
            if verdicts and verdicts[-1].check in FATAL:  # the next may well be too
                break

    def _report(self) -> bool:
        """Hands on the plainest failure, and each other that no earlier one could explain.

        Says whether any looks like a known fault.
        """
        failures, self._failures = self._failures, []
        reported: list[Failure] = []
        for failure in sorted(failures, key=lambda each: len(each.seen.features)):
            if not any(
                (each.check, each.verdict.error) == (failure.check, failure.verdict.error)
                and each.seen.features <= failure.seen.features
                for each in reported
            ):
                reported.append(failure)
        return sum(map(self.triage.add, reported)) > 0
