"""Chooses the next program of one backend's search.

Where a compilation is costly, it pays to draw several programs and run the one with most
that the backend has not met, as coverage.py counts it. That goes for a batch's members too.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from math import ceil
from random import Random
from typing import NamedTuple

from poolfuzz.cases.features.extract import Features, program_features
from poolfuzz.cases.features.signature import main_op
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Tally
from poolfuzz.fuzz.reduce.cure import cures
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.batching import Batcher
from poolfuzz.fuzz.search.coverage import (
    LONG_KINDS,
    Key,
    coverage,
    kind_of,
    novelty,
    resizes_windows,
)
from poolfuzz.strategies.circumstances import with_second_sizes
from poolfuzz.strategies.space import Space, is_pooling
from poolfuzz.strategies.stream import stream

DRAW_SECONDS = 0.004  # about what it costs to draw a program and rate it
CHOOSING_SHARE = 0.1  # of a compilation's time that may go into choosing the program
MOST_CANDIDATES = 16  # that are drawn for each program that is run
MOST_SPARES = 12  # drawn programs of one kind that are kept for later choices
OPENING_WORK = 2**10  # the size of program that is preferred while the search is opening
FITTING_TRIES = 16  # draws for one position, where a user's function takes only some
DYNAMIC_SHARE = 0.4  # of the time, at most: symbolic sizes compile many times slower
# Of the time outside batches, where dynamic sizes are an export of their own, which no batch has.
DYNAMIC_EXPORT_SHARE = 0.6
RESIZED_WINDOWS_BONUS = 3  # a second size that only changes the batch, say, shows much less
BATCHABLE_SHARE = 0.15  # the chance that a program may be run alone although a batch would take it

Drawn = tuple[Plan, Features]


class Choice(NamedTuple):
    program: Drawn | None
    was_masked: bool = False  # whether a known cause has changed the program, or ruled it out


class _Candidate(NamedTuple):
    """A drawn program that waits to be chosen, with the keys that it covers."""

    drawn: Drawn
    keys: list[Key]


class _Sort(NamedTuple):
    """The candidates for a batch among which one member is chosen."""

    kind: str
    pools: bool  # a choice by novelty alone would favour the rarer operators


def _with_half_pools(sorts: list[_Sort], size: int) -> list[_Sort]:
    """Returns the first `size` of the sorts, but at least half with pools if there are so many.

    More programs with pools than others are too large for a batch, so they would lose their share.
    """
    without_pools = [at for at, sort in enumerate(sorts) if not sort.pools]
    surplus = set(without_pools[size // 2 :])
    order = sorted(range(len(sorts)), key=lambda at: at in surplus)
    return [sorts[at] for at in order[:size]]


def _support_key(plan: Plan) -> tuple[str, ...]:
    """Returns what mostly decides if a backend supports a case: kernel, dtype and transforms."""
    case = plan.case
    modes = (str(s.operator.plain_like(s)) for s in plan.stages if s.operator.plain_like)
    return (main_op(case), *modes, case.input.dtype, *sorted({t.name for t in case.transforms}))


def _candidates_for(seconds: float) -> int:
    """Returns from how many programs one is chosen, if each takes so long to run."""
    return 2 + min(MOST_CANDIDATES - 2, int(seconds * CHOOSING_SHARE / DRAW_SECONDS))


def _share_of(kind: str, space: Space) -> float:
    """Returns about what share of the space's programs is of this kind. See `kind_of`."""
    if kind in LONG_KINDS:
        return max(space.long, 0.1) / len(LONG_KINDS)  # some short programs are long enough too
    of_family = sum(w for op, w in space.weights.items() if OPERATORS[op].family == kind)
    return of_family / sum(space.weights.values())


