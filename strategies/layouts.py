"""Draws where a tensor's elements lie."""

from dataclasses import replace

from poolfuzz.cases.model.case import Case, Tensor
from poolfuzz.cases.model.layout import (
    Layout,
    Shape,
    channels_last_order,
    contiguous,
    dense_strides,
)
from poolfuzz.strategies.dice import Dice

_KINDS = {
    "channels-last": 8,
    "permuted": 4,
    "stepped": 4,
    "offset": 2,
    "expanded": 2,
    "overlapping": 1,
    "odd unit strides": 1,
}


def layout(dice: Dice, shape: Shape) -> Layout:
    """A layout other than the plain one, as far as the shape has any."""
    rank, kind = len(shape), dice.weighted(_KINDS)
    if not rank or kind == "offset":
        return contiguous(shape)._replace(offset=dice.between(1, 5))
    order = list(range(rank))
    if kind == "channels-last" or (kind != "permuted" and dice.chance(0.25)):
        order = channels_last_order(rank, 1 if rank > 3 or (rank == 3 and dice.chance(0.5)) else 0)
    elif kind == "permuted":
        order = dice.shuffled(order)
    room, steps = list(shape), [1] * rank
    if kind == "stepped":
        for _ in range(dice.between(1, 2)):
            dim = dice.below(rank)
            steps[dim] = dice.between(1, 3)
            room[dim] = shape[dim] * steps[dim] + dice.between(0, 2)
    elif kind == "expanded":
        dim = dice.below(rank)
        room[dim], steps[dim] = 1, 0
    elif kind == "overlapping":  # as unfold makes it: the next slice starts inside this one
        dim = dice.below(rank)
        room[dim] = dice.between(1, shape[dim] - 1)
    strides = [stride * step for stride, step in zip(dense_strides(tuple(room), order), steps)]
    if kind == "odd unit strides":
        strides = [dice.between(0, 7) if n == 1 else s for n, s in zip(shape, strides)]
    return Layout(shape, tuple(strides), dice.between(1, 3) if dice.chance(0.15) else 0)


def laid_out(dice: Dice, case: Case, probability: float) -> Case:
    """The case with each tensor, by chance, in a layout of its own."""

    def change(tensor: Tensor) -> Tensor:
        if dice.chance(probability):
            return tensor.laid_out(layout(dice, tensor.shape))
        return replace(tensor, strides=None, offset=0)

    return case.map_tensors(change)
