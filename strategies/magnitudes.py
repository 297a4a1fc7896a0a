"""Numbers with long tails."""

from functools import cache

from poolfuzz.cases.model import limits
from poolfuzz.strategies.dice import Dice

# The powers of two at which signed and unsigned integers wrap.
_EDGES = {7: 1, 8: 2, 15: 2, 16: 4, 31: 3, 32: 3, 63: 1.5}


def _around(dice: Dice, bits: int) -> int:
    """Just past an edge, a number that has wrapped is small and looks valid."""
    return min(2**bits + dice.pick((1, 0, -1, 2, 3)), limits.INTEGER)


@cache
def _octaves(first: int, common: int, last: int) -> dict[int, float]:
    return {bits: min(1, 2.0 ** (common - bits)) for bits in range(first, last + 1)}


def size(dice: Dice, first: int, common: int, last: int) -> int:
    """From about 2^first to 2^(last + 1). Past 2^common, twice the size comes half as often."""
    bits = dice.weighted(_octaves(first, common, last))
    return _around(dice, bits) if dice.chance(0.35) else dice.between(2**bits, 2 ** (bits + 1) - 1)


def argument(dice: Dice) -> int:
    """A number that costs nothing, however large it is."""
    if dice.chance(0.6):
        return _around(dice, dice.weighted(_EDGES))
    return size(dice, 10, 61, 61) if dice.chance(0.3) else size(dice, 2, 10, 10)


def alias(dice: Dice, number: int) -> int:
    """A number that turns into the given one in 32 bits or fewer, or else an end of 64 bits.

    No machine has this much memory, so a backend that fails to check it cannot fill any.
    """
    if dice.chance(0.25):
        return dice.pick((limits.INTEGER, -limits.INTEGER - 1))
    return (number if abs(number) < 2**32 else 1) + dice.pick((2**48, -(2**48), 2**62))
