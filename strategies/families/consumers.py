"""Draws the steps that end a program: consumers, and writes in place."""

from poolfuzz.cases.model.case import Step, Tensor
from poolfuzz.cases.operators.operator import Flow
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing

NONLINEAR = Step("square")  # without such a step, a second derivative is zero
# The writes that only move values, which compilers try to leave out, with their weights.
COPIES = {"copy_": 1, "assign": 2}


def _reduction(dice: Dice, x: Flow) -> Args:
    if not dice.chance(0.6):
        return {}
    dim = dice.place(len(x.shape))
    return {"dim": dim, "keepdim": True} if dice.chance(0.3) else {"dim": dim}


def _write(dice: Dice, x: Flow) -> Args:
    """Draws the operand under each name that some write has for it."""
    number = dice.pick((2, 3, 1, 0))
    shape = x.shape
    if dice.chance(0.25):  # it is broadcast
        shape = tuple(1 if dice.chance(0.4) else size for size in shape)[dice.between(0, 1) :]
    operand = Tensor(shape, x.dtype)
    return {"value": number, "src": operand, "other": operand if dice.chance(0.4) else number}


DRAWINGS = {
    **dict.fromkeys(("sum", "argmax"), Drawing(share=0.1, on=_reduction)),
    "square": Drawing(share=0.1, on=lambda dice, x: {}),
    "write": Drawing(share=2, on=_write),
}
