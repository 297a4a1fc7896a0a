"""Draws reads and writes through index tensors. The positions in them come with each input."""

from typing import Any

from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.keys import ARANGE, LETTERS, WHOLE, Item, format_key
from poolfuzz.cases.operators.operator import Flow
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing
from poolfuzz.strategies.families.joins import sizes

MOST_PICKED = 16  # along one dimension


def _count(dice: Dice, size: int) -> int:
    """Draws how many positions are picked from `size`. Compilers take 1 and all for special."""
    return 0 if dice.chance(0.03) else min(dice.pick((2, 3, size, size, 1, size + 1)), MOST_PICKED)


def _tensors(dice: Dice, indexed: Shape) -> dict[str, Any]:
    """Draws a tensor for each of the dimensions with these sizes. They broadcast together."""
    common: Shape = (_count(dice, indexed[0]),)
    if dice.chance(0.3):
        common = (dice.between(1, 3), dice.between(1, 4))
    tensors = {}
    for name in LETTERS[: len(indexed)]:
        shape = common
        if len(indexed) > 1 and dice.chance(0.2 * len(common)):
            shape = tuple(1 if dice.chance(0.5) else size for size in common)
            shape = shape[dice.between(0, len(shape) - 1) :]
        tensors[name] = Tensor(shape, "int64")
    return tensors


def _plain_items(dice: Dice, size: int) -> list[Item]:
    """Draws what a key has for a dimension that no tensor indexes."""
    kind = dice.weighted({"whole": 7, "part": 1.5, "one": 1.5, "new": 0.7}) if size else "whole"
    if kind == "part":
        return [slice(dice.between(0, size - 1) or None, None, dice.pick((None, None, 2)))]
    if kind == "one":
        return [dice.place(size)]
    return [None, WHOLE] if kind == "new" else [WHOLE]


def _key(dice: Dice, x: Flow) -> dict[str, Any]:
    rank = len(x.shape)
    dims = sorted(dice.shuffled(range(rank))[: dice.pick((1, 1, 1, 2, 2, 2, 3))])
    letters = {}
    if len(dims) > 1 and dice.chance(0.35):  # as a model picks one element of each row
        letters[dims.pop(dice.pick((0, 0, -1)))] = ARANGE
    letters |= dict(zip(dims, LETTERS))
    items: list[Item] = []
    for dim, size in enumerate(x.shape):
        items += [letters[dim]] if dim in letters else _plain_items(dice, size)
    if dice.chance(0.25):  # an ellipsis takes the place of the leading whole slices, if any
        items = [..., *items[next(at for at, item in enumerate(items) if item != WHOLE) :]]
    else:
        while items[-1] == WHOLE and not dice.chance(0.2):
            items.pop()
    return {"key": format_key(items), **_tensors(dice, tuple(x.shape[dim] for dim in dims))}


def _values(dice: Dice) -> Tensor | None:
    """Draws a tensor whose rank and sizes of 1 say how the values are broadcast, if they are."""
    return Tensor(dice.pick(((), (1,), (2,)))) if dice.chance(0.3) else None


def _assign(dice: Dice, x: Flow) -> Args:
    return {**_key(dice, x), "value": dice.pick((2, 0)) if dice.chance(0.25) else _values(dice)}


def _put(dice: Dice, x: Flow) -> Args:
    args = {**_tensors(dice, x.shape[: dice.pick((1, 1, 2, 2, 3))]), "values": _values(dice)}
    return {**args, "accumulate": True} if dice.chance(0.6) else args


def _index_select(dice: Dice, x: Flow) -> Args:
    dim = dice.place(len(x.shape))
    return {"dim": dim, "index": Tensor(() if dice.chance(0.05) else (_count(dice, x.shape[dim]),))}


def _gather(dice: Dice, x: Flow) -> Args:
    dim = dice.place(len(x.shape))
    shape = [dice.between(min(size, 1), size) if dice.chance(0.25) else size for size in x.shape]
    shape[dim] = _count(dice, x.shape[dim])
    return {"dim": dim, "index": Tensor(tuple(shape))}


DRAWINGS = {
    "advanced_index": Drawing(share=1, on=_key, sizes=sizes),
    "advanced_assign": Drawing(share=0.5, on=_assign),
    "index_put": Drawing(share=0.4, on=_put, sizes=sizes),
    "index_put_": Drawing(share=0.3, on=_put),
    "index_select": Drawing(share=0.3, on=_index_select, sizes=sizes),
    "gather": Drawing(share=0.3, on=_gather, sizes=sizes),
}
