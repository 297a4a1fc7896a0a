"""Draws the windows of fractional pools."""

from poolfuzz.cases.model.windows import Axis, Fractional
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing, Geometry
from poolfuzz.strategies.windows import PLANE_ELEMENTS, for_each_axis, side_of, spelled


def _fractional(dice: Dice, operator: Operator, scale: str, shared: Axis | None) -> Geometry:
    """Draws a kernel and a number of windows for each axis, and an input that holds them."""
    rank = operator.rank
    most = side_of(dice.pick(PLANE_ELEMENTS), rank) if scale == "plane" else 3
    kernel = tuple(for_each_axis(dice, rank, scale, lambda: dice.between(1, 3)))
    counts = tuple(for_each_axis(dice, rank, scale, lambda: dice.between(1, most)))
    args = {"kernel_size": spelled(dice, kernel)}
    if "output_ratio" in operator.defaults and dice.chance(0.2):
        sizes = [2 * max(k, n) + dice.between(0, 1) for k, n in zip(kernel, counts)]
        counts = tuple(size // 2 for size in sizes)
        args["output_ratio"] = (0.5,) * rank
    else:
        sizes = [k + n - 1 + dice.between(rank - 2, 4) for k, n in zip(kernel, counts)]
        args["output_size"] = spelled(dice, counts)
    return list(map(Fractional, sizes, kernel, counts)), args


DRAWINGS = {"fractional_max_pool": Drawing(share=3, windows=_fractional)}
