"""Draws sliding windows, and spells the arguments that have a number for each axis."""

from collections.abc import Sequence
from typing import Any

from poolfuzz.cases.model.windows import Axis, Sliding
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.operators.per_axis import per_axis_parameters
from poolfuzz.strategies.dice import Dice

_OPTIONS = ("stride", "padding", "dilation", "ceil_mode", "count_include_pad", "divisor_override")
WINDOW_ELEMENTS = (16, 32, 64, 150, 300, 600, 1200, 2500, 4200)
PLANE_ELEMENTS = (130, 260, 520, 1030, 2050, 4100)

# The pooling layers of well-known vision models: size, kernel, stride, padding.
_MODEL_LAYERS = (
    (112, 3, 2, 1),  # ResNet's stem
    (55, 3, 2, 0),  # AlexNet
    (56, 2, 2, 0),  # VGG, and DenseNet's transitions
    (54, 3, 2, 0),  # SqueezeNet
    (28, 3, 1, 1),  # GoogLeNet
    (17, 5, 3, 0),  # Inception's auxiliary head
    (7, 7, 1, 0),  # ResNet's head
    (20, 5, 1, 2),  # YOLO's spatial pyramid
)


def _axis(dice: Dice, operator: Operator, traits: dict[str, bool], reach: int) -> Sliding:
    """With a `reach` above 4, the kernel is about that large."""
    kernel = dice.between(1, 4) if reach <= 4 else dice.between(reach * 2 // 3, reach)
    if dice.chance(0.05):
        kernel += dice.between(1, 4)
    # Past the kernel, windows leave gaps.
    stride = dice.between(1, kernel + 2) if traits["stride"] else kernel
    padding = dice.between(min(1, kernel // 2), kernel // 2) if traits["padding"] else 0
    padding = 0 if padding and dice.chance(0.2) else padding
    dilation = dice.pick((2, 1, 3)) if traits["dilation"] else 1
    # ceil_mode only matters when the last window overhangs, so draw the remainder, not the size.
    extent = dilation * (kernel - 1) + 1
    strides = dice.between(0, 2 if operator.rank < 3 and reach <= 4 else 1)
    overhangs = traits["ceil_mode"] and dice.chance(0.6)
    remainder = dice.between(min(overhangs, stride - 1), stride - 1)
    size = extent - 2 * padding + strides * stride + remainder
    if traits["ceil_mode"] and dice.chance(0.08):
        size = extent - 2 * padding - dice.between(0, stride - 1)  # even the first one overhangs
    return Sliding(max(size, 1), kernel, stride, padding, dilation, traits["ceil_mode"])


def spelled(dice: Dice, values: tuple[Any, ...], *, one_tuple: bool = False) -> Any:
    if len(set(values)) > 1 or values[0] is None:
        return values
    return dice.weighted(
        {values[0]: 4, values: 3, values[:1]: 3} if one_tuple else {values[0]: 1, values: 1}
    )


def for_each_axis(dice: Dice, rank: int, scale: str, draw: Any) -> list[Any]:
    """Square pools are the common ones, and the only ones with several spellings."""
    if dice.chance(0.55 if scale != "model" else 0):
        return [draw() for _ in range(rank)]
    return [draw()] * rank


def side_of(elements: int, rank: int) -> int:
    return max(5, round(float(elements ** (1 / rank))))


def _within(operator: Operator, axis: Sliding) -> Sliding:
    """The axis without the arguments that the operator lacks, and with as many windows."""
    known = operator.defaults
    new = axis._replace(
        padding=min(axis.padding, axis.kernel // 2) * ("padding" in known),
        dilation=axis.dilation if "dilation" in known else 1,
        ceil_mode=axis.ceil_mode and "ceil_mode" in known,
    )
    grown = new.extent - axis.extent + 2 * (axis.padding - new.padding)
    least = 1 if new.ceil_mode else max(1, new.extent - 2 * new.padding)
    return new._replace(size=max(least, axis.size + grown))


def sliding(
    dice: Dice, operator: Operator, scale: str, shared: Axis | None
) -> tuple[list[Sliding], dict[str, Any]]:
    """The axes, and those arguments that are not per axis."""
    rank, known = operator.rank, operator.defaults
    # Faults hide where options meet, so some cases have few options and others nearly all.
    density = dice.pick((0.25, 0.75))
    traits = {name: name in known and dice.chance(density) for name in _OPTIONS}
    wide = side_of(dice.pick(WINDOW_ELEMENTS), rank)  # always drawn, so that the scale can shrink
    reach = wide if scale == "window" else 4
    kept = [_within(operator, shared)] if isinstance(shared, Sliding) else []
    traits["ceil_mode"] = kept[0].ceil_mode if kept else traits["ceil_mode"]
    axes = for_each_axis(
        dice,
        rank,
        scale,
        lambda: kept.pop() if kept else _axis(dice, operator, traits, reach),
    )
    axes = dice.shuffled(axes) if shared else axes
    if scale == "model" and rank < 3:
        size, kernel, stride, padding = dice.pick(_MODEL_LAYERS)
        padding *= "padding" in known
        axes = [Sliding(size, kernel, stride, padding, 1, traits["ceil_mode"])] * rank
    elif scale == "plane":
        side = side_of(dice.pick(PLANE_ELEMENTS), rank)
        axes = [axis._replace(size=axis.size + side) for axis in axes]
    elif dice.chance(0.5):  # a square kernel over a plane that is not square
        axes = [axis._replace(size=axis.size + dice.between(0, 2)) for axis in axes]
    options: dict[str, Any] = {"ceil_mode": True} if axes[0].ceil_mode else {}
    if traits["count_include_pad"] and dice.chance(0.6):  # either value is a path of its own
        options["count_include_pad"] = False
    if traits["divisor_override"]:
        options["divisor_override"] = dice.pick((2, 1, 3, 5, 7, -2))
    return axes, options


def window_arguments(
    dice: Dice, operator: Operator, axes: Sequence[Sliding], *, one_tuple: bool
) -> dict[str, Any]:
    """The kernel, stride, padding and dilation. One that has its default is mostly left out."""
    args = {}
    for name, parameter in per_axis_parameters(operator).items():
        if parameter.means != "size" and (parameter.describing(axes, None) or dice.chance(0.25)):
            values = tuple(getattr(axis, parameter.means) for axis in axes)
            args[name] = spelled(dice, values, one_tuple=one_tuple)
    return args
