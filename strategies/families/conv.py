"""Draws convolutions and transposed ones: their axes, their channels, and how they are spelled."""

from math import prod
from typing import Any

from poolfuzz.cases.families.conv_arguments import PADDING_MODES, SAME, VALID
from poolfuzz.cases.families.pad import widest
from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.model.errors import require
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.windows import Axis, Sliding
from poolfuzz.cases.operators.channels import Channels
from poolfuzz.cases.operators.operator import Flow, Operator
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing
from poolfuzz.strategies.windows import (
    CHANNELS,
    PLANE_ELEMENTS,
    WINDOW_ELEMENTS,
    for_each_axis,
    side_of,
    window_arguments,
)

MOST_PRODUCTS = 2**19  # of a drawn layer; its channels are halved until it has no more
_OPTIONS = ("stride", "padding", "dilation", "spare")

# The layers of well-known models, with fewer channels: kernel, stride, padding, dilation, channels.
_MODEL_LAYERS = (
    (7, 2, 3, 1, Channels(1, 3, 16)),  # ResNet's stem
    (3, 1, 1, 1, Channels(1, 16, 16)),  # VGG, and ResNet's blocks
    (3, 2, 1, 1, Channels(1, 8, 16)),
    (1, 1, 0, 1, Channels(1, 64, 16)),  # a bottleneck
    (1, 2, 0, 1, Channels(1, 16, 32)),  # ResNet's shortcut
    (3, 1, 1, 1, Channels(32, 1, 1)),  # MobileNet
    (5, 2, 2, 1, Channels(24, 1, 1)),  # EfficientNet
    (7, 1, 3, 1, Channels(16, 1, 1)),  # ConvNeXt
    (3, 1, 1, 1, Channels(8, 4, 4)),  # ResNeXt
    (3, 1, 2, 2, Channels(1, 8, 8)),  # DeepLab
    (4, 4, 0, 1, Channels(1, 3, 24)),  # the patches of a vision transformer
    (2, 2, 0, 1, Channels(1, 16, 8)),  # U-Net, when transposed
    (4, 2, 1, 1, Channels(1, 16, 8)),  # DCGAN
)


