"""Draws large numbers, often next to a power of two, where integers overflow."""

from poolfuzz.cases.model import limits
from poolfuzz.strategies.dice import Dice

# The powers of two at which signed and unsigned integers wrap.
_EDGES = {7: 1, 8: 2, 15: 2, 16: 4, 31: 3, 32: 3, 63: 1.5}


def _around(dice: Dice, bits: int) -> int:
    """Draws a number next to 2^bits. Just past it, a wrapped number is small and looks valid."""
    return min(2**bits + dice.pick((1, 0, -1, 2, 3)), limits.INTEGER)


def size(dice: Dice, first: int, common: int, last: int) -> int:
    """Draws a size from about 2^first to 2^(last + 1).

    Each power of two up to 2^common is equally likely. Past it, twice the size comes half as often.
    """
    bits = dice.weighted({n: min(1, 2.0 ** (common - n)) for n in range(first, last + 1)})
    return _around(dice, bits) if dice.chance(0.35) else dice.between(2**bits, 2 ** (bits + 1) - 1)


def argument(dice: Dice) -> int:
    """Draws a number of up to 63 bits, for an argument whose size does not add to the cost."""
    if dice.chance(0.6):
        return _around(dice, dice.weighted(_EDGES))
    return size(dice, 10, 61, 61) if dice.chance(0.3) else size(dice, 2, 10, 10)


def wrapping_to(dice: Dice, number: int) -> int:
    """Draws a number that becomes `number` in 32 bits or fewer, or else a limit of int64.

    No machine has this much memory, so a backend that fails to check it cannot fill any.
    """
    if dice.chance(0.25):
        return dice.pick((limits.INTEGER, -limits.INTEGER - 1))
    return (number if abs(number) < 2**32 else 1) + dice.pick((2**48, -(2**48), 2**62))
