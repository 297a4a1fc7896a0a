"""The ways to make one axis of a step's windows very long, or very short, for tails.py."""

from collections.abc import Callable

from poolfuzz.cases.model.windows import Adaptive, Axis, Fractional, Sliding
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.strategies import magnitudes
from poolfuzz.strategies.dice import Dice


def _holding_windows(old: Sliding, new: Sliding, least: int = 1) -> Sliding:
    """Resizes `new` to have as many windows as `old`, or `least`, and to overhang as far."""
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
    """Draws a huge window, of which nearly all is padding."""
    kernel = magnitudes.argument(dice)
    stride = kernel if axis.stride == axis.kernel else axis.stride
    return axis._replace(kernel=kernel, stride=stride, padding=kernel // 2, dilation=1)


def _overhanging_kernel(dice: Dice, axis: Sliding) -> Sliding:
    """Draws one huge window that reaches past the input, as `ceil_mode` may allow."""
    kernel = magnitudes.argument(dice)
    return axis._replace(kernel=kernel, stride=kernel, dilation=1)


def _long_stride(dice: Dice, axis: Sliding) -> Sliding:
    if dice.chance(0.5):  # there is one window, so the stride may be of any size
        return axis._replace(stride=magnitudes.argument(dice))
    return _holding_windows(axis, axis._replace(stride=magnitudes.size(dice, 3, 10, 16)), least=2)


def _long_dilation(dice: Dice, axis: Sliding) -> Sliding:
    if dice.chance(0.25):  # with a kernel of 1, the dilation may be of any size
        return axis._replace(kernel=1, padding=0, dilation=magnitudes.argument(dice))
    dilation = magnitudes.size(dice, 2, 10, 16)
    return _holding_windows(axis, axis._replace(kernel=max(axis.kernel, 2), dilation=dilation))


def _long_padding(dice: Dice, axis: Sliding) -> Sliding:
    """Draws a huge padding, and an equal stride that steps from it into the input."""
    padding = magnitudes.argument(dice)
    return axis._replace(padding=padding, stride=padding)


def _too_long(dice: Dice, axis: Sliding) -> Sliding:
    """Draws a window that is far too long for the input, unless its extent overflows."""
    new = axis._replace(kernel=magnitudes.argument(dice), dilation=magnitudes.argument(dice))
    return dice.pick((new, new._replace(kernel=axis.kernel), new._replace(dilation=1)))


def _too_dilated(dice: Dice, axis: Sliding) -> Sliding:
    """Like `_too_long`, with a kernel whose weights fit into the memory."""
    return axis._replace(kernel=max(axis.kernel, 2), dilation=magnitudes.argument(dice))


def _sliding(dice: Dice, operator: Operator, axis: Sliding) -> Sliding:
    """Makes the axis long in one of the ways that the operator has arguments for."""
    ways: dict[Callable[[Dice, Sliding], Sliding], float] = {
        _long_kernel: 4,
        _long_stride: 4,
        _long_dilation: 4 if "dilation" in operator.defaults else 0,
        _padded_kernel: 2 if "padding" in operator.defaults and not operator.weight else 0,
        _overhanging_kernel: 1.5 if axis.ceil_mode else 0,
        # A pool's padding ends at half the kernel.
        _long_padding: 2 if operator.is_rearrangement or operator.weight else 0,
        _too_long: 1.5 if "dilation" in operator.defaults and not operator.weight else 0,
        _too_dilated: 1 if operator.weight and operator.takes_image else 0,
    }
    return dice.weighted(ways)(dice, axis._replace(extra=0))


def with_long_windows(dice: Dice, operator: Operator, axis: Axis) -> Axis:
    """Returns the axis with a long kernel, stride, dilation or padding, or very many windows."""
    if isinstance(axis, Sliding):
        return _sliding(dice, operator, axis)
    length = magnitudes.size(dice, 4, 12, 16)
    if isinstance(axis, Fractional):
        return Fractional(axis.size + length - axis.kernel, length, axis.windows)
    if dice.chance(0.3):
        return Adaptive(axis.size, length)
    return Adaptive(length * max(axis.windows, 1) + dice.between(0, 2), axis.windows)


def lengthened(dice: Dice, axis: Axis, size: int) -> Axis:
    """Returns the axis over an input of at least `size`."""
    size = max(size, axis.size)
    if isinstance(axis, Sliding) or dice.chance(0.3):
        return axis._replace(size=size)
    most = size - axis.kernel if isinstance(axis, Fractional) else size + 2
    return axis._replace(size=size, windows=dice.between(1, most))


def shortened(dice: Dice, axis: Axis) -> Axis:
    """Returns a tiny axis of the same class, which adds little to the cost of a tail elsewhere."""
    kernel, windows = dice.between(1, 2), dice.between(1, 2)
    if isinstance(axis, Sliding):
        return axis._replace(kernel=kernel, stride=kernel, padding=0, dilation=1).holding(windows)
    if isinstance(axis, Adaptive):
        return Adaptive(kernel + windows - 1, windows)
    return Fractional(kernel + windows, kernel, windows)