def _window(dice: Dice, uses: dict[str, bool], kernel: int) -> Sliding:
    """Draws an axis that has no size yet. `uses` says which options may leave their defaults."""
    stride = dice.pick((2, 2, 1, 3, kernel, kernel + 1)) if uses["stride"] else 1
    dilation = dice.pick((2, 2, 1, 3)) if uses["dilation"] else 1
    extent = dilation * (kernel - 1) + 1
    # Models pad by half the window. With all of it, some windows see only padding.
    paddings = (max(extent // 2, 1), max(extent // 2, 1), 1, 0, extent - 1, extent)
    padding = dice.pick(paddings) if uses["padding"] else 0
    return Sliding(0, kernel, stride, padding, dilation, is_weighted=True)


def _kernel(dice: Dice) -> int:
    return dice.weighted({1: 4, 2: 4, 3: 8, 4: 1.5, 5: 1, 7: 0.3})


def _uses(dice: Dice) -> dict[str, bool]:
    """Faults hide where options meet, so some cases have few options and others nearly all."""
    density = dice.pick((0.25, 0.7))
    return {name: dice.chance(density) for name in _OPTIONS}


def _spare(dice: Dice, operator: Operator, axis: Sliding, uses: dict[str, bool]) -> int:
    """Draws what follows the last window: elements that it misses, or an `output_padding`."""
    if operator.takes_image:
        return dice.between(0, axis.stride - 1)
    most = max(axis.stride, axis.dilation) - 1
    return dice.between(min(1, most), most) if uses["spare"] else 0


def _sized(axis: Sliding, windows: int, spare: int) -> Sliding:
    """Returns the axis with so many windows, or with more if its padding leaves no image."""
    missing = 1 - axis.holding(windows, spare).size
    return axis.holding(windows + max(0, -(-missing // axis.stride)), spare)


def _axes(dice: Dice, operator: Operator, scale: str, shared: Axis | None) -> list[Sliding]:
    rank, uses = operator.rank, _uses(dice)
    reach = side_of(dice.pick(WINDOW_ELEMENTS[:5]), rank)

    def window() -> Sliding:
        kernel = dice.between(reach * 2 // 3, reach) if scale == "window" else _kernel(dice)
        return _window(dice, uses, kernel)

    windows = for_each_axis(dice, rank, scale, window)
    if isinstance(shared, Sliding):
        windows[dice.below(rank)] = shared._replace(ceil_mode=False, extra=0, is_weighted=True)
    more = side_of(dice.pick(PLANE_ELEMENTS[:4]), rank) if scale == "plane" else 0
    counts = for_each_axis(dice, rank, scale, lambda: more + dice.between(1, 4 if rank < 3 else 2))
    if dice.chance(0.1):  # kernels compute a row in blocks, and treat the rest apart
        counts[-1] += dice.pick((4, 7, 14, 16, 31))
    spares = {axis: _spare(dice, operator, axis, uses) for axis in windows}
    return [_sized(axis, count, spares[axis]) for axis, count in zip(windows, counts)]


def _grouped(dice: Dice, channels: int) -> Channels:
    """Draws groups and outputs for so many input channels."""
    divisors = [n for n in range(2, min(channels, 33)) if channels % n == 0]
    groups = max(channels, 1) if dice.chance(0.3) else 1
    groups = dice.pick(divisors) if divisors and dice.chance(0.3) else groups
    inputs = channels // groups
    if groups > 1 and inputs == 1:  # depthwise, perhaps with a multiplier
        return Channels(groups, 1, dice.pick((1, 1, 1, 2, 2, 3)))
    return Channels(groups, inputs, dice.pick((1, 2, 3, max(inputs, 1))))


def _channels(dice: Dice, scale: str, count: int) -> Channels:
    """Draws the channels of a layer. At the scale "channels", `count` is near a vector's width."""
    if scale != "channels":
        return _grouped(dice, count * (dice.pick((2, 2, 3)) if dice.chance(0.25) else 1))
    few, other = dice.between(1, 3), dice.pick(CHANNELS)
    options = {
        Channels(1, count, other): 3,
        Channels(1, count, few): 2,
        Channels(1, few, count): 2,
        Channels(count, 1, dice.pick((1, 1, 2))): 3,
        Channels(dice.pick((2, 3, 4)), min(count, 17), dice.pick((few, min(other, 17)))): 2,
    }
    return dice.weighted(options)


def _affordable(channels: Channels, products_each: int) -> Channels:
    """Halves the largest of the counts, until the layer has at most `MOST_PRODUCTS`."""
    while prod(channels) * products_each > MOST_PRODUCTS and max(channels) > 1:
        largest = Channels._fields[channels.index(max(channels))]
        channels = channels._replace(**{largest: max(channels) // 2})
    return channels


def _arguments(dice: Dice, operator: Operator, axes: list[Sliding], channels: Channels) -> Args:
    """Spells a layer. "same" may replace its stride and padding, since it fits any input."""
    word = None
    if operator.takes_image and dice.chance(0.15):
        axes, word = [axis.padded_to_same() for axis in axes], SAME
    elif operator.takes_image and not any(axis.padding for axis in axes) and dice.chance(0.1):
        word = VALID
    mode = dice.pick(PADDING_MODES) if "padding_mode" in operator.defaults else "zeros"
    if any(axis.padding + axis.extra > widest(mode, axis.size) for axis in axes):
        mode = "replicate"
    args: dict[str, Any] = window_arguments(dice, operator, axes, one_tuple=mode == "zeros")
    args["weight"] = Tensor(channels.weight_shape(operator, tuple(axis.kernel for axis in axes)))
    if word:
        args["padding"] = word
    if mode != "zeros":
        args["padding_mode"] = mode
    if channels.groups > 1:
        args["groups"] = channels.groups
    if dice.chance(0.5):
        args["bias"] = Tensor((channels.groups * channels.outputs,))
    return args


def _layer(
    dice: Dice, operator: Operator, scale: str, planes: Shape, shared: Axis | None
) -> tuple[Shape, Args]:
    *batch, count = planes
    if scale == "model":
        kernel, stride, padding, dilation, channels = dice.pick(_MODEL_LAYERS)
        window = Sliding(0, kernel, stride, padding, dilation, is_weighted=True)
        windows = dice.pick({1: (16, 50, 64), 2: (7, 8, 14), 3: (2, 4)}[operator.rank])
        axes = [_sized(window, windows, dice.between(0, window.stride - 1))] * operator.rank
    else:
        axes, channels = _axes(dice, operator, scale, shared), _channels(dice, scale, count)
    each = prod(batch) * prod(axis.kernel * max(axis.size, axis.windows) for axis in axes)
    channels = _affordable(channels, each)
    shape = operator.input_shape((*batch, channels.groups * channels.inputs), axes)
    return shape, _arguments(dice, operator, axes, channels)


def _fitted(dice: Dice, operator: Operator, window: Sliding, size: int, spare: int) -> Sliding:
    """Returns the window over an input of `size`, changed as little as it takes to fit."""
    if not operator.takes_image:
        axis = window.holding(size, spare)
        return axis if axis.size > 0 else window._replace(padding=0).holding(size, spare)
    axis = window._replace(size=size)
    if axis.windows > 0:
        return axis
    if dice.chance(0.5):
        return axis._replace(padding=axis.extent // 2)
    return axis._replace(kernel=max(1, min(axis.kernel, size)), dilation=1)


def _layer_on(dice: Dice, operator: Operator, x: Flow) -> Args:
    """Draws arguments that fit `x`. Raises Invalid if its rank allows none."""
    rank, uses = operator.rank, _uses(dice)
    require(len(x.shape) in (rank + 1, rank + 2), "wrong rank")
    windows = for_each_axis(dice, rank, "tiny", lambda: _window(dice, uses, _kernel(dice)))
    axes = [
        _fitted(dice, operator, window, size, _spare(dice, operator, window, uses))
        for window, size in zip(windows, x.shape[-rank:])
    ]
    return _arguments(dice, operator, axes, _grouped(dice, x.shape[-rank - 1]))


DRAWINGS = {
    "conv": Drawing(share=12, layer=_layer, layer_on=_layer_on, borrows=Sliding),
    "conv_transpose": Drawing(share=6, layer=_layer, layer_on=_layer_on, borrows=Sliding),
}
