"""Unchecked arguments are a finite table of operators and rules, so it is walked, not searched."""

from collections.abc import Callable, Iterator
from itertools import islice
from random import Random

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies.programs import Space
from poolfuzz.strategies.rules import rule_breakers

SHARE, POSITIONS_PER_CELL = 0.06, 4


def _cells(space: Space, chance: Random) -> Iterator[Case]:
    """An operator at a time, since all of them take a second to make."""
    if not (space.invalid and space.dtypes):
        return
    dtype = "float32" if "float32" in space.dtypes else space.dtypes[0]
    ops = [op for op in space.ops if not OPERATORS[op].is_module]
    for op in chance.sample(ops, len(ops)):
        row = list(rule_breakers(op, dtype))
        yield from chance.sample(row, len(row))


class RuleTable:
    """It gets a share of the time, or of the positions if the seed must settle all."""

    def __init__(self, space: Space, seed: int, is_allowed: Callable[[Case], bool]) -> None:
        self.seconds, self._next = 0.0, 0
        self._unmade = filter(is_allowed, _cells(space, Random(seed)))
        self._made: list[Case] = []

    def _between(self, first: int, end: int) -> list[Case]:
        self._made += islice(self._unmade, max(0, end - len(self._made)))
        return self._made[first:end]

    def due_after(self, search_seconds: float) -> list[Case]:
        if self.seconds >= SHARE * search_seconds:
            return []
        self._next += 1
        return self._between(self._next - 1, self._next)

    def due_at(self, positions: range) -> list[Case]:
        first, end = (at // POSITIONS_PER_CELL for at in (positions.start, positions.stop))
        return self._between(first, end)
