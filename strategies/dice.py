"""The source of every random choice in a program."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from random import Random
from typing import TypeVar

from hypothesis import strategies as st

T = TypeVar("T")


class Dice:
    """Makes choices from one function, `below(n)`, which returns an integer from 0 to n - 1.

    So the same code draws from Hypothesis or, as `Dice(Random(0).randrange)`, from a plain
    generator. Hypothesis shrinks each roll towards 0. Therefore the lowest roll must give the
    plainest outcome: list the plainest option first, and let `chance` add complications.
    """

    def __init__(self, below: Callable[[int], int]) -> None:
        self.below = below

    def between(self, low: int, high: int) -> int:
        """Returns an integer from `low` to `high`, both included, or `low` if there is none."""
        return low + self.below(high - low + 1) if high > low else low

    def pick(self, options: Sequence[T]) -> T:
        return options[self.between(0, len(options) - 1)]

    def chance(self, probability: float) -> bool:
        """Returns True with this probability, to the nearest 1/256. It always rolls."""
        return self.below(256) >= 256 * (1 - probability)

    def weighted(self, weights: Mapping[T, float]) -> T:
        """Returns a key, in proportion to its weight. Raises ValueError if none has any."""
        left = self.below(4096) / 4096 * sum(weights.values())
        for option, weight in weights.items():
            left -= weight
            if left < 0:
                return option
        raise ValueError("no option has weight")

    def either_sign(self, position: int, size: int) -> int:
        """Returns the position, sometimes counted from the end: 3 of 5 may become -2."""
        return position - size if position < size and self.chance(0.3) else position

    def place(self, size: int) -> int:
        """Returns an index or a dimension below `size`, counted from either end."""
        return self.either_sign(self.between(0, size - 1), size)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        left = list(items)
        return [left.pop(self.between(0, len(left) - 1)) for _ in items]


@cache
def _naturals(limit: int) -> st.SearchStrategy[int]:
    return st.integers(0, limit - 1)


def seeded(dice: Dice) -> Dice:
    """Returns plain random dice, seeded by one roll of `dice`.

    They are for the many choices that no user's test needs to shrink, since a choice through
    Hypothesis costs ten times as much.
    """
    return Dice(Random(dice.below(2**32)).randrange)


def hypothesis_dice(draw: st.DrawFn) -> Dice:
    """Returns dice whose rolls Hypothesis draws, and can shrink."""
    return Dice(lambda limit: draw(_naturals(limit)))
