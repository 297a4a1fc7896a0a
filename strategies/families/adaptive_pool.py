"""Draws the windows of adaptive pools."""

from poolfuzz.cases.model.windows import Adaptive, Axis
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing, Geometry
from poolfuzz.strategies.windows import (
    PLANE_ELEMENTS,
    WINDOW_ELEMENTS,
    for_each_axis,
    side_of,
    spelled,
)

# Those of well-known vision models: size, output size.
_MODEL_LAYERS = ((7, 1), (13, 6), (14, 7), (14, 4), (60, 6), (60, 3))


def _adaptive(dice: Dice, operator: Operator, scale: str, shared: Axis | None) -> Geometry:
    """Draws an output size for each axis, and then an input size. None keeps the input's."""
    rank = operator.rank
    if scale == "model" and rank < 3:
        size, side = dice.pick(_MODEL_LAYERS)
        return [Adaptive(size, side)] * rank, {"output_size": spelled(dice, (side,) * rank)}
    elements = {"window": WINDOW_ELEMENTS, "plane": PLANE_ELEMENTS}.get(scale)
    small_side = 7 if rank < 3 else 5
    most = side_of(dice.pick(elements), rank) if elements else small_side

    def output_size() -> int | None:
        if rank > 1 and dice.chance(0.08):
            return None
        if dice.chance(0.02):
            return 0
        # The output may be larger than the input, and a global pool is the commonest of all.
        return 1 if dice.chance(0.25) else dice.between(1, 2 if scale == "window" else most + 1)

    outputs = tuple(for_each_axis(dice, rank, scale, output_size))
    least = most * 2 // 3 if elements else 1
    sizes = [dice.between(least, most) for _ in outputs]
    if dice.chance(0.25):  # some backends have a path of their own for an even division
        sizes = [n * max(1, size // n) if n else size for size, n in zip(sizes, outputs)]
    if scale == "window":
        sizes = [size * (n or 1) for size, n in zip(sizes, outputs)]
    if isinstance(shared, Adaptive):
        at = dice.below(rank)
        sizes[at] = shared.size
        outputs = tuple(shared.windows if n == outputs[at] else n for n in outputs)
    axes = [Adaptive(size, size if n is None else n) for size, n in zip(sizes, outputs)]
    return axes, {"output_size": spelled(dice, outputs)}


DRAWINGS = {
    "adaptive_avg_pool": Drawing(share=8, windows=_adaptive, borrows=Adaptive),
    "adaptive_max_pool": Drawing(share=7, windows=_adaptive, borrows=Adaptive),
}
