"""Draws a pooling step together with the shape of its input."""

from typing import Any

from poolfuzz.cases.build import with_operands
from poolfuzz.cases.dtypes import DTYPES
from poolfuzz.cases.family import Operator
from poolfuzz.cases.layout import Shape
from poolfuzz.cases.model import Step
from poolfuzz.cases.windows import Adaptive, Axis, Sliding
from poolfuzz.strategies.dice import Dice

Geometry = tuple[Shape, dict[str, Any]]  # the sizes of the pooled dimensions, and the arguments

# Kernels switch path, and sums lose precision, only past some size: most cases stay below it.
_SCALES = {"tiny": 72, "channels": 11, "window": 7, "plane": 5, "empty": 2, "model": 3}
# A narrow dtype runs out of digits, for a sum or for an index, at sizes that are cheap to try.
_NARROW_SCALES = {**_SCALES, "window": 30, "plane": 12}
_SMALL_SCALES = {name: _SCALES[name] for name in ("tiny", "channels", "empty")}
_OPTIONS = ("stride", "padding", "dilation", "ceil_mode", "count_include_pad", "divisor_override")
_CHANNELS = (4, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 130)
_WINDOW_ELEMENTS = (16, 32, 64, 150, 300, 600, 1200, 2500, 4200)
_PLANE_ELEMENTS = (130, 260, 520, 1030, 2050, 4100)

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
_MODEL_ADAPTIVE = ((7, 1), (13, 6), (14, 7), (14, 4), (60, 6), (60, 3))


def sliding_axis(dice: Dice, operator: Operator, traits: dict[str, bool], reach: int) -> Sliding:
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


def spelled(dice: Dice, values: tuple[Any, ...], *, one_tuple: bool = True) -> Any:
    if len(set(values)) > 1 or values[0] is None:
        return values
    return dice.weighted(
        {values[0]: 4, values: 3, values[:1]: 3} if one_tuple else {values[0]: 1, values: 1}
    )


def _per_axis(dice: Dice, rank: int, scale: str, draw: Any) -> list[Any]:
    """Square pools are the common ones, and the only ones with several spellings."""
    if dice.chance(0.55 if scale != "model" else 0):
        return [draw() for _ in range(rank)]
    return [draw()] * rank


def _side(elements: int, rank: int) -> int:
    return max(5, round(float(elements ** (1 / rank))))


def _within(operator: Operator, axis: Sliding) -> Sliding:
    """The axis without the arguments that the operator lacks, and with as many windows."""
    known = operator.defaults
    new = axis._replace(
        padding=axis.padding * ("padding" in known),
        dilation=axis.dilation if "dilation" in known else 1,
        ceil_mode=axis.ceil_mode and "ceil_mode" in known,
    )
    grown = new.extent - axis.extent + 2 * (axis.padding - new.padding)
    return new._replace(size=max(1, axis.size + grown))


def _sliding(dice: Dice, operator: Operator, scale: str, shared: Axis | None) -> Geometry:
    rank, known = operator.rank, operator.defaults
    # Faults hide where options meet, so some cases have few options and others nearly all.
    density = dice.pick((0.25, 0.75))
    traits = {name: name in known and dice.chance(density) for name in _OPTIONS}
    wide = _side(dice.pick(_WINDOW_ELEMENTS), rank)  # always drawn, so that the scale can shrink
    reach = wide if scale == "window" else 4
    kept = [_within(operator, shared)] if isinstance(shared, Sliding) else []
    traits["ceil_mode"] = kept[0].ceil_mode if kept else traits["ceil_mode"]
    axes = _per_axis(
        dice,
        rank,
        scale,
        lambda: kept.pop() if kept else sliding_axis(dice, operator, traits, reach),
    )
    axes = dice.shuffled(axes) if shared else axes
    if scale == "model" and rank < 3:
        size, kernel, stride, padding = dice.pick(_MODEL_LAYERS)
        padding *= "padding" in known
        axes = [Sliding(size, kernel, stride, padding, 1, traits["ceil_mode"])] * rank
    elif scale == "plane":
        side = _side(dice.pick(_PLANE_ELEMENTS), rank)
        axes = [axis._replace(size=axis.size + side) for axis in axes]
    elif dice.chance(0.5):  # a square kernel over a plane that is not square
        axes = [axis._replace(size=axis.size + dice.between(0, 2)) for axis in axes]
    repeats = operator.family != "max_unpool" or rank == 1
    args: dict[str, Any] = {}
    for name, field, default in (
        ("kernel_size", "kernel", None),
        ("stride", "stride", tuple(axis.kernel for axis in axes)),
        ("padding", "padding", (0,) * rank),
        ("dilation", "dilation", (1,) * rank),
    ):
        values = tuple(getattr(axis, field) for axis in axes)
        if name in known and (values != default or dice.chance(0.25)):
            args[name] = spelled(dice, values, one_tuple=repeats)
    if operator.family == "lp_pool":
        kernel_size = args["kernel_size"]
        if isinstance(kernel_size, tuple) and len(kernel_size) == 1:
            args["kernel_size"] = kernel_size[0]
        args["norm_type"] = dice.weighted({2: 4, 1: 2, 3: 2, 4: 1, 1.5: 1, 0.5: 1, float("inf"): 1})
    if axes[0].ceil_mode:
        args["ceil_mode"] = True
    if traits["count_include_pad"] and dice.chance(0.6):  # either value is a path of its own
        args["count_include_pad"] = False
    if traits["divisor_override"]:
        args["divisor_override"] = dice.pick((2, 1, 3, 5, 7, -2))
    if operator.family != "max_unpool":
        return tuple(axis.size for axis in axes), args
    if dice.chance(0.5):
        args["output_size"] = tuple(axis.size for axis in axes)
    return tuple(max(axis.windows, 1) for axis in axes), args


