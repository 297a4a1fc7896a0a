"""Draws sliding windows, and spells the arguments that have a number for each axis."""

from collections.abc import Callable, Sequence
from typing import Any

from poolfuzz.cases.model.windows import Axis, Sliding
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.operators.per_axis import per_axis_parameters
from poolfuzz.strategies.dice import Dice, T

_OPTIONS = ("stride", "padding", "dilation", "ceil_mode", "count_include_pad", "divisor_override")
# The elements of a large window and of a large plane, spread over the sizes at which kernels
# change their path.
WINDOW_ELEMENTS = (16, 32, 64, 150, 300, 600, 1200, 2500, 4200)
PLANE_ELEMENTS = (130, 260, 520, 1030, 2050, 4100)
# On and around the widths of vector registers.
CHANNELS = (4, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 130)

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


def _axis(dice: Dice, operator: Operator, uses: dict[str, bool], reach: int) -> Sliding:
    """Draws one axis with a few windows. `uses` says which options may leave their defaults.

    With a `reach` above 4, the kernel is about that large.
    """
    kernel = dice.between(1, 4) if reach <= 4 else dice.between(reach * 2 // 3, reach)
    if dice.chance(0.05):
        kernel += dice.between(1, 4)
    # Past the kernel, windows leave gaps.
    stride = dice.between(1, kernel + 2) if uses["stride"] else kernel
    padding = dice.between(min(1, kernel // 2), kernel // 2) if uses["padding"] else 0
    padding = 0 if padding and dice.chance(0.2) else padding
    dilation = dice.pick((2, 1, 3)) if uses["dilation"] else 1
    # ceil_mode only matters when the last window overhangs, so draw the remainder, not the size.
    extent = dilation * (kernel - 1) + 1
    strides = dice.between(0, 2 if operator.rank < 3 and reach <= 4 else 1)
    overhangs = uses["ceil_mode"] and dice.chance(0.6)
    remainder = dice.between(1 if overhangs and stride > 1 else 0, stride - 1)
    size = extent - 2 * padding + strides * stride + remainder
    if uses["ceil_mode"] and dice.chance(0.08):
        size = extent - 2 * padding - dice.between(0, stride - 1)  # even the first one overhangs
    return Sliding(max(size, 1), kernel, stride, padding, dilation, uses["ceil_mode"])


def spelled(dice: Dice, values: tuple[Any, ...], *, one_tuple: bool = False) -> Any:
    """Draws one spelling of a number for each axis: (2, 2) may also be written 2.

    With `one_tuple`, it may also be written (2,).
    """
    if len(set(values)) > 1 or values[0] is None:
        return values
    if one_tuple:
        return dice.weighted({values[0]: 4, values: 3, values[:1]: 3})
    return dice.weighted({values[0]: 1, values: 1})


def for_each_axis(dice: Dice, rank: int, scale: str, draw: Callable[[], T]) -> list[T]:
    """Returns a result of `draw` for each axis, and often the same for all.

    Square pools are the common ones, and the only ones with several spellings.
    """
    if dice.chance(0.55 if scale != "model" else 0):
        return [draw() for _ in range(rank)]
    return [draw()] * rank


def side_of(elements: int, rank: int) -> int:
    """Returns the side, at least 5, of a cube of this rank with about so many elements."""
    return max(5, round(float(elements ** (1 / rank))))


def _within(operator: Operator, axis: Sliding) -> Sliding:
    """Returns the axis without the options that the operator lacks, but with as many windows."""
    parameters = operator.defaults
    new = axis._replace(
        padding=min(axis.padding, axis.kernel // 2) if "padding" in parameters else 0,
        dilation=axis.dilation if "dilation" in parameters else 1,
        ceil_mode=axis.ceil_mode and "ceil_mode" in parameters,
        extra=0,
        is_weighted=False,
    )
    grown = new.extent - axis.extent + 2 * (axis.padding - new.padding)
    least = 1 if new.ceil_mode else max(1, new.extent - 2 * new.padding)
    return new._replace(size=max(least, axis.size + grown))


def sliding(
    dice: Dice, operator: Operator, scale: str, shared: Axis | None
) -> tuple[list[Sliding], dict[str, Any]]:
    """Draws an operator's axes at a scale, with one like `shared` if that is given.

    Returns them, and the arguments that are not per axis, such as `ceil_mode`.
    """
    rank, parameters = operator.rank, operator.defaults
    # Faults hide where options meet, so some cases have few options and others nearly all.
    density = dice.pick((0.25, 0.75))
    uses = {name: name in parameters and dice.chance(density) for name in _OPTIONS}
    wide = side_of(dice.pick(WINDOW_ELEMENTS), rank)  # always drawn, so that the scale can shrink
    reach = wide if scale == "window" else 4
    kept = [_within(operator, shared)] if isinstance(shared, Sliding) else []
    uses["ceil_mode"] = kept[0].ceil_mode if kept else uses["ceil_mode"]

    def next_axis() -> Sliding:
        return kept.pop() if kept else _axis(dice, operator, uses, reach)

    axes = for_each_axis(dice, rank, scale, next_axis)
    axes = dice.shuffled(axes) if shared else axes
    if scale == "model" and rank < 3:
        size, kernel, stride, padding = dice.pick(_MODEL_LAYERS)
        padding = padding if "padding" in parameters else 0
        axes = [Sliding(size, kernel, stride, padding, 1, uses["ceil_mode"])] * rank
    elif scale == "plane":
        side = side_of(dice.pick(PLANE_ELEMENTS), rank)
        axes = [axis._replace(size=axis.size + side) for axis in axes]
    elif dice.chance(0.5):  # a square kernel over a plane that is not square
        axes = [axis._replace(size=axis.size + dice.between(0, 2)) for axis in axes]
    options: dict[str, Any] = {"ceil_mode": True} if axes[0].ceil_mode else {}
    if uses["count_include_pad"] and dice.chance(0.6):  # either value is a path of its own
        options["count_include_pad"] = False
    if uses["divisor_override"]:
        options["divisor_override"] = dice.pick((2, 1, 3, 5, 7, -2))
    return axes, options


def window_arguments(
    dice: Dice, operator: Operator, axes: Sequence[Sliding], *, one_tuple: bool
) -> dict[str, Any]:
    """Spells the kernel, stride, padding and dilation of the axes. Defaults are mostly left out."""
    args = {}
    for name, parameter in per_axis_parameters(operator).items():
        if parameter.means != "size" and (parameter.describing(axes, None) or dice.chance(0.25)):
            values = tuple(getattr(axis, parameter.means) for axis in axes)
            args[name] = spelled(dice, values, one_tuple=one_tuple)
    return args
