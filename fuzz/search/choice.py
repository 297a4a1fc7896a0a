"""Chooses the next program of one backend's search."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from random import Random

from poolfuzz.cases.features.extract import NEUTRAL, Features, program_features
from poolfuzz.cases.features.signature import main_op
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Tally
from poolfuzz.fuzz.reduce.cure import cures
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.dataflow import meetings
from poolfuzz.strategies.circumstances import with_second_sizes
from poolfuzz.strategies.programs import Space
from poolfuzz.strategies.stream import stream

DRAW_SECONDS = 0.004
CHOOSING_SHARE = 0.1  # of a compilation's time that may go into choosing the program
MOST_SPARES = 12
OPENING_WORK = 2**10
DYNAMIC_SHARE = 0.4  # of the time, at most: symbolic sizes compile many times slower

Drawn = tuple[Plan, Features]


def _is_long(plan: Plan) -> bool:
    return len(plan.stages) > 3 or (len(plan.stages) > 1 and not plan.case.is_chain)


def _kind(case: Case) -> tuple[str, ...]:
    return (main_op(case), case.input.dtype, *sorted({t.name for t in case.transforms}))


def _combinations(plan: Plan, has: Features) -> list[tuple[str, ...]]:
    if _is_long(plan):  # its many features would drown what only a long program can show
        setting = [*sorted(plan.abilities), *["derivative"] * bool(plan.derivative_order)]
        return [*dict.fromkeys(meetings(plan)), ("long",), *combinations(setting, 2)]
    op = main_op(plan.case)
    telling = sorted(f for f in has if f not in NEUTRAL and not f.startswith("with "))
    # Forward and backward are different kernels, and so is each rank.
    family = f"{OPERATORS[op].forward.name} {'derivative' in has}"
    return [
        (op,),
        *((op, f) for f in telling),
        *((family, *p) for p in combinations(telling, 2)),
    ]


class Chooser:
    def __init__(self, target: Target, space: Space, seed: int, excluded: Collection[str]) -> None:
        self.backend, self.budget, self.space = target.backend, target.budget, space
        self.seed, self.excluded = seed, frozenset(excluded)
        self.tally, self.position = Tally(), 0
        self.is_shadowed = False  # whether a known cause has touched the last choice
        self._streams: dict[Space, Callable[[int], Case]] = {}
        self._covered: Counter[tuple[str, ...]] = Counter()
        self._unsupported: Counter[tuple[str, ...]] = Counter()
        self._spares: dict[str, list[Drawn]] = {}
        self._program_seconds = 0.0
        self._seconds = {False: 0.0, True: 0.0}  # by whether shapes were dynamic

    def stream_of(self, space: Space) -> Callable[[int], Case]:
        if space not in self._streams:
            self._streams[space] = stream(space, self.seed)
        return self._streams[space]

    def planned(self, case: Case) -> Plan:
        """Without its earlier calls, if one of them is outside what may be searched."""
        plan = Plan.of(self.backend.adapt(case))
        for call in plan.earlier:
            is_excluded = self.excluded and not self.excluded.isdisjoint(program_features(call))
            if is_excluded or call.case.input.dtype not in self.space.dtypes:
                return Plan(replace(plan.case, earlier=()))
        return plan

    def draw(self, space: Space) -> Drawn | None:
        self.position += 1
        return self.admitted(self.stream_of(space)(self.position - 1))

    def admitted(self, case: Case) -> Drawn | None:
        with suppress(Undefined):
            if self.backend.exports_dynamic and case.dynamic:
                case = Random(self.position).choice(with_second_sizes(case) or [case])
            plan = self.planned(case)
            has = program_features(plan)
            if not self.excluded.isdisjoint(has):
                self.tally.excluded += 1
                return None
            return plan, has
        return None

    def _promise(self, drawn: Drawn) -> float:
        """How much a program would cover that this backend has not been tried on."""
        pairs = _combinations(*drawn)
        novelty = sum(1 / (1 + self._covered[pair]) for pair in pairs) / len(pairs) ** 0.5
        return float(novelty / (1 + 4 * self._unsupported[_kind(drawn[0].case)]))

    def most_promising(self, space: Space) -> Drawn | None:
        """The best spare program of the family that comes up, so families keep their shares."""
        count = 2 + min(14, int(self._program_seconds * CHOOSING_SHARE / DRAW_SECONDS))
        spares: list[Drawn] = []
        options = list(filter(None, (self.draw(space) for _ in range(count))))
        runnable = [drawn for drawn in options if not self.backend.cannot_run(drawn[0])]
        if not runnable:
            return next(iter(options), None)
        if space is not self.space:  # the opening; a larger program has more features to promise
            runnable = [each for each in runnable if each[0].work <= OPENING_WORK] or runnable
        for drawn in runnable:
            family = "" if _is_long(drawn[0]) else OPERATORS[main_op(drawn[0].case)].family
            spares = self._spares.setdefault(family, [])
            spares.append(drawn)
            del spares[:-MOST_SPARES]
        return spares.pop(max(range(len(spares)), key=lambda at: self._promise(spares[at])))

    def steered(self, drawn: Drawn, known: Iterable[Finding], chance: Random) -> Drawn | None:
        """Mostly away from what is unsupported, dear, or spoilt by a known fault."""
        plan, has = drawn
        if chance.random() > 1 / (1 + self._unsupported[_kind(plan.case)]):
            return None
        if plan.case.dynamic and self._seconds[True] > DYNAMIC_SHARE * sum(self._seconds.values()):
            plan = Plan(self.backend.adapt(replace(plan.case, dynamic=False, earlier=())))
            has = program_features(plan)
        for finding in known:
            is_costly = finding.check == "hang" or (
                self.budget.avoids_known and chance.random() < self.budget.avoids_known
            )
            if is_costly and finding.fits(finding.check, has):
                self.is_shadowed = True
                if not (cured := cures(self.backend, plan, has, finding)):
                    self.tally.avoided += 1
                    return None
                plan = chance.choice(cured)
                has = program_features(plan)
        self.note_covered(plan, has)
        return plan, has

    def note_covered(self, plan: Plan, has: Features) -> None:
        if self.budget.picks_programs:
            self._covered.update(_combinations(plan, has))

    def note_unsupported(self, plan: Plan) -> None:
        # What the description rules out costs nothing, and says nothing of its kind.
        self._unsupported[_kind(plan.case)] += not self.backend.cannot_run(plan)

    def note_cost(self, plan: Plan, seconds: float) -> None:
        self._program_seconds += (seconds - self._program_seconds) / 8
        self._seconds[bool(plan.case.dynamic)] += seconds
