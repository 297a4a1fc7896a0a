"""Draws views of a part of a tensor."""

from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.keys import Item, format_key
from poolfuzz.cases.operators.operator import Flow
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing


def _slice(dice: Dice, size: int, start: int, stop: int, step: int = 1) -> slice:
    """Draws one spelling of a range. A bound at either end may be left out, or overshoot."""
    from_the_start = {None: 6, 0: 2, -size: 1, -size - 2: 1}
    to_the_end = {None: 3, size: 4, size + 3: 2}
    first = dice.either_sign(start, size) if start else dice.weighted(from_the_start)
    last = dice.either_sign(stop, size) if stop < size else dice.weighted(to_the_end)
    return slice(first, last, step if step > 1 or dice.chance(0.1) else None)


def _key(dice: Dice, items: list[Item], whole: list[bool]) -> Args:
    """Spells a key from its items. `whole` says which of them select a whole dimension.

    A run of those, even an empty one, may become an ellipsis. Otherwise the last may be left out.
    """
    if dice.chance(0.5):
        start = stop = dice.between(0, len(items))
        while stop < len(items) and whole[stop] and not dice.chance(0.2):
            stop += 1
        items[start:stop] = [...]
    else:
        while len(items) > 1 and whole[len(items) - 1] and dice.chance(0.6):
            items.pop()
    return {"key": format_key(tuple(items or [...]))}


def _along_one_dimension(dice: Dice, shape: Shape, dims: list[int]) -> Args:
    """Draws a key that trims or thins one of `dims`, as most do: `x[1:]`, or `x[..., ::2]`."""
    dim = dice.pick((dims[0], dims[-1], dice.pick(dims)))
    size = shape[dim]
    cut = dice.between(1, min(2, size - 1))
    ranges = {(cut, size, 1): 4, (0, size - cut, 1): 3, (dice.between(0, 1), size, 2): 2}
    items: list[Item] = [_slice(dice, n, 0, n) for n in shape]
    items[dim] = _slice(dice, size, *dice.weighted(ranges))
    return _key(dice, items, [at != dim for at in range(len(shape))])


def index(dice: Dice, x: Flow) -> Args:
    """Draws a key for `x[key]` from integers, slices, None and an ellipsis."""
    # Drawn apart, the dimensions would seldom leave a large part, or one that is dense.
    if (dims := [dim for dim, size in enumerate(x.shape) if size > 1]) and dice.chance(0.4):
        return _along_one_dimension(dice, x.shape, dims)
    items: list[Item] = []
    whole: list[bool] = []
    # A key that selects everything makes an alias, which backends treat specially.
    only_whole = dice.chance(0.35)
    for size in x.shape:
        if not only_whole and dice.chance(0.1):
            items.append(None)
            whole.append(False)
        is_whole = only_whole or not size
        taken = "whole" if is_whole else dice.weighted({"whole": 4, "part": 4, "one": 2})
        if taken == "one":
            items.append(dice.place(size))
        elif taken == "whole":
            items.append(_slice(dice, size, 0, size))
        else:
            start = dice.between(0, size - 1)
            stop = dice.between(0, start) if dice.chance(0.06) else dice.between(start + 1, size)
            items.append(_slice(dice, size, start, stop, dice.pick((1, 1, 2, 3))))
        whole.append(taken == "whole")
    return _key(dice, items, whole)


def _index_giving(dice: Dice, shape: Shape) -> tuple[Shape, Args]:
    items: list[Item] = []
    sizes, whole = list(shape), [not dice.chance(0.35) for _ in shape]
    for dim, length in enumerate(shape):
        start, step = (0, 1) if whole[dim] else (dice.between(0, 2), dice.between(1, 2))
        stop = start + max(0, (length - 1) * step + 1)
        sizes[dim] = stop if whole[dim] else stop + dice.between(0, 1)
        items.append(_slice(dice, sizes[dim], start, stop, step))
    if shape[0] == 1 and dice.chance(0.3):
        items[0], whole[0], sizes = None, False, sizes[1:]
    return tuple(sizes), _key(dice, items, whole)


def _narrow(dice: Dice, x: Flow) -> Args:
    dim = dice.place(len(x.shape))
    size = x.shape[dim]
    start = dice.between(0, size - 1)
    length = 0 if dice.chance(0.05) else dice.between(min(1, size), size - start)
    return {"dim": dim, "start": dice.either_sign(start, size), "length": length}


def _narrow_giving(dice: Dice, shape: Shape) -> tuple[Shape, Args]:
    sizes, dim, start = list(shape), dice.below(len(shape)), dice.between(0, 2)
    sizes[dim] += start + dice.between(0, 1)
    return tuple(sizes), {"dim": dim, "start": start, "length": shape[dim]}


def select(dice: Dice, x: Flow) -> Args:
    dim = dice.place(len(x.shape))
    return {"dim": dim, "index": dice.place(x.shape[dim])}


def _split(dice: Dice, x: Flow) -> Args:
    dim = dice.place(len(x.shape))
    size = x.shape[dim]
    cut = dice.between(0, size)
    sections = (cut, size - cut) if dice.chance(0.4) else max(cut, 1, size // 4)
    return {"split_size": sections, "dim": dim}


DRAWINGS = {
    "index": Drawing(share=7, on=index, giving=_index_giving, leads=6),
    "narrow": Drawing(on=_narrow, giving=_narrow_giving),
    "select": Drawing(on=select),
    "split": Drawing(on=_split),
}
