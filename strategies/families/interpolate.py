"""Draws an interpolation. Each axis grows, shrinks or keeps its size on its own."""

from math import prod
from typing import Any

from poolfuzz.cases.families.interpolate import (
    IMAGE_MODES,
    WEIGHTED_MODES,
    is_size_settled,
    modes_for,
)
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.windows import Axis
from poolfuzz.cases.operators.operator import Flow, Operator
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.cases.reading.plain import scalar
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing
from poolfuzz.strategies.windows import PLANE_ELEMENTS, side_of, spelled

# The two modes that most models use come more often, and area mode is only a pool by another name.
_MODES = {"nearest": 3, "nearest-exact": 1.5, "bicubic": 2, "area": 1}
_LINEAR_WEIGHT = 3
_CHANGES = {"times": 4, "grows": 4, "shrinks": 4, "divided": 2, "stays": 3, "one": 1, "far": 0.7}
_TINY_SIZES = (2, 3, 4, 1, 5, 6, 7)
_MODEL_SIDES = (7, 13, 14, 20, 28, 33, 56, 65)  # of feature maps in detectors and segmenters
_USUAL_FACTORS = (2, 0.5, 1.5, 3, 4, 0.75, 2.5, 0.25, 1.25, 1.2, 0.6, 1.7)
_CHEAP_RESULT = 2**14  # elements; a larger result may be at most `_MOST_GROWTH` times its input
_MOST_GROWTH = 4


def _sizes(dice: Dice, scale: str) -> Shape:
    """Draws the input's sizes. At the scale "window" one axis is long, and the others are tiny."""
    rank = dice.pick((2, 1, 2, 2, 3))
    if scale == "model":
        return (dice.pick(_MODEL_SIDES),) * min(rank, 2)
    least = side_of(dice.pick(PLANE_ELEMENTS), rank) if scale == "plane" else 0
    sizes = [least + dice.pick(_TINY_SIZES[: 5 if rank == 3 else None]) for _ in range(rank)]
    if scale == "window":
        sizes[dice.below(rank)] = dice.between(8, dice.pick((40, 300)))
    return tuple(sizes)


def _output(dice: Dice, size: int) -> int:
    """Draws the output size for an axis of `size` elements."""
    match dice.weighted(_CHANGES):
        case "times":
            return size * dice.pick((2, 3, 2, 4))
        case "grows":
            return dice.between(size + 1, 2 * size + 3)
        case "shrinks":
            return dice.between(2, size - 1) if size > 2 else 1
        case "divided":
            return max(size // dice.pick((2, 3, 4)), 1)
        case "stays":
            return size
        case "far":  # kernels change their path with the size of the output too
            return dice.between(16, 260)
    return 1


def _outputs(dice: Dice, shape: Shape) -> list[int]:
    """Draws each output size, such that the result costs little more than the input."""
    sizes = [max(size, 1) for size in shape[2:]]
    outputs = [_output(dice, size) for size in sizes]
    most = max(_CHEAP_RESULT, _MOST_GROWTH * prod(shape))
    for at in dice.shuffled(range(len(sizes))):
        if prod(shape[:2]) * prod(outputs) > most:
            outputs[at] = min(outputs[at], sizes[at])
    return outputs


def _factor(dice: Dice, size: int, output: int) -> float:
    """Draws a factor that takes `size` to `output`: their ratio, or one that is rounded down."""
    if dice.chance(0.7):  # with the exact ratio, it would mostly do as `size` does
        ideal = (output + dice.between(1, 9) / 10) / size
        options = [round(ideal, digits) for digits in range(1, 9)]  # as short as a user's
    else:
        options = [output / size]
    for factor in options:
        if int(size * factor) == output and is_size_settled(size, factor):
            return scalar(factor)
    return (output + 0.5) / size


def _factors(dice: Dice, shape: Shape) -> Any:
    """Draws `scale_factor`: one for each axis, or often one for all, as models have it."""
    sizes = [max(size, 1) for size in shape[2:]]
    factors = [_factor(dice, *pair) for pair in zip(sizes, _outputs(dice, shape))]
    common = dice.pick(_USUAL_FACTORS) if dice.chance(0.6) else factors[0]
    fits = all(size * common >= 1 and is_size_settled(size, common) for size in sizes)
    growth = common ** len(sizes)
    is_cheap = growth <= _MOST_GROWTH or growth * prod(shape) <= _CHEAP_RESULT
    if dice.chance(0.4) and fits and is_cheap:
        factors = [common] * len(sizes)
    return spelled(dice, tuple(factors))


def _arguments(dice: Dice, shape: Shape, dtype: str) -> Args:
    rank = len(shape) - 2
    if not 1 <= rank <= 3:
        return {"scale_factor": 2}  # nothing is valid
    mode = dice.weighted({m: _MODES.get(m, _LINEAR_WEIGHT) for m in modes_for(rank, dtype)})
    args: dict[str, Any] = {} if mode == "nearest" else {"mode": mode}
    if dice.chance(0.55):
        args["scale_factor"] = _factors(dice, shape)
        if dice.chance(0.25):
            args["recompute_scale_factor"] = not dice.chance(0.3)
    else:
        args["size"] = spelled(dice, tuple(_outputs(dice, shape)))
    if mode in WEIGHTED_MODES and dice.chance(0.6):
        args["align_corners"] = not dice.chance(0.25)
    if mode in IMAGE_MODES and dice.chance(0.3):
        args["antialias"] = True
    return args


def _on(dice: Dice, x: Flow) -> Args:
    return _arguments(dice, x.shape, x.dtype)


def _alone(
    dice: Dice, operator: Operator, scale: str, planes: Shape, shared: Axis | None
) -> tuple[Shape, Args]:
    """Draws an input's shape and the arguments. The input always has a batch."""
    shape = (*(1, *planes)[-2:], *_sizes(dice, scale))
    return shape, _arguments(dice, shape, "float32")


DRAWINGS = {"interpolate": Drawing(share=13, on=_on, layer=_alone)}
