"""Unchecked arguments are a finite table of operators and rules, so it is walked, not searched."""

from collections.abc import Callable
from functools import cached_property
from random import Random

from poolfuzz.cases.model import Case
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.strategies.programs import Space
from poolfuzz.strategies.rules import rule_breakers

SHARE, POSITIONS_PER_CELL = 0.06, 4


class RuleTable:
    """It gets a share of the time, or of the positions if the seed must settle all."""

    def __init__(self, space: Space, seed: int, is_allowed: Callable[[Case], bool]) -> None:
        self._space, self._seed, self._is_allowed = space, seed, is_allowed
        self.seconds, self._next = 0.0, 0

    @cached_property
    def _cells(self) -> list[Case]:
        space = self._space
        if not (space.invalid and space.dtypes):
            return []
        dtype = "float32" if "float32" in space.dtypes else space.dtypes[0]
        ops = [op for op in space.ops if not OPERATORS[op].is_module]
        table = [case for op in ops for case in rule_breakers(op, dtype)]
        Random(self._seed).shuffle(table)
        return list(filter(self._is_allowed, table))

    def due_after(self, search_seconds: float) -> list[Case]:
        if self.seconds >= SHARE * search_seconds:
            return []
        self._next += 1
        return self._cells[self._next - 1 : self._next]

    def due_at(self, positions: range) -> list[Case]:
        first, end = (at // POSITIONS_PER_CELL for at in (positions.start, positions.stop))
        return self._cells[first:end]
