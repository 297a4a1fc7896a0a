"""Draws `im2col` and `col2im`: a pool's windows, with no bound on the padding."""

from typing import Any

from poolfuzz.cases.model.windows import Axis, Sliding
from poolfuzz.cases.operators.operator import Flow, Operator
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing, Geometry
from poolfuzz.strategies.windows import sliding, spelled, window_arguments


def _arguments(dice: Dice, operator: Operator, axes: list[Sliding]) -> dict[str, Any]:
    args = window_arguments(dice, operator, axes, one_tuple=dice.chance(0.03))
    return {**args, "output_size": spelled(dice, tuple(axis.size for axis in axes))}


def _windows(dice: Dice, operator: Operator, scale: str, shared: Axis | None) -> Geometry:
    axes = sliding(dice, operator, scale, shared)[0]
    if dice.chance(0.2):  # as for a full convolution, or so wide that a window sees only padding
        more = dice.between(1, 2)
        axes = [axis._replace(padding=axis.padding + more) for axis in axes]
    if scale in ("tiny", "channels") and dice.chance(0.2):  # the default
        axes = [axis._replace(stride=1) for axis in axes]
    return axes, _arguments(dice, operator, axes)


def _divisor(dice: Dice, number: int) -> int:
    """Draws a small divisor of the number."""
    return dice.pick([n for n in range(1, 7) if number % n == 0])


def _col2im_of(dice: Dice, x: Flow) -> Args:
    """Draws arguments that fit `x`, by factoring its rows into a kernel and its columns into
    windows.
    """
    rows, columns = (1, *x.shape)[-2:]
    height = _divisor(dice, rows)
    windows_down = _divisor(dice, columns)
    width = _divisor(dice, rows // height)
    axes = []
    for kernel, count in ((height, windows_down), (width, columns // windows_down)):
        stride = dice.between(1, kernel + 1)
        span = (count - 1) * stride + kernel
        padding = dice.between(0, min(1, (span - 1) // 2))
        axes.append(Sliding(span - 2 * padding, kernel, stride, padding))
    return _arguments(dice, OPERATORS["col2im"], axes)


DRAWINGS = {
    "im2col": Drawing(share=2, windows=_windows, borrows=Sliding),
    "col2im": Drawing(share=2, windows=_windows, borrows=Sliding, on=_col2im_of),
}
