"""Draws `relu`, `batch_norm`, `add` and `mul`."""

from typing import Any

from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.operator import Flow
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing

# The shape of the second operand. Compilers fold one with a value for each channel into a layer.
_OPERANDS = {"same": 5, "number": 2, "channels": 3, "smaller": 3, "larger": 2, "scalar": 1}


def _batch_norm(dice: Dice, x: Flow) -> Args:
    affine = dice.pick((("weight", "bias"),) * 4 + ((), ("weight",), ("bias",)))
    args: dict[str, Any] = {name: Tensor(x.shape[1:2]) for name in affine}
    if dice.chance(0.3):  # beside most variances, only a large one shows whether it is used
        args["eps"] = dice.pick((1e-3, 0.5, 2.0))
    return args


def _number(dice: Dice, x: Flow) -> float:
    """Draws a number that the dtype takes. Compilers simplify 0, 1 and -1 away."""
    dtype = DTYPES[x.dtype]
    numbers = (2, 3, 1, 0, -1, -2, *((0.5, 0.1) if dtype.is_float else ()))
    return dice.pick([number for number in numbers if number >= dtype.lowest])


def _operand_shape(dice: Dice, shape: Shape, kind: str) -> Shape:
    if kind == "same":
        return shape
    if kind == "scalar":
        return ()
    if kind == "channels":
        sizes = tuple(size if dim == 1 else 1 for dim, size in enumerate(shape))
        return sizes[dice.between(0, 1) :]
    sizes = tuple(1 if dice.chance(0.4) else size for size in shape)
    if kind == "smaller":
        return sizes[dice.between(0, len(shape) - 1) :]
    grown = tuple(dice.between(2, 3) if old == 1 else size for old, size in zip(shape, sizes))
    return grown if 1 in shape and dice.chance(0.7) else (dice.between(1, 3), *sizes)


def _arithmetic(dice: Dice, x: Flow) -> Args:
    kind = dice.weighted(_OPERANDS)
    other = _number(dice, x) if kind == "number" else Tensor(_operand_shape(dice, x.shape, kind))
    return {"other": other, "alpha": _number(dice, x)} if dice.chance(0.15) else {"other": other}


DRAWINGS = {
    "relu": Drawing(share=0.6, on=lambda dice, x: {}),
    "batch_norm": Drawing(share=0.8, on=_batch_norm),
    **dict.fromkeys(("add", "mul"), Drawing(share=0.5, on=_arithmetic)),
}
