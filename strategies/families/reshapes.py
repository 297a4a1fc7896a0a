"""Draws views that keep the elements in their order."""

from math import prod

from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.operator import Flow
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing


def _squeeze(dice: Dice, x: Flow) -> Args:
    rank = len(x.shape)
    units = [dim for dim in range(rank) if x.shape[dim] == 1]
    dim = dice.either_sign(dice.pick(units), rank) if units else dice.place(rank)
    return dice.pick(({}, {"dim": dim}, {"dim": dim}, {"dim": tuple({dim % rank, rank - 1})}))


def _factored(dice: Dice, count: int) -> Shape:
    """Draws a shape with `count` elements."""
    sizes = []
    for _ in range(dice.between(0, 3)):
        sizes.append(dice.pick([n for n in range(1, 9) if count % n == 0]))
        count //= sizes[-1]
    return tuple(dice.shuffled([*sizes, count]))


def _new_shape(dice: Dice, x: Flow) -> Shape:
    """Draws a shape in which a run of the dimensions of `x` is factored anew, perhaps with a -1."""
    shape = x.shape or (1,)
    first = dice.between(0, len(shape) - 1)
    last = dice.between(first, len(shape) - 1) + 1
    sizes = [*shape[:first], *_factored(dice, prod(shape[first:last])), *shape[last:]]
    if x.layout.size and dice.chance(0.3):
        sizes[dice.below(len(sizes))] = -1
    return tuple(sizes)


def _flatten(dice: Dice, x: Flow) -> Args:
    rank = len(x.shape)
    first = dice.between(0, rank - 1)
    last = dice.either_sign(dice.between(first, rank - 1), rank)
    return dice.pick(({}, {"start_dim": first}, {"start_dim": first, "end_dim": last}))


DRAWINGS = {
    "squeeze": Drawing(on=_squeeze),
    "unsqueeze": Drawing(on=lambda dice, x: {"dim": dice.place(len(x.shape) + 1)}),
    "view": Drawing(on=lambda dice, x: {"size": _new_shape(dice, x)}),
    "reshape": Drawing(
        on=lambda dice, x: {"shape": _new_shape(dice, x)},
        giving=lambda dice, shape: (_factored(dice, prod(shape)), {"shape": shape}),
    ),
    "flatten": Drawing(on=_flatten),
}
