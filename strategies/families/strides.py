"""Draws views that reorder, repeat or skip elements."""

from typing import Any

from poolfuzz.cases.model.layout import Shape, channels_last_dim_order
from poolfuzz.cases.operators.operator import Flow
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing


def _transpose(dice: Dice, x: Flow) -> Args:
    return {name: dice.place(len(x.shape)) for name in ("dim0", "dim1")}


def _transpose_giving(dice: Dice, shape: Shape) -> tuple[Shape, Args]:
    sizes, dim = list(shape), dice.below(len(shape))
    sizes[dim], sizes[-1] = sizes[-1], sizes[dim]
    return tuple(sizes), {"dim0": dim, "dim1": -1}


def _dim_order(dice: Dice, rank: int) -> list[int]:
    """Draws a permutation. Models mostly move the channels to the end, or back from there."""
    if rank > 2 and dice.chance(0.35):
        return dice.pick((channels_last_dim_order(rank), [0, rank - 1, *range(1, rank - 1)]))
    return dice.shuffled(range(rank))


def _permute(dice: Dice, x: Flow) -> Args:
    rank = len(x.shape)
    return {"dims": tuple(dice.either_sign(dim, rank) for dim in _dim_order(dice, rank))}


def _permute_giving(dice: Dice, shape: Shape) -> tuple[Shape, Args]:
    dim_order = _dim_order(dice, len(shape))
    return tuple(size for _, size in sorted(zip(dim_order, shape))), {"dims": tuple(dim_order)}


def _expand(dice: Dice, x: Flow) -> Args:
    added = [dice.between(1, 3)] if dice.chance(0.5) else []
    sizes = [dice.pick((2, 3, 1, -1)) if n == 1 else dice.pick((n, -1)) for n in x.shape]
    return {"size": (*added, *sizes)}


def _expand_giving(dice: Dice, shape: Shape) -> tuple[Shape, Args]:
    dim = dice.below(len(shape))
    return (*shape[:dim], 1, *shape[dim + 1 :]), {"size": shape}


def _unfold(dice: Dice, x: Flow) -> Args:
    dim = dice.place(len(x.shape))
    size = dice.between(1, min(4, x.shape[dim]))
    return {"dimension": dim, "size": size, "step": dice.between(1, size + 2)}


def diagonal(dice: Dice, x: Flow) -> Args:
    rank = len(x.shape)
    first, second = (dice.either_sign(d, rank) for d in dice.shuffled(range(max(rank, 2)))[:2])
    return {"offset": dice.pick((0, 1, -1, 2, -2, 6)), "dim1": first, "dim2": second}


def as_strided(dice: Dice, x: Flow) -> Args:
    """Draws sizes, strides and perhaps an offset that stay inside the storage of `x`."""
    moved = dice.chance(0.4)
    start = dice.between(0, min(4, x.storage - 1)) if moved else x.layout.offset
    room = x.storage - start - 1  # how much further the view may reach
    sizes, strides = [], []
    for _ in range(dice.between(1, 3)):
        sizes.append(dice.pick((2, 3, 1)))
        strides.append(min(dice.pick((1, 2, 3, 5, 0)), max(room, 0) // max(sizes[-1] - 1, 1)))
        room -= (sizes[-1] - 1) * strides[-1]
    args: dict[str, Any] = {"size": tuple(sizes), "stride": tuple(strides)}
    return {**args, "storage_offset": start} if moved else args


DRAWINGS = {
    "transpose": Drawing(on=_transpose, giving=_transpose_giving),
    "permute": Drawing(on=_permute, giving=_permute_giving, leads=2),
    "expand": Drawing(on=_expand, giving=_expand_giving),
    "unfold": Drawing(share=2, on=_unfold),
    "diagonal": Drawing(on=diagonal),
    "as_strided": Drawing(share=2.5, on=as_strided),
}
