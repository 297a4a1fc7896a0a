"""Programs that share a compilation: which may, how many, and what is left to split."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random

from poolfuzz.backends.joint import can_join
from poolfuzz.cases.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.features import Features
from poolfuzz.cases.model import Case
from poolfuzz.cases.plan import Plan
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.oracles.several import Expectations
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.programs import Space, long_program, program

MOST_WORK = 2**12  # of each; a compiler may unroll a larger one
MOST_RISK = 0.15
FEWEST, GROWTH = 6, 1.5
DRAWS_FOR_EACH = 5


@dataclass
class Member:
    has: Features
    expected: Expectations
    patterns: set[str]
    failure: Verdict | None = None  # in company, which it must repeat alone

    @property
    def plan(self) -> Plan:
        return self.expected.oracle.plan


class Company:
    """One error spoils a whole compilation, so what has gone with errors is kept out."""

    def __init__(self, most: int) -> None:
        self.most, self.size = most, float(min(most, FEWEST))
        self.waiting: list[list[Member]] = []  # the last is next
        self._errors: Counter[tuple[str, str]] = Counter()
        self._runs: Counter[tuple[str, str]] = Counter()

    @staticmethod
    def _traits(plan: Plan, has: Features) -> list[tuple[str, str]]:
        names = {operator.forward.name for operator in plan.operators}
        return [(name, feature) for name in names for feature in has]

    def admits(self, plan: Plan, has: Features) -> bool:
        if self.most < 2 or plan.work > MOST_WORK or not can_join(plan):
            return False
        traits = self._traits(plan, has)
        return all(self._errors[trait] <= MOST_RISK * self._runs[trait] for trait in traits)

    def learn(self, plan: Plan, has: Features, *, has_failed: bool) -> None:
        if self.most > 1 and can_join(plan):
            traits = self._traits(plan, has)
            self._runs.update(traits)
            self._errors.update(traits if has_failed else ())

    def candidates(self, leader: Case, space: Space, chance: Random) -> Iterator[Case]:
        """Small programs in the leader's modes and with its transform."""
        names = tuple(transform.name for transform in leader.transforms)
        like = replace(
            space,
            transforms=names,
            transformed=len(names),
            depth=1,
            invalid=0,
            dynamic=False,
            abilities=frozenset(),
        )
        dice = Dice(chance.randrange)
        for _ in range(int(DRAWS_FOR_EACH * self.size)):
            with suppress(Invalid, Undefined, BadInput):
                is_long = like.of_role("view") and dice.chance(like.long)
                case = long_program(dice, like) if is_long else program(dice, like, has_tail=False)
                yield replace(case, modes=leader.modes, dynamic=leader.dynamic)

    def note_success(self, members: list[Member]) -> None:
        if len(members) >= self.size / GROWTH:
            self.size = min(self.most, self.size * GROWTH)

    def split(self, members: list[Member]) -> None:
        if not self.waiting:
            self.size = max(min(self.most, FEWEST), self.size / GROWTH)
        middle = len(members) // 2
        self.waiting += [members[middle:], members[:middle]]
