"""Draws the pools whose windows slide, and the unpool that undoes one."""

from math import inf

from poolfuzz.cases.model.windows import Axis, Sliding
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing, Geometry
from poolfuzz.strategies.windows import sliding, window_arguments


def _pool(dice: Dice, operator: Operator, scale: str, shared: Axis | None) -> Geometry:
    axes, options = sliding(dice, operator, scale, shared)
    return axes, window_arguments(dice, operator, axes, one_tuple=True) | options


def _lp_pool(dice: Dice, operator: Operator, scale: str, shared: Axis | None) -> Geometry:
    axes, args = _pool(dice, operator, scale, shared)
    if isinstance(kernel := args["kernel_size"], tuple) and len(kernel) == 1:
        args["kernel_size"] = kernel[0]
    args["norm_type"] = dice.weighted({2: 4, 1: 2, 3: 2, 4: 1, 1.5: 1, 0.5: 1, inf: 1})
    return axes, args


def _max_unpool(dice: Dice, operator: Operator, scale: str, shared: Axis | None) -> Geometry:
    axes = sliding(dice, operator, scale, shared)[0]
    args = window_arguments(dice, operator, axes, one_tuple=operator.rank == 1)
    if dice.chance(0.5):
        args["output_size"] = tuple(axis.size for axis in axes)
    return axes, args


DRAWINGS = {
    **dict.fromkeys(("max_pool", "avg_pool"), Drawing(share=22, windows=_pool, borrows=Sliding)),
    "lp_pool": Drawing(share=4, windows=_lp_pool, borrows=Sliding),
    "max_unpool": Drawing(share=3, windows=_max_unpool, borrows=Sliding),
}
