"""Draws a padding: of a given tensor, or up to the shape that a pool needs."""

from collections.abc import Callable
from math import inf, nan
from typing import Any

from poolfuzz.cases.families.pad import paddable, pairs, widest
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.operator import Flow
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing
from poolfuzz.strategies.windows import PLANE_ELEMENTS, side_of

_MODES = {"constant": 4, "replicate": 2, "reflect": 2, "circular": 2}
_VALUES = {2: 3, 0: 2, -1: 2, 0.1: 2, -inf: 4, inf: 0.5, nan: 0.5}
_LONG = 100  # a dimension this long is rare, and only it has room for a wide reflection
Pair = tuple[int, int]


def _sizes(dice: Dice, scale: str) -> Shape:
    rank = dice.pick((1, 2, 2, 3))
    is_large = scale in ("window", "plane", "model")
    least = side_of(dice.pick(PLANE_ELEMENTS), rank) if is_large else 1
    return tuple(least + dice.between(0, 4) for _ in range(rank))


def _arguments(dice: Dice, shape: Shape, pair: Callable[[Dice, str, int, bool], Pair]) -> Args:
    """Draws a mode, and amounts for the last few dimensions.

    `pair` draws the two amounts of one dimension from the mode, its size, and whether to crop.
    """
    counts = paddable(len(shape))
    mode = dice.weighted(_MODES) if counts else "constant"
    if mode == "constant" and (not counts or dice.chance(0.3)):
        count = dice.between(1, len(shape))
    else:
        count = counts[-1] if dice.chance(0.3) else counts[0]
    crops = dice.chance(0.2)
    amounts = [n for size in shape[::-1][:count] for n in pair(dice, mode, size, crops)]
    args: dict[str, Any] = {"pad": tuple(amounts)}
    if mode != "constant":
        args["mode"] = mode
    elif dice.chance(0.6):
        args["value"] = dice.weighted(_VALUES)
    return args


def _around(dice: Dice, mode: str, size: int, crops: bool) -> Pair:
    """Draws the amounts before and after a dimension of this size. A negative one crops."""
    cuts = [0, 0]
    least_left = 0 if mode == "constant" else 1  # the other modes copy from what is left
    for side in (0, 1) if crops else ():
        cuts[side] = dice.between(0, min(2, size - cuts[0] - least_left))
    # At its widest, a reflection or a wrap reaches the far edge.
    is_wide = dice.chance(0.2 if size < _LONG else 0.7)
    most = int(min(widest(mode, size - sum(cuts)), size + 2 if is_wide else 2))
    before = dice.between(0, most)
    after = before if dice.chance(0.4) else dice.between(0, most)
    return -cuts[0] or before, -cuts[1] or after


def _up_to(dice: Dice, mode: str, size: int, crops: bool) -> Pair:
    """Draws amounts such that a dimension has this size once it is padded."""
    room = size - 1 if widest(mode, size) == inf else (size - 1) // 2
    total = dice.between(min(1, max(room, 0)), min(4, room))
    before = dice.between(0, total) if dice.chance(0.4) else total // 2  # as "same" padding does
    if crops and dice.chance(0.6):
        return dice.pick(((-dice.between(1, 2), total), (total, -dice.between(1, 2))))
    return before, total - before


def _on(dice: Dice, x: Flow) -> Args:
    return _arguments(dice, x.shape, _around)


def _giving(dice: Dice, shape: Shape) -> tuple[Shape, Args]:
    args = _arguments(dice, shape, _up_to)
    sizes = list(shape)
    amounts = pairs(args["pad"])
    for dim, pair in enumerate(amounts, len(shape) - len(amounts)):
        sizes[dim] -= sum(pair)
    return tuple(sizes), args


DRAWINGS = {"pad": Drawing(share=4, on=_on, sizes=_sizes, giving=_giving, leads=4)}
