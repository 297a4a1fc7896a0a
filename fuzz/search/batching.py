"""The policy for batches: which programs may share a compilation, and how many at a time."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from random import Random

from poolfuzz.backends.source.batch import can_batch
from poolfuzz.cases.features.extract import Features
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.plans.cost import compiled_work
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.oracles.inputs import Expectations
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.programs import long_program, program
from poolfuzz.strategies.space import Space

# What a failure may be blamed on: a family with a feature, or an operator's name with None.
Trait = tuple[str, str | None]

MOST_WORK = 2**10  # for each step of a member; a compiler may unroll a larger one
MOST_LAYERED_WORK = 2**16  # of a member with a layer, whose many channels are never unrolled
MOST_LAYERED_WINDOW = 64  # the elements of each window of such a member
SLOW_SECONDS = 15  # a batch that fails after this long is not halved
MOST_RISK = 0.15  # the estimated chance of failure, for any trait of a member
FEWEST, GROWTH = 12, 1.5  # the size that batches start at, and the factor by which it changes
DRAWS_FOR_EACH_CANDIDATE = 3  # at most, since many programs are refused
SHARE = 0.6  # of the time; the rest goes to programs that are chosen, and run alone
SHARE_BESIDE_DYNAMIC = 0.5  # where dynamic sizes need exports of their own


@dataclass
class Member:
    """One program of a batch, with its inputs and what the reference expects of them."""

    features: Features
    expected: Expectations
    patterns: set[str]
    failure: Verdict | None = None  # what it did in a batch, and must do again alone

    @property
    def plan(self) -> Plan:
        return self.expected.oracle.plan


def _traits(plan: Plan, features: Features) -> list[Trait]:
    telling = [feature for feature in features if not feature.startswith("with ")]
    traits = [(operator.family, feature) for operator in plan.operators for feature in telling]
    return list({*traits, *((operator.name, None) for operator in plan.operators)})


def _is_small(plan: Plan) -> bool:
    """Whether a program adds little to the time of a compilation."""
    if not any(operator.is_layer for operator in plan.operators):
        return compiled_work(plan) <= MOST_WORK * len(plan.stages)
    windows = (prod(axis.width for axis in stage.axes) for stage in plan.stages)
    return plan.work <= MOST_LAYERED_WORK and max(windows) <= MOST_LAYERED_WINDOW


class Batcher:
    """Admits to a batch only programs that are likely to pass, since one error spoils all.

    It learns that from every drawn program, by counting the runs and failures of each trait.
    Batches grow while they succeed, up to `most` members, and shrink when one raises. A `most` of 1
    turns them off.
    """

    def __init__(self, most: int, *, exports_dynamic: bool = False) -> None:
        self.most = most
        self.share = SHARE_BESIDE_DYNAMIC if exports_dynamic else SHARE
        self.member_seconds = 0.0  # what each member of the last whole batch took
        self.size = float(min(most, FEWEST))  # of the next batch
        self.waiting: list[list[Member]] = []  # the last is next
        self.seconds = 0.0  # that the search has given to batches
        self._failures: Counter[Trait] = Counter()
        self._runs: Counter[Trait] = Counter()
        self._novel = self._novel_failures = 0  # programs with a trait that had not been run

    def is_due(self, search_seconds: float) -> bool:
        return self.most > 1 and self.seconds < self.share * search_seconds

    def _risk(self, trait: Trait) -> float:
        """Estimates the chance that a program with this trait fails.

        A trait starts with half a run at the failure rate of programs that had an untried trait.
        """
        untried = (self._novel_failures + 0.3) / (self._novel + 1)
        return (self._failures[trait] + untried / 2) / (self._runs[trait] + 1 / 2)

    def admits(self, plan: Plan, features: Features) -> bool:
        is_able = can_batch(plan) and _is_small(plan)
        return is_able and all(self._risk(trait) <= MOST_RISK for trait in _traits(plan, features))

    def learn(self, plan: Plan, features: Features, *, has_failed: bool) -> None:
        """Notes whether a program passed. One that could never be in a batch is ignored.

        A pass with dynamic sizes or earlier calls counts, but a failure may be due to those.
        """
        if self.most < 2 or plan.trace.invalid or plan.case.transforms:
            return
        if has_failed and (plan.case.dynamic or plan.case.earlier):
            return
        traits = _traits(plan, features)
        if not all(self._runs[trait] for trait in traits):
            self._novel += 1
            self._novel_failures += int(has_failed)
        if has_failed:  # the traits that have never passed take the blame, if there are any
            traits = [t for t in traits if self._runs[t] == self._failures[t]] or traits
            self._failures.update(traits)
        self._runs.update(traits)

    def candidates(self, space: Space, chance: Random, wanted: int) -> Iterator[Case]:
        """Yields small, valid, untransformed programs of the operators that mostly pass.

        They are enough for about `wanted` of them to be admitted.
        """
        dice = Dice(chance.randrange)
        ops = tuple(op for op in space.ops if self._risk((op, None)) <= MOST_RISK)
        safe = replace(space.small, ops=ops, transforms=(), invalid=0)
        if not safe.weights or space.transformed == 1:
            return
        for _ in range(DRAWS_FOR_EACH_CANDIDATE * wanted):
            with suppress(Invalid, Undefined, BadInput):
                is_long = safe.has_long_programs and dice.chance(space.long)
                case = long_program(dice, safe) if is_long else program(dice, safe, has_tail=False)
                yield replace(case, dynamic=False if space.dynamic else None)

    def note_success(self, members: int, seconds: float) -> None:
        """Lets batches grow, if this one ran without an error and was nearly full."""
        if members >= self.size / GROWTH:
            self.member_seconds = seconds / members
            self.size = min(self.most, self.size * GROWTH)

    def split(self, members: list[Member], seconds: float) -> None:
        """Queues the halves of a batch that raised, and lets batches shrink.

        If it took so long that each halving would cost as much again, the members are queued
        singly.
        """
        if not self.waiting:
            self.size = max(min(self.most, FEWEST), self.size / GROWTH)
        middle = len(members) // 2
        halves = [members[middle:], members[:middle]]
        self.waiting += [[each] for each in members] if seconds > SLOW_SECONDS else halves
