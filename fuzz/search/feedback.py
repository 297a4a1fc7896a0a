"""Keeps the programs that reach new branches of a backend's lowerings, and varies them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from random import Random

from poolfuzz.cases.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.model import Case, Tensor
from poolfuzz.cases.plan import Plan
from poolfuzz.cases.refit import refit
from poolfuzz.cases.trace import entering
from poolfuzz.findings.lines import Lines
from poolfuzz.findings.run import Tally
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.strategies import transforms
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.near import near, neighbour
from poolfuzz.strategies.programs import MOST_WORK, Space
from poolfuzz.strategies.steps import step_on

VARIED_SHARE = 0.4  # of the programs
TRIES = 10


@dataclass
class _Kept:
    case: Case
    branches: set[int]
    varied: int = 0


def _other_argument(dice: Dice, plan: Plan) -> Case:
    """One of its pools alone, with one or two arguments drawn again."""
    stage = dice.pick([s for s in plan.stages if s.operator.rank] or plan.stages)
    x = Tensor(stage.source.shape, stage.source.dtype)
    drawn = step_on(dice, stage.operator, entering(x))
    own = {key: value for key, value in stage.step.args.items() if key not in stage.step.references}
    changed = dice.shuffled(sorted(drawn.args))[: dice.between(1, 2)]
    step = drawn.with_args(**{key: value for key, value in own.items() if key not in changed})
    case = refit(Case(x, (step,), dynamic=plan.case.dynamic))
    return transforms.pin(dice, case, [each.name for each in plan.case.transforms])


class Feedback:
    def __init__(self, runner: Runner, space: Space) -> None:
        self.runner, self.space = runner, space
        self._kept: list[_Kept] = []
        self._hits: Counter[int] = Counter()
        self._tried: set[Case] = set()

    def propose(self, chance: Random) -> Case | None:
        if not self._kept or self.space.near or chance.random() > VARIED_SHARE:
            return None
        rarity = [sum(self._hits[b] ** -2 for b in k.branches) / (1 + k.varied) for k in self._kept]
        (kept,), dice = chance.choices(self._kept, rarity), Dice(chance.randrange)
        kept.varied += 1
        around, keeps_arguments = near(self.space, [kept.case]), dice.chance(0.5)
        for _ in range(TRIES if around.near else 0):
            with suppress(BadInput, Invalid, Undefined):
                if keeps_arguments:
                    plan = Plan(neighbour(dice, around))
                else:
                    plan = Plan(_other_argument(dice, Plan(kept.case)))
                if not (plan.trace.invalid or plan.work > MOST_WORK or plan.case in self._tried):
                    self._tried.add(plan.case)
                    return plan.case
        return None

    @contextmanager
    def watching(self, plans: Sequence[Plan], tally: Tally) -> Iterator[None]:
        self._collect(tally)  # what triage has reached is not the doing of these programs
        yield
        branches = self._collect(tally)
        if not branches <= self._hits.keys():
            self._kept += [_Kept(plan.case, branches) for plan in plans if not plan.trace.invalid]
        self._hits.update(branches)

    def _collect(self, tally: Tally) -> set[int]:
        branches: set[int] = set()
        while self.runner.reached:
            said = self.runner.reached.popleft()
            branches.update(said["branches"])
            if said["lines"]:
                tally.add_lines(Lines(**said["lines"]))
        return branches
