"""The search's mode for invalid calls that a backend fails to refuse.

Operators and their rules make a finite table, so it is walked once instead of being sampled. Each
cell is a plain case that breaks one rule of one operator.
"""

import time
from collections.abc import Callable, Iterator
from itertools import islice
from random import Random

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.fuzz.search.counting import count_call
from poolfuzz.fuzz.search.execution import Executor
from poolfuzz.strategies.invalid import rule_breakers
from poolfuzz.strategies.space import Space

SHARE = 0.06  # of the time of an adaptive search
POSITIONS_PER_CELL = 4  # of any other search


def _cells(space: Space, chance: Random) -> Iterator[Case]:
    """Yields the cells in random order, but by operator, since all take a second to make."""
    if not (space.invalid and space.dtypes):
        return
    dtype = "float32" if "float32" in space.dtypes else space.dtypes[0]
    ops = [op for op in space.ops if not OPERATORS[op].is_module]
    for op in chance.sample(ops, len(ops)):
        row = list(rule_breakers(op, dtype))
        yield from chance.sample(row, len(row))


class RuleTable:
    """Runs the cells that `is_allowed`. A search uses one of its two ways to keep up."""

    def __init__(
        self, executor: Executor, space: Space, seed: int, is_allowed: Callable[[Case], bool]
    ) -> None:
        self._executor = executor
        self._unmade = filter(is_allowed, _cells(space, Random(seed)))
        self._made: list[Case] = []
        self._next = 0
        self._seconds = 0.0

    def step_by_time(self, search_seconds: float) -> None:
        """Runs the next cell, unless the table has had its share of the time."""
        if self._seconds < SHARE * search_seconds:
            self._next += 1
            self._run(self._next - 1, self._next)

    def step_by_position(self, start: int, stop: int) -> None:
        """Runs the cells that belong to these positions, whichever lane has searched them."""
        self._run(start // POSITIONS_PER_CELL, stop // POSITIONS_PER_CELL)

    def _run(self, first: int, end: int) -> None:
        executor, started = self._executor, time.monotonic()
        self._made += islice(self._unmade, max(0, end - len(self._made)))
        for case in self._made[first:end]:
            verdict = executor.runner.replay(case)
            count_call(executor.tally, Plan(case), [verdict])
            if verdict.case:
                executor.triage.add(executor.failure(verdict))
        self._seconds += time.monotonic() - started