class Chooser:
    """Draws programs, and learns from those that were run which are worth running next.

    Unless it is `adaptive`, it gives the program at each position as it is drawn.
    """

    def __init__(
        self,
        target: Target,
        space: Space,
        seed: int,
        excluded: Collection[str],
        *,
        adaptive: bool,
        batcher: Batcher | None = None,
    ) -> None:
        self.batcher = batcher or Batcher(1)
        self.backend, self.budget, self.space = target.backend, target.budget, space
        self.seed, self.excluded, self.adaptive = seed, frozenset(excluded), adaptive
        self.tally = Tally()
        self.position = 0  # of the next draw in the stream
        self._streams: dict[Space, Callable[[int], Case]] = {}
        self._covered: Counter[Key] = Counter()
        self._unsupported: Counter[tuple[str, ...]] = Counter()
        # By kind. Dynamic exports are kept apart, since they take turns with the rest.
        self._spares: dict[str, list[_Candidate]] = {}
        self._dynamic_spares: dict[str, list[_Candidate]] = {}
        self._dynamic_turns: Counter[str] = Counter()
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
        picks = self.budget.picks_programs
        drawn = self._most_promising(space, chance) if picks else self._draw(space)
        return self._steered(drawn, known, chance) if drawn else Choice(None)

    def choose_batch(self, space: Space, known: Collection[Finding], chance: Random) -> list[Drawn]:
        """Returns the members of the next batch, which may be none. It takes up one position.

        Their kinds are those of the first candidates, so that kinds keep their shares. Each is then
        the most promising of its kind, given those that were chosen before it.
        """
        self.position += 1
        size = ceil(self.batcher.size)
        wanted = size * _candidates_for(self.batcher.member_seconds)
        drawn = filter(None, map(self.admitted, self.batcher.candidates(space, chance, wanted)))
        sorts: list[_Sort] = []
        by_sort: dict[_Sort, list[_Candidate]] = {}
        for plan, features in islice((d for d in drawn if self._may_join(d, known)), wanted):
            sorts.append(_Sort(kind_of(plan), pools=any(map(is_pooling, plan.operators))))
            candidate = _Candidate((plan, features), coverage(plan, features))
            by_sort.setdefault(sorts[-1], []).append(candidate)
        members = []
        for sort in _with_half_pools(sorts, size):
            best = self._take_best(by_sort[sort])
            self._covered.update(best.keys)
            members.append(best.drawn)
        return members

    def _may_join(self, drawn: Drawn, known: Iterable[Finding]) -> bool:
        plan, features = drawn
        if not self.batcher.admits(plan, features) or self.backend.cannot_run(plan):
            return False
        return not any(finding.fits(finding.check, features) for finding in known)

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

    def _promise(self, candidate: _Candidate) -> float:
        """Rates a program by its `novelty`. One that is likely to be unsupported loses."""
        (plan, _), keys = candidate
        refusals = self._unsupported[_support_key(plan)]
        is_telling = self._is_dynamic_export(plan) and resizes_windows(plan)
        bonus = RESIZED_WINDOWS_BONUS if is_telling else 1
        return bonus * novelty(plan, keys, self._covered) / (1 + 4 * refusals)

    def _take_best(self, candidates: list[_Candidate]) -> _Candidate:
        """Removes the most promising candidate from the list, and returns it."""
        best = max(range(len(candidates)), key=lambda at: self._promise(candidates[at]))
        return candidates.pop(best)

    def _most_promising(self, space: Space, chance: Random) -> Drawn | None:
        """Draws several programs, and returns the best spare one of the last one's kind.

        The kind is left to chance so that kinds keep their shares. The slower the backend compiles,
        the more programs are drawn. A dynamic export goes first whenever it is their turn.
        """
        count = _candidates_for(self._program_seconds)
        options = list(filter(None, (self._draw(space) for _ in range(count))))
        runnable = [drawn for drawn in options if not self.backend.cannot_run(drawn[0])]
        if not runnable:
            return next(iter(options), None)
        # While the search is opening, large programs must not win by their many features.
        if space is not self.space:
            runnable = [each for each in runnable if each[0].work <= OPENING_WORK] or runnable
        # A compilation of its own is for what no batch can show, such as a second call.
        if self.batcher.most > 1 and chance.random() > BATCHABLE_SHARE:
            runnable = [each for each in runnable if not self.batcher.admits(*each)] or runnable
        runnable.sort(key=lambda drawn: not self._is_dynamic_export(drawn[0]))  # those come first
        spares: list[_Candidate] = []
        for plan, features in runnable:
            by_kind = self._dynamic_spares if self._is_dynamic_export(plan) else self._spares
            spares = by_kind.setdefault(kind_of(plan), [])
            spares.append(_Candidate((plan, features), coverage(plan, features)))
            del spares[:-MOST_SPARES]
        return self._take_best(self._dynamic_spares_due() or spares).drawn

    def _is_dynamic_export(self, plan: Plan) -> bool:
        return self.backend.exports_dynamic and bool(plan.case.dynamic)

    @property
    def _has_time_for_dynamic(self) -> bool:
        share = DYNAMIC_EXPORT_SHARE if self.backend.exports_dynamic else DYNAMIC_SHARE
        return self._dynamic_seconds <= share * self._seconds

    def _dynamic_spares_due(self) -> list[_Candidate]:
        """Returns the dynamic exports of the kind whose turn it is, or none if it is not theirs.

        They are so few that chance would pass over whole families. So the turn goes to the kind
        that is furthest behind its share.
        """
        kinds = [kind for kind, spares in self._dynamic_spares.items() if spares]
        if not (kinds and self._has_time_for_dynamic):
            return []
        kind = max(kinds, key=lambda k: _share_of(k, self.space) / (self._dynamic_turns[k] + 0.5))
        self._dynamic_turns[kind] += 1
        return self._dynamic_spares[kind]

    def _steered(self, drawn: Drawn, known: Iterable[Finding], chance: Random) -> Choice:
        """Skips or changes a program that would probably waste a compilation.

        The more often its like was unsupported, the more likely it is skipped. Dynamic shapes are
        turned off once they have had their share. A known cause that fits is taken out, always if
        it is a hang and else as often as the budget says. If it cannot be, the program is skipped.
        """
        plan, features = drawn
        if chance.random() > 1 / (1 + self._unsupported[_support_key(plan)]):
            return Choice(None)
        if plan.case.dynamic and not self._has_time_for_dynamic:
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
        if self.budget.picks_programs:
            self._covered.update(coverage(plan, features))
        return Choice((plan, features), was_masked)

    def note_unsupported(self, plan: Plan) -> None:
        # What the backend's description rules out costs nothing, and says nothing of others.
        if not self.backend.cannot_run(plan):
            self._unsupported[_support_key(plan)] += 1

    def note_cost(self, plan: Plan, seconds: float) -> None:
        self._program_seconds += (seconds - self._program_seconds) / 8
        self._seconds += seconds
        if plan.case.dynamic:
            self._dynamic_seconds += seconds