def _adaptive(dice: Dice, operator: Operator, scale: str, shared: Axis | None) -> Geometry:
    rank = operator.rank
    if scale == "model" and rank < 3:
        size, side = dice.pick(_MODEL_ADAPTIVE)
        return (size,) * rank, {"output_size": spelled(dice, (side,) * rank, one_tuple=False)}
    elements = {"window": _WINDOW_ELEMENTS, "plane": _PLANE_ELEMENTS}.get(scale)
    most = _side(dice.pick(elements), rank) if elements else 7 if rank < 3 else 5

    def count() -> int | None:
        if rank > 1 and dice.chance(0.08):
            return None
        if dice.chance(0.02):
            return 0
        # The output may be larger than the input, and a global pool is the commonest of all.
        return 1 if dice.chance(0.25) else dice.between(1, 2 if scale == "window" else most + 1)

    counts = tuple(_per_axis(dice, rank, scale, count))
    least = most * 2 // 3 if elements else 1
    sizes = [dice.between(least, most) for _ in counts]
    if dice.chance(0.25):  # some backends have a path of their own for an even division
        sizes = [n * max(1, size // n) if n else size for size, n in zip(sizes, counts)]
    if scale == "window":
        sizes = [size * (n or 1) for size, n in zip(sizes, counts)]
    if isinstance(shared, Adaptive):
        at = dice.below(rank)
        sizes[at] = shared.size
        counts = tuple(shared.windows if n == counts[at] else n for n in counts)
    return tuple(sizes), {"output_size": spelled(dice, counts, one_tuple=False)}


def _fractional(dice: Dice, operator: Operator, scale: str, shared: Axis | None) -> Geometry:
    rank = operator.rank
    most = _side(dice.pick(_PLANE_ELEMENTS), rank) if scale == "plane" else 3
    kernel = tuple(_per_axis(dice, rank, scale, lambda: dice.between(1, 3)))
    counts = tuple(_per_axis(dice, rank, scale, lambda: dice.between(1, most)))
    sizes = tuple(k + n - 1 + dice.between(rank - 2, 4) for k, n in zip(kernel, counts))
    args: dict[str, Any] = {"kernel_size": spelled(dice, kernel, one_tuple=False)}
    if "output_ratio" in operator.defaults and dice.chance(0.2):
        sizes = tuple(2 * max(k, n) + dice.between(0, 1) for k, n in zip(kernel, counts))
        return sizes, {**args, "output_ratio": (0.5,) * rank}
    return sizes, {**args, "output_size": spelled(dice, counts, one_tuple=False)}


_GEOMETRY = {
    "adaptive_avg_pool": _adaptive,
    "adaptive_max_pool": _adaptive,
    "fractional_max_pool": _fractional,
}


def pool(
    dice: Dice,
    operator: Operator,
    dtype: str,
    given: Shape | None = None,
    shared: Axis | None = None,
) -> tuple[Shape, Step]:
    """A step and its input's shape. With a `given` shape, the step may turn out not to fit it.

    The windows along one of its axes are those of `shared`, as far as the operator can have them.
    """
    is_narrow = DTYPES[dtype].is_half or DTYPES[dtype].highest < 2**16
    scales = _SMALL_SCALES if shared else _NARROW_SCALES if is_narrow else _SCALES
    scale = "tiny" if given else dice.weighted(scales)
    sizes, args = _GEOMETRY.get(operator.family, _sliding)(dice, operator, scale, shared)
    channels = dice.pick(_CHANNELS) if scale == "channels" else dice.between(1, 3)
    if scale == "empty":
        batch: Shape = (0,)
    else:
        batch = () if dice.chance(0.22) else (dice.pick((1, 2, 1, 2, 3)),)
    shape = given or (*batch, channels, *sizes)
    if "return_indices" in operator.defaults and dice.chance(0.35):
        args["return_indices"] = True
    return shape, with_operands(operator, args, shape, dtype)
