"""Chooses the next program of one backend's search.

Where a compilation is costly, it pays to draw several programs and run the one with most
combinations of features that the backend has not met.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from random import Random
from typing import NamedTuple

from poolfuzz.cases.features.extract import NEUTRAL, Features, program_features
from poolfuzz.cases.features.signature import main_op
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.operators.operator import Flow, Stage
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Tally
from poolfuzz.fuzz.reduce.cure import cures
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.strategies.circumstances import with_second_sizes
from poolfuzz.strategies.space import Space
from poolfuzz.strategies.stream import stream

DRAW_SECONDS = 0.004  # about what it costs to draw a program and rate it
CHOOSING_SHARE = 0.1  # of a compilation's time that may go into choosing the program
MOST_SPARES = 12  # drawn programs of one family that are kept for later choices
OPENING_WORK = 2**10  # the size of program that is preferred while the search is opening
FITTING_TRIES = 16  # draws for one position, where a user's function takes only some
DYNAMIC_SHARE = 0.4  # of the time, at most: symbolic sizes compile many times slower

Drawn = tuple[Plan, Features]


class Choice(NamedTuple):
    program: Drawn | None
    was_masked: bool = False  # whether a known cause has changed the program, or ruled it out


def _is_long(plan: Plan) -> bool:
    return len(plan.stages) > 3 or (len(plan.stages) > 1 and not plan.case.is_chain)


def _support_key(case: Case) -> tuple[str, ...]:
    """Returns what mostly decides if a backend supports a case: operator, dtype and transforms."""
    return (main_op(case), case.input.dtype, *sorted({t.name for t in case.transforms}))


def _label(stage: Stage) -> str:
    """Returns the class of step that it is, as a compiler's fusion would see it."""
    operator = stage.operator
    if operator.reads_storage:
        return "reads storage"
    if operator.is_view and not stage.result.layout.is_contiguous:
        return "view with strides"
    return f"{operator.role} of a tensor" if stage.operands else operator.role


def _dataflow(plan: Plan) -> Iterator[tuple[str, ...]]:
    """Yields the ways in which a program's steps meet, which a compiler fuses and reorders.

    They are each path of two or three steps, such as ("view", "pool"); each operator that has read
    a storage before it is written; and whether what is written descends from that same storage.
    """
    path_to: dict[int, tuple[str, ...]] = {}  # by the identity of a flow
    origins = {name: {name} for name in plan.slots}  # the inputs from which a storage descends
    reads: list[tuple[Flow, str]] = []  # each tensor that was read, and by which operator
    for stage in plan.stages:
        used = [stage.source, *stage.operands.values()]
        paths = [(*path_to.get(id(flow), ())[-2:], _label(stage)) for flow in used]
        yield from (path[-length:] for path in paths for length in (2, 3) if len(path) >= length)
        if written := stage.destination:
            yield from (("written after", op) for flow, op in reads if flow.home == written.home)
            for flow in used[1:]:
                is_from_itself = written.home in origins[flow.home]
                yield ("written with", "itself" if is_from_itself else "another", stage.step.op)
        reads += [(flow, stage.step.op) for flow in (used[1:] if stage.aliases else used)]
        for result in stage.results:
            path_to[id(result)] = paths[0]
            origins.setdefault(result.home, {result.home}.union(*(origins[f.home] for f in used)))


def _combinations(plan: Plan, features: Features) -> list[tuple[str, ...]]:
    """Returns what a program covers: its operator with each feature, and each pair of features."""
    if _is_long(plan):  # its many features would drown what only a long program can show
        setting = sorted(plan.abilities)
        if plan.derivative_order:
            setting.append("derivative")
        return [*dict.fromkeys(_dataflow(plan)), ("long",), *combinations(setting, 2)]
    op = main_op(plan.case)
    telling = sorted(f for f in features if f not in NEUTRAL and not f.startswith("with "))
    # Forward and backward are different kernels, and so is each rank.
    family = f"{OPERATORS[op].forward.name} {'derivative' in features}"
    pairs = [(family, *pair) for pair in combinations(telling, 2)]
    return [(op,), *((op, feature) for feature in telling), *pairs]


