"""Draws layouts: the strides and the offset at which a tensor's elements lie in its storage."""

from dataclasses import replace

from poolfuzz.cases.model.case import Case, Tensor
from poolfuzz.cases.model.layout import (
    Layout,
    Shape,
    channels_last,
    channels_last_dim_order,
    dense_strides,
)
from poolfuzz.strategies.dice import Dice

# Of the inputs whose rank allows it, where that is the only other layout. About two in five do.
CHANNELS_LAST_SHARE = 0.7
# Kernels are vectorized along the channels only where those are last, and fill a vector.
VECTOR_CHANNELS, VECTORIZED_SHARE = 7, 0.3
_STYLES = {
    "channels-last": 8,
    "permuted": 4,
    "stepped": 4,
    "offset": 2,
    "expanded": 2,
    "overlapping": 1,
    "odd unit strides": 1,
}


def layout(dice: Dice, shape: Shape) -> Layout:
    """Draws a layout for the shape. It is not the contiguous one, except by coincidence."""
    rank = len(shape)
    style = dice.weighted(_STYLES)
    if not rank or style == "offset":
        return Layout(shape, dense_strides(shape), offset=dice.between(1, 5))
    dim_order = list(range(rank))
    if style == "channels-last" or (style != "permuted" and dice.chance(0.25)):
        has_batch = rank > 3 or (rank == 3 and dice.chance(0.5))
        dim_order = channels_last_dim_order(rank, 1 if has_batch else 0)
    elif style == "permuted":
        dim_order = dice.shuffled(dim_order)
    # The tensor takes every steps[dim]-th element of a dense one whose shape is `room`.
    room, steps = list(shape), [1] * rank
    if style == "stepped":
        for _ in range(dice.between(1, 2)):
            dim = dice.below(rank)
            steps[dim] = dice.between(1, 3)
            room[dim] = shape[dim] * steps[dim] + dice.between(0, 2)
    elif style == "expanded":
        dim = dice.below(rank)
        room[dim], steps[dim] = 1, 0
    elif style == "overlapping":  # as unfold makes it: the next slice starts inside this one
        dim = dice.below(rank)
        room[dim] = dice.between(1, shape[dim] - 1)
    strides = [stride * step for stride, step in zip(dense_strides(tuple(room), dim_order), steps)]
    if style == "odd unit strides":
        strides = [dice.between(0, 7) if n == 1 else s for n, s in zip(shape, strides)]
    return Layout(shape, tuple(strides), dice.between(1, 3) if dice.chance(0.15) else 0)


def as_exported(dice: Dice, x: Tensor, ranks: tuple[int, ...]) -> Tensor:
    """Returns the input, by chance as channels-last if it has one of these ranks."""
    if len(x.shape) in ranks and dice.chance(CHANNELS_LAST_SHARE):
        return x.laid_out(channels_last(x.shape))
    return x


def laid_out(dice: Dice, case: Case, probability: float) -> Case:
    """Gives each tensor a drawn layout with this probability, and else the contiguous one.

    A batch of images with many channels has a further chance to be channels-last.
    """

    def change(tensor: Tensor) -> Tensor:
        is_wide = len(tensor.shape) in (4, 5) and tensor.shape[1] >= VECTOR_CHANNELS
        if is_wide and dice.chance(VECTORIZED_SHARE):
            return tensor.laid_out(channels_last(tensor.shape))
        if dice.chance(probability):
            return tensor.laid_out(layout(dice, tensor.shape))
        return replace(tensor, strides=None, offset=0)

    return case.map_tensors(change)
