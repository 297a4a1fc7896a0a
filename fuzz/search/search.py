"""One backend's search: chooses each next program, and runs it on many inputs."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from math import inf
from random import Random

import numpy as np

from poolfuzz.backends.backend import Backend
from poolfuzz.cases.dtypes import DTYPES, Array
from poolfuzz.cases.errors import BadInput, Undefined
from poolfuzz.cases.features import NEUTRAL, Features, features, program_features, value_features
from poolfuzz.cases.model import Case
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.plan import Plan
from poolfuzz.cases.signature import main_op
from poolfuzz.findings.known import Exclusion
from poolfuzz.findings.run import Tally
from poolfuzz.fuzz.reduce.cure import cures
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import FATAL, Verdict
from poolfuzz.fuzz.search.counting import count_call, count_program
from poolfuzz.fuzz.search.dataflow import meetings
from poolfuzz.fuzz.search.feedback import Feedback
from poolfuzz.fuzz.search.support import Support
from poolfuzz.fuzz.triage.failure import Failure
from poolfuzz.fuzz.triage.triage import Triage
from poolfuzz.strategies.circumstances import with_second_sizes
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.programs import Space
from poolfuzz.strategies.relatives import relatives
from poolfuzz.strategies.rules import rule_breakers
from poolfuzz.strategies.stream import stream
from poolfuzz.strategies.values import patterns, values

DRAW_SECONDS = 0.004
CHOOSING_SHARE = 0.02  # of a compilation's time that may go into choosing the program
MOST_SPARES = 12
DYNAMIC_SHARE = 0.4  # of the time, at most: symbolic sizes compile many times slower
TABLE_SHARE, POSITIONS_PER_CELL = 0.06, 4  # for the table of operators and rules
RELATIVE_INPUTS = (3, 1)  # without and with transforms


Drawn = tuple[Plan, Features]


def _is_long(plan: Plan) -> bool:
    return len(plan.stages) > 3 or (len(plan.stages) > 1 and not plan.case.is_chain)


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
        depth=backend.transform_depth or wanted.depth,
        invalid=wanted.invalid * backend.knows_rules,
        layouts=backend.layouts != "none",
        buffers=backend.has_buffers,
        dynamic=backend.has_dynamic_shapes or backend.exports_dynamic,
        abilities=backend.abilities,
        long=2 * wanted.long if backend.fuses else wanted.long,
        clips_windows=backend.clips_windows,
    )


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
        self.backend, self.pace, self.space = runner.backend, runner.target.pace, space
        self.excluded = {feature for exclusion in exclusions for feature in exclusion.features}
        self.tally, self.support = Tally(), Support()
        self.deadline = inf  # by time.monotonic(); after it a program gets one input
        self.position = 0
        self.feedback = Feedback(runner, space)
        self._program_at = stream(space, seed)
        self._covered: Counter[tuple[str, ...]] = Counter()
        self._unsupported: Counter[tuple[str, ...]] = Counter()
        self._spares: dict[str, list[Drawn]] = {}
        self._program_seconds = self._own_seconds = 0.0
        self._seconds = {False: 0.0, True: 0.0}  # by whether shapes were dynamic
        self._used: set[str] = set()  # the value patterns of the current program
        self._failures: list[Failure] = []  # of the current program and its relatives
        self._is_shadowed = False  # whether a known cause has touched the current program
        self._table, self._cell, self._table_seconds = self._rule_table(), 0, 0.0
        self._epoch = 0.0  # when the campaign's search time was zero
        if space.weights:
            self._program_at(-1)  # Hypothesis sets itself up, before the clock starts

    def _rule_table(self) -> list[Case]:
        """Unchecked arguments are a finite table, so it is walked instead of being searched."""
        space = self.space
        if not (space.invalid and space.dtypes):
            return []
        dtype = "float32" if "float32" in space.dtypes else space.dtypes[0]
        ops = [op for op in space.ops if not OPERATORS[op].is_module]
        table = [case for op in ops for case in rule_breakers(op, dtype)]
        Random(self.seed).shuffle(table)
        return [case for case in table if not self.excluded or self.covers(case)]

    def covers(self, case: Case) -> bool:
        """Whether the case lies in the part of the space that this search may draw from."""
        space = self.space
        return (
            main_op(case) in space.ops
            and case.input.dtype in space.dtypes
            and all(transform.name in space.transforms for transform in case.transforms)
            and self.excluded.isdisjoint(features(Plan(case)))
        )

    def _planned(self, case: Case) -> Plan:
        """Without its earlier calls, if one of them is outside what may be searched."""
        plan = Plan.of(self.backend.adapt(case))
        for call in plan.earlier:
            is_excluded = self.excluded and not self.excluded.isdisjoint(program_features(call))
            if is_excluded or call.case.input.dtype not in self.space.dtypes:
                return Plan(replace(plan.case, earlier=()))
        return plan

    def _draw(self) -> Drawn | None:
        self.position += 1
        return self._admitted(self._program_at(self.position - 1))

    def _admitted(self, case: Case) -> Drawn | None:
        with suppress(Undefined):
            if self.backend.exports_dynamic and case.dynamic:
                case = Random(self.position).choice(with_second_sizes(case) or [case])
            plan = self._planned(case)
            has = program_features(plan)
            if not self.excluded.isdisjoint(has):
                self.tally.excluded += 1
                return None
            return plan, has
        return None

    @staticmethod
    def _kind(case: Case) -> tuple[str, ...]:
        return (main_op(case), case.input.dtype, *sorted({t.name for t in case.transforms}))

    @staticmethod
    def _combinations(plan: Plan, has: Features) -> list[tuple[str, ...]]:
        if _is_long(plan):  # its many features would drown what only a long program can show
            setting = [*sorted(plan.abilities), *["derivative"] * bool(plan.order)]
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

    def _promise(self, drawn: Drawn) -> float:
        """How much a program would cover that this backend has not been tried on."""
        case = drawn[0].case
        pairs = self._combinations(*drawn)
        novelty = sum(1 / (1 + self._covered[pair]) for pair in pairs) / len(pairs) ** 0.5
        return float(novelty / (1 + 4 * self._unsupported[self._kind(case)]))

    def _most_promising(self) -> Drawn | None:
        """The best spare program of the family that comes up, so families keep their shares."""
        count = 2 + min(14, int(self._program_seconds * CHOOSING_SHARE / DRAW_SECONDS))
        spares: list[Drawn] = []
        options = list(filter(None, (self._draw() for _ in range(count))))
        runnable = [drawn for drawn in options if not self.backend.cannot_run(drawn[0])]
        if not runnable:
            return next(iter(options), None)
        for drawn in runnable:
            family = "" if _is_long(drawn[0]) else OPERATORS[main_op(drawn[0].case)].family
            spares = self._spares.setdefault(family, [])
            spares.append(drawn)
            del spares[:-MOST_SPARES]
        return spares.pop(max(range(len(spares)), key=lambda at: self._promise(spares[at])))

    def _choose(self, chance: Random) -> Drawn | None:
        if not self.adaptive:
            return self._draw()
        if varied := self.feedback.propose(chance):
            drawn = self._admitted(varied)
        else:
            drawn = self._most_promising() if self.pace.picks_programs else self._draw()
        if drawn is None:
            return None
        plan, has = drawn
        if chance.random() > 1 / (1 + self._unsupported[self._kind(plan.case)]):
            return None
        if plan.case.dynamic and self._seconds[True] > DYNAMIC_SHARE * sum(self._seconds.values()):
            plan = Plan(self.backend.adapt(replace(plan.case, dynamic=False, earlier=())))
            has = program_features(plan)
        # Where a known fault leaves nothing to compare, mostly run the case without its cause.
        for finding in self.triage.examiner.known:
            is_costly = finding.check == "hang" or (
                self.pace.avoids_known and chance.random() < self.pace.avoids_known
            )
            if is_costly and finding.fits(finding.check, has):
                self._is_shadowed = True
                if not (cured := cures(self.backend, plan, has, finding)):
                    self.tally.avoided += 1
                    return None
                plan = chance.choice(cured)
                has = program_features(plan)
        if self.pace.picks_programs:
            self._covered.update(self._combinations(plan, has))
        return plan, has

    def _inputs(self, plan: Plan, most: int, rng: np.random.Generator) -> list[list[Array | None]]:
        names = patterns(DTYPES[plan.case.input.dtype], self.excluded)
        if plan.trace.invalid or not self.backend.has_values:
            most = 1
        affordable = self.pace.work // (1 + plan.work * (1 + plan.order))
        count = min(most, max(1, affordable))
        rest = names[1:]
        rng.shuffle(rest)
        if not affordable and rng.random() < 0.5:  # its only input is not always the plainest
            names = rest
        found: dict[tuple[bytes, ...], list[Array | None]] = {}  # a repeated input tells nothing
        for pattern in ([names[0], *rest] * 3)[:count]:
            arrays = values(plan, pattern, rng, self.excluded)
            given = [array for array in arrays if array is not None]
            dtype = DTYPES[plan.case.input.dtype]
            if self.excluded and any(self.excluded & set(value_features(a, dtype)) for a in given):
                continue
            if found.setdefault(tuple(array.tobytes() for array in given), arrays) is arrays:
                self._used.add(pattern)
        return list(found.values())

    def step(self, clock: float) -> None:
        """Runs one drawn program. `clock` is the campaign's search time so far."""
        self._epoch, self._is_shadowed = time.monotonic() - clock, False
        start, started = self.position, time.monotonic()
        chance = Random(f"{self.seed}:{start}:inputs")
        if chosen := self._choose(chance):
            self._run_program(*chosen, chance)
        self.tally.shadowed += self._is_shadowed
        self._own_seconds += time.monotonic() - started
        for cell in self._cells_due(start) if self._seconds_left > 0 else ():
            self._try_cell(self._table[cell])

    @property
    def _seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def _cells_due(self, start: int) -> range:
        """The table gets a share of the time, or of the positions if the seed must settle all."""
        if self.adaptive:
            is_due = self._table_seconds < TABLE_SHARE * self._own_seconds
            first, self._cell = self._cell, self._cell + is_due
            return range(first, min(self._cell, len(self._table)))
        first, end = (position // POSITIONS_PER_CELL for position in (start, self.position))
        return range(first, min(end, len(self._table)))

    def _try_cell(self, case: Case) -> None:
        started = time.monotonic()
        verdict = self.runner.replay(case)
        self._table_seconds += time.monotonic() - started
        count_call(self.tally, Plan(case), [verdict])
        if verdict.case:
            self.triage.add(Failure(verdict, time.monotonic() - self._epoch))

    def _run_program(self, plan: Plan, has: Features, chance: Random) -> None:
        rng = np.random.default_rng(chance.getrandbits(64))
        self._used, self._failures = set(), []
        cheap, before = not self.pace.picks_programs, self.runner.framework_seconds
        most = self.pace.inputs[bool(plan.case.transforms)]
        with np.errstate(all="ignore"):
            with self.feedback.watching([plan], self.tally):
                verdicts = self._run(plan, most, rng)
            self.tally.fallback += self.runner.fell_back
            count_program(self.tally, plan, has, verdicts, self._used)
            if verdicts and verdicts[0].status == "unsupported":
                # What the description rules out costs nothing, and says nothing of its kind.
                self._unsupported[self._kind(plan.case)] += not self.backend.cannot_run(plan)
            if cheap and verdicts and verdicts[-1].check not in FATAL and not plan.trace.invalid:
                self._run_relatives(plan, chance, rng)
        spent = self.runner.framework_seconds - before
        self._program_seconds += (spent - self._program_seconds) / 8
        self._seconds[bool(plan.case.dynamic)] += spent
        self._report()

    def _run(self, plan: Plan, most_inputs: int, rng: np.random.Generator) -> list[Verdict]:
        verdicts, earlier = self._in_time(plan, self._inputs(plan, most_inputs, rng))
        when = time.monotonic() - self._epoch
        self._failures += [Failure(v, when, earlier=earlier) for v in verdicts if v.case]
        count_call(self.tally, plan, verdicts)
        self.support.note(plan, verdicts)
        return verdicts

    def _in_time(
        self, plan: Plan, inputs: list[list[Array | None]]
    ) -> tuple[list[Verdict], tuple[Case, ...]]:
        """The verdicts, and the calls before them. Near the deadline, inputs go a few at a time.

        A call is never cut short, since it may be a hang.
        """
        runner, verdicts, earlier = self.runner, list[Verdict](), None
        while True:
            affordable = self._seconds_left / max(runner.usual_seconds, 1e-3)
            count = int(max(1, min(len(inputs), affordable)))
            verdicts += runner.run(plan, inputs[:count], searching=True)
            earlier, inputs = runner.earlier if earlier is None else earlier, inputs[count:]
            has_failed = any(verdict.status != "pass" for verdict in verdicts)
            if has_failed or not inputs or self._seconds_left <= 0:
                return verdicts, earlier

    def _run_relatives(self, plan: Plan, chance: Random, rng: np.random.Generator) -> None:
        verdicts: list[Verdict] = []
        seen = {plan.case}
        hangs = [f for f in self.triage.examiner.known if f.check == "hang" and self.adaptive]
        for case in relatives(Dice(chance.randrange), self.space, plan):
            if self._seconds_left <= 0:
                break
            with suppress(Undefined, BadInput):
                other = self._planned(case)
                has = program_features(other) if hangs or self.excluded else frozenset()
                is_allowed = self.excluded.isdisjoint(has) and (
                    self.space.invalid or not other.trace.invalid
                )
                if other.case in seen or not is_allowed or any(f.fits("hang", has) for f in hangs):
                    continue
                seen.add(other.case)
                verdicts += self._run(other, RELATIVE_INPUTS[bool(case.transforms)], rng)
            if verdicts and verdicts[-1].check in FATAL:  # the next may well be too
                break

    def _report(self) -> None:
        """Hands on the plainest failure, and each other that no earlier one could explain."""
        reported: list[Failure] = []
        for failure in sorted(self._failures, key=lambda each: len(each.features)):
            if not any(
                (each.check, each.verdict.error) == (failure.check, failure.verdict.error)
                and each.features <= failure.features
                for each in reported
            ):
                reported.append(failure)
                self._is_shadowed |= self.triage.add(failure)
