"""The choices from which cases are built. The lowest outcome is always the plainest."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TypeVar

from hypothesis import strategies as st

T = TypeVar("T")


class Dice:
    def __init__(self, below: Callable[[int], int]) -> None:
        self.below = below

    def between(self, low: int, high: int) -> int:
        return low + self.below(high - low + 1) if high > low else low

    def pick(self, options: Sequence[T]) -> T:
        return options[self.between(0, len(options) - 1)]

    def chance(self, probability: float) -> bool:
        return self.below(256) >= 256 * (1 - probability)

    def weighted(self, weights: Mapping[T, float]) -> T:
        left = self.below(4096) / 4096 * sum(weights.values())
        for option, weight in weights.items():
            if (left := left - weight) < 0:
                return option
        raise ValueError("no option has weight")

    def either_sign(self, position: int, size: int) -> int:
        return position - size if position < size and self.chance(0.3) else position

    def place(self, size: int) -> int:
        """An index or a dimension, counted from either end."""
        return self.either_sign(self.between(0, size - 1), size)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        left = list(items)
        return [left.pop(self.between(0, len(left) - 1)) for _ in items]


@cache
def _naturals(limit: int) -> st.SearchStrategy[int]:
    return st.integers(0, limit - 1)


def hypothesis_dice(draw: st.DrawFn) -> Dice:
    return Dice(lambda limit: draw(_naturals(limit)))
