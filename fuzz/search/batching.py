"""Programs that share a compilation: which may, how many, and what is left to split."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random

from poolfuzz.backends.source.batch import can_join
from poolfuzz.cases.features.extract import Features
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.plans.cost import compiled_work
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.oracles.several import Expectations
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.programs import Space, long_program, program

Trait = tuple[str, str]  # a family and a feature, or an operator alone

MOST_WORK = 2**10  # of each; a compiler may unroll a larger one
SLOW_SECONDS = 15
MOST_RISK = 0.15
FEWEST, GROWTH = 12, 1.5
DRAWS_FOR_EACH = 6
SHARE = 0.6  # of the time; the rest goes to programs that are chosen, and run alone


@dataclass
class Member:
    has: Features
    expected: Expectations
    patterns: set[str]
    failure: Verdict | None = None  # in company, which it must repeat alone

    @property
    def plan(self) -> Plan:
        return self.expected.oracle.plan


def _traits(plan: Plan, has: Features) -> list[Trait]:
    own = [feature for feature in has if not feature.startswith("with ")]
    traits = [(operator.family, feature) for operator in plan.operators for feature in own]
    return list({*traits, *((operator.name, "") for operator in plan.operators)})


class Batcher:
    """One error spoils a whole compilation, so a program joins only if it is likely to pass."""

    def __init__(self, most: int) -> None:
        self.most, self.size = most, float(min(most, FEWEST))
        self.waiting: list[list[Member]] = []  # the last is next
        self.seconds = 0.0
        self._failures: Counter[Trait] = Counter()
        self._runs: Counter[Trait] = Counter()
        self._novel = self._novel_failures = 0  # programs with a trait that had not been run

    def is_due(self, search_seconds: float) -> bool:
        return self.most > 1 and self.seconds < SHARE * search_seconds

    def _risk(self, trait: Trait) -> float:
        untried = (self._novel_failures + 0.3) / (self._novel + 1)
        return (self._failures[trait] + untried / 2) / (self._runs[trait] + 1 / 2)

    def admits(self, plan: Plan, has: Features) -> bool:
        is_able = compiled_work(plan) <= MOST_WORK and can_join(plan)
        return is_able and all(self._risk(trait) <= MOST_RISK for trait in _traits(plan, has))

    def learn(self, plan: Plan, has: Features, *, has_failed: bool) -> None:
        if self.most < 2 or plan.trace.invalid or plan.case.transforms:
            return
        traits = _traits(plan, has)
        if not all(self._runs[trait] for trait in traits):
            self._novel += 1
            self._novel_failures += has_failed
        if has_failed:  # what has passed before is blamed last
            traits = [t for t in traits if self._runs[t] == self._failures[t]] or traits
            self._failures.update(traits)
        self._runs.update(traits)

    def candidates(self, space: Space, chance: Random) -> Iterator[Case]:
        dice = Dice(chance.randrange)
        ops = tuple(op for op in space.ops if self._risk((op, "")) <= MOST_RISK)
        like = replace(space.small, ops=ops, transforms=(), invalid=0)
        may_draw = like.weights and space.transformed < 1
        for _ in range(int(DRAWS_FOR_EACH * self.size) if may_draw else 0):
            with suppress(Invalid, Undefined, BadInput):
                is_long = like.of_role("view") and dice.chance(space.long)
                case = long_program(dice, like) if is_long else program(dice, like, has_tail=False)
                yield replace(case, dynamic=False if space.dynamic else None)

    def note_success(self, members: list[Member]) -> None:
        if len(members) >= self.size / GROWTH:
            self.size = min(self.most, self.size * GROWTH)

    def split(self, members: list[Member], seconds: float) -> None:
        """In halves, unless it was so slow that each halving would cost as much again."""
        if not self.waiting:
            self.size = max(min(self.most, FEWEST), self.size / GROWTH)
        middle = len(members) // 2
        halves = [members[middle:], members[:middle]]
        self.waiting += [[each] for each in members] if seconds > SLOW_SECONDS else halves
