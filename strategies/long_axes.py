"""The ways in which one axis of a small step can go far out."""

from collections.abc import Callable

from poolfuzz.cases.model.windows import Adaptive, Axis, Fractional, Sliding
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.strategies import magnitudes
from poolfuzz.strategies.dice import Dice


def _holding_windows(old: Sliding, new: Sliding, least: int = 1) -> Sliding:
    """`new`, over an input that holds as many windows as `old` has, and overhangs as far."""
    span = (max(old.windows, least) - 1) * new.stride + new.extent - 2 * new.padding
    overhang = max(1 - new.stride, min(old.overhang, new.stride - 1))
    return new._replace(size=max(1, span - overhang))


def _long_kernel(dice: Dice, axis: Sliding) -> Sliding:
    kernel = magnitudes.size(dice, 4, 12, 16)
    stride = kernel if axis.stride == axis.kernel else axis.stride
    if dice.chance(0.3):
        stride = dice.between(1, kernel + 2)
    padding = axis.padding and dice.pick((axis.padding, kernel // 2, dice.between(1, kernel // 2)))
    return _holding_windows(axis, axis._replace(kernel=kernel, stride=stride, padding=padding))


def _padded_kernel(dice: Dice, axis: Sliding) -> Sliding:
    """Nearly all of the window is padding."""
    kernel = magnitudes.argument(dice)
    stride = kernel if axis.stride == axis.kernel else axis.stride
    return axis._replace(kernel=kernel, stride=stride, padding=kernel // 2, dilation=1)


def _overhanging_kernel(dice: Dice, axis: Sliding) -> Sliding:
    kernel = magnitudes.argument(dice)
    return axis._replace(kernel=kernel, stride=kernel, dilation=1)


def _long_stride(dice: Dice, axis: Sliding) -> Sliding:
    if dice.chance(0.5):  # never taken
        return axis._replace(stride=magnitudes.argument(dice))
    return _holding_windows(axis, axis._replace(stride=magnitudes.size(dice, 3, 10, 16)), least=2)


def _long_dilation(dice: Dice, axis: Sliding) -> Sliding:
    if dice.chance(0.25):  # never taken
        return axis._replace(kernel=1, padding=0, dilation=magnitudes.argument(dice))
    dilation = magnitudes.size(dice, 2, 10, 16)
    return _holding_windows(axis, axis._replace(kernel=max(axis.kernel, 2), dilation=dilation))


def _long_padding(dice: Dice, axis: Sliding) -> Sliding:
    """A stride as long steps from the padding into the input."""
    padding = magnitudes.argument(dice)
    return axis._replace(padding=padding, stride=padding)


def _too_long(dice: Dice, axis: Sliding) -> Sliding:
    """A window that is invalid by far, unless its extent wraps."""
    new = axis._replace(kernel=magnitudes.argument(dice), dilation=magnitudes.argument(dice))
    return dice.pick((new, new._replace(kernel=axis.kernel), new._replace(dilation=1)))


def _sliding(dice: Dice, operator: Operator, axis: Sliding) -> Sliding:
    has = operator.defaults
    ways: dict[Callable[[Dice, Sliding], Sliding], float] = {
        _long_kernel: 4,
        _long_stride: 4,
        _long_dilation: 4 * ("dilation" in has),
        _padded_kernel: 2 * ("padding" in has),
        _overhanging_kernel: 1.5 * axis.ceil_mode,
        _long_padding: 2 * (operator.is_rearrangement),  # a pool's ends at half the kernel
        _too_long: 1.5 * ("dilation" in has),
    }
    return dice.weighted(ways)(dice, axis)


def with_long_windows(dice: Dice, operator: Operator, axis: Axis) -> Axis:
    """The axis with a long kernel, stride, dilation or padding, or with very many windows."""
    if isinstance(axis, Sliding):
        return _sliding(dice, operator, axis)
    length = magnitudes.size(dice, 4, 12, 16)
    if isinstance(axis, Fractional):
        return Fractional(axis.size + length - axis.kernel, length, axis.windows)
    if dice.chance(0.3):
        return Adaptive(axis.size, length)
    return Adaptive(length * max(axis.windows, 1) + dice.between(0, 2), axis.windows)


def lengthened(dice: Dice, axis: Axis, size: int) -> Axis:
    """The axis over a longer input."""
    size = max(size, axis.size)
    if isinstance(axis, Sliding) or dice.chance(0.3):
        return axis._replace(size=size)
    most = size - axis.kernel if isinstance(axis, Fractional) else size + 2
    return axis._replace(size=size, windows=dice.between(1, most))


def shortened(dice: Dice, axis: Axis) -> Axis:
    """An axis that adds little to the cost of a tail elsewhere."""
    kernel, windows = dice.between(1, 2), dice.between(1, 2)
    if isinstance(axis, Sliding):
        return Sliding(kernel * windows, kernel, kernel, ceil_mode=axis.ceil_mode)
    if isinstance(axis, Adaptive):
        return Adaptive(kernel + windows - 1, windows)
    return Fractional(kernel + windows, kernel, windows)