class Chooser:
    """Draws programs, and learns from those that were run which are worth running next.

    Unless it is `adaptive`, it gives the program at each position as it is drawn.
    """

    def __init__(
        self, target: Target, space: Space, seed: int, excluded: Collection[str], *, adaptive: bool
    ) -> None:
        self.backend, self.budget, self.space = target.backend, target.budget, space
        self.seed, self.excluded, self.adaptive = seed, frozenset(excluded), adaptive
        self.tally = Tally()
        self.position = 0  # of the next draw in the stream
        self._streams: dict[Space, Callable[[int], Case]] = {}
        self._covered: Counter[tuple[str, ...]] = Counter()
        self._unsupported: Counter[tuple[str, ...]] = Counter()
        self._spares: dict[str | None, list[Drawn]] = {}  # by family; None for long programs
        self._program_seconds = 0.0  # a moving average
        self._seconds = self._dynamic_seconds = 0.0  # for all programs, and those of dynamic shapes

    def stream_of(self, space: Space) -> Callable[[int], Case]:
        """Returns the space's `stream`, which is made only once."""
        if space not in self._streams:
            self._streams[space] = stream(space, self.seed)
        return self._streams[space]

    def planned(self, case: Case) -> Plan:
        """Returns the plan of the case as the backend takes it. It may raise Undefined.

        The earlier calls are dropped if one of them has an excluded feature or dtype.
        """
        plan = Plan.of(self.backend.adapt(self.backend.fitted(case)))
        for call in plan.earlier:
            is_excluded = self.excluded and not self.excluded.isdisjoint(program_features(call))
            if is_excluded or call.case.input.dtype not in self.space.dtypes:
                return Plan(replace(plan.case, earlier=()))
        return plan

    def choose(self, space: Space, known: Iterable[Finding], chance: Random) -> Choice:
        """Returns the next program, or None if this turn is skipped. The position moves on."""
        if not self.adaptive:
            return Choice(self._draw(space))
        drawn = self._most_promising(space) if self.budget.picks_programs else self._draw(space)
        return self._steered(drawn, known, chance) if drawn else Choice(None)

    def _draw(self, space: Space) -> Drawn | None:
        self.position += 1
        program_at = self.stream_of(space)
        drawn = self.admitted(program_at(self.position - 1))
        if self.backend.own_function:  # no lane has the negative positions, so they are spares
            spares = range(-FITTING_TRIES * (self.position + 1), -FITTING_TRIES * self.position)
            for spare in spares:
                drawn = drawn or self.admitted(program_at(spare))
        return drawn

    def admitted(self, case: Case) -> Drawn | None:
        """Returns the case's plan and features, or None if it is undefined or excluded."""
        with suppress(Undefined):
            if self.backend.exports_dynamic and case.dynamic:
                case = Random(self.position).choice(with_second_sizes(case) or [case])
            plan = self.planned(case)
            features = program_features(plan)
            if not self.excluded.isdisjoint(features):
                self.tally.excluded += 1
                return None
            return plan, features
        return None

    def _promise(self, drawn: Drawn) -> float:
        """Rates how much a program covers that this backend has not been tried on.

        The square root keeps large programs from always winning. Likely unsupported ones lose.
        """
        pairs = _combinations(*drawn)
        novelty = sum(1 / (1 + self._covered[pair]) for pair in pairs) / len(pairs) ** 0.5
        return float(novelty / (1 + 4 * self._unsupported[_support_key(drawn[0].case)]))

    def _most_promising(self, space: Space) -> Drawn | None:
        """Draws several programs, and returns the best spare one of the last one's family.

        The family is left to chance so that families keep their shares. The slower the backend
        compiles, the more programs are drawn.
        """
        count = 2 + min(14, int(self._program_seconds * CHOOSING_SHARE / DRAW_SECONDS))
        spares: list[Drawn] = []
        options = list(filter(None, (self._draw(space) for _ in range(count))))
        runnable = [drawn for drawn in options if not self.backend.cannot_run(drawn[0])]
        if not runnable:
            return next(iter(options), None)
        # While the search is opening, large programs must not win by their many features.
        if space is not self.space:
            runnable = [each for each in runnable if each[0].work <= OPENING_WORK] or runnable
        for drawn in runnable:
            family = None if _is_long(drawn[0]) else OPERATORS[main_op(drawn[0].case)].family
            spares = self._spares.setdefault(family, [])
            spares.append(drawn)
            del spares[:-MOST_SPARES]
        return spares.pop(max(range(len(spares)), key=lambda at: self._promise(spares[at])))

    def _steered(self, drawn: Drawn, known: Iterable[Finding], chance: Random) -> Choice:
        """Skips or changes a program that would probably waste a compilation.

        The more often its like was unsupported, the more likely it is skipped. Dynamic shapes are
        turned off once they have had their share. A known cause that fits is taken out, always if
        it is a hang and else as often as the budget says. If it cannot be, the program is skipped.
        """
        plan, features = drawn
        if chance.random() > 1 / (1 + self._unsupported[_support_key(plan.case)]):
            return Choice(None)
        if plan.case.dynamic and self._dynamic_seconds > DYNAMIC_SHARE * self._seconds:
            plan = Plan(self.backend.adapt(replace(plan.case, dynamic=False, earlier=())))
            features = program_features(plan)
        was_masked = False
        for finding in known:
            is_costly = finding.check == "hang" or (
                self.budget.avoids_known and chance.random() < self.budget.avoids_known
            )
            if is_costly and finding.fits(finding.check, features):
                was_masked = True
                if not (cured := cures(self.backend, plan, features, finding)):
                    self.tally.avoided += 1
                    return Choice(None, was_masked)
                plan = chance.choice(cured)
                features = program_features(plan)
        self.note_covered(plan, features)
        return Choice((plan, features), was_masked)

    def note_covered(self, plan: Plan, features: Features) -> None:
        if self.budget.picks_programs:
            self._covered.update(_combinations(plan, features))

    def note_unsupported(self, plan: Plan) -> None:
        # What the backend's description rules out costs nothing, and says nothing of others.
        if not self.backend.cannot_run(plan):
            self._unsupported[_support_key(plan.case)] += 1

    def note_cost(self, plan: Plan, seconds: float) -> None:
        self._program_seconds += (seconds - self._program_seconds) / 8
        self._seconds += seconds
        if plan.case.dynamic:
            self._dynamic_seconds += seconds
