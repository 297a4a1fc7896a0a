"""Draws view steps: forwards from a tensor, or backwards from the shape that a pool needs."""

from collections.abc import Callable
from math import prod
from typing import Any

from poolfuzz.cases.family import Flow
from poolfuzz.cases.keys import Item, format_key
from poolfuzz.cases.layout import Shape
from poolfuzz.cases.model import Step
from poolfuzz.strategies.dice import Dice

Args = dict[str, Any]


def _either_sign(dice: Dice, position: int, size: int) -> int:
    return position - size if position < size and dice.chance(0.3) else position


def _dim(dice: Dice, rank: int) -> int:
    return _either_sign(dice, dice.between(0, rank - 1), rank)


def _slice(dice: Dice, size: int, start: int, stop: int, step: int = 1) -> slice:
    """One of the spellings of a range. Bounds at either end may be left out or overshoot."""
    first = (
        _either_sign(dice, start, size)
        if start
        else dice.weighted({None: 6, 0: 2, -size: 1, -size - 2: 1})
    )
    last = (
        _either_sign(dice, stop, size)
        if stop < size
        else dice.weighted({None: 3, size: 4, size + 3: 2})
    )
    return slice(first, last, step if step > 1 or dice.chance(0.1) else None)


def _key(dice: Dice, items: list[Item], whole: list[bool]) -> Args:
    """Spells the key, perhaps with an ellipsis for a run, maybe empty, of whole dimensions."""
    if dice.chance(0.5):
        start = stop = dice.between(0, len(items))
        while stop < len(items) and whole[stop] and not dice.chance(0.2):
            stop += 1
        items[start:stop] = [...]
    else:
        while len(items) > 1 and whole[len(items) - 1] and dice.chance(0.6):
            items.pop()
    return {"key": format_key(tuple(items or [...]))}


def _index(dice: Dice, x: Flow) -> Args:
    items: list[Item] = []
    whole: list[bool] = []
    # A key that selects everything makes an alias, which backends treat specially.
    only_whole = dice.chance(0.25)
    for size in x.shape:
        if not only_whole and dice.chance(0.1):
            items.append(None)
            whole.append(False)
        kind = (
            "whole" if only_whole or not size else dice.weighted({"whole": 4, "part": 4, "one": 2})
        )
        if kind == "one":
            items.append(_dim(dice, size))
        elif kind == "whole":
            items.append(_slice(dice, size, 0, size))
        else:
            start = dice.between(0, size - 1)
            stop = dice.between(0, start) if dice.chance(0.06) else dice.between(start + 1, size)
            items.append(_slice(dice, size, start, stop, dice.pick((1, 1, 2, 3))))
        whole.append(kind == "whole")
    return _key(dice, items, whole)


def _narrow(dice: Dice, x: Flow) -> Args:
    size = x.shape[dim := _dim(dice, len(x.shape))]
    start = dice.between(0, size - 1)
    length = 0 if dice.chance(0.05) else dice.between(min(1, size), size - start)
    return {"dim": dim, "start": _either_sign(dice, start, size), "length": length}


def _select(dice: Dice, x: Flow) -> Args:
    return {"dim": (dim := _dim(dice, len(x.shape))), "index": _dim(dice, x.shape[dim])}


def _permute(dice: Dice, x: Flow) -> Args:
    rank = len(x.shape)
    return {"dims": tuple(_either_sign(dice, dim, rank) for dim in dice.shuffled(range(rank)))}


def _expand(dice: Dice, x: Flow) -> Args:
    added = [dice.between(1, 3)] if dice.chance(0.5) else []
    sizes = [dice.pick((2, 3, 1, -1)) if n == 1 else dice.pick((n, -1)) for n in x.shape]
    return {"size": (*added, *sizes)}


def _squeeze(dice: Dice, x: Flow) -> Args:
    rank = len(x.shape)
    units = [dim for dim in range(rank) if x.shape[dim] == 1]
    dim = _either_sign(dice, dice.pick(units), rank) if units else _dim(dice, rank)
    return dice.pick(({}, {"dim": dim}, {"dim": dim}, {"dim": tuple({dim % rank, rank - 1})}))


def _factored(dice: Dice, count: int) -> Shape:
    sizes = []
    for _ in range(dice.between(0, 3)):
        sizes.append(dice.pick([n for n in range(1, 9) if count % n == 0]))
        count //= sizes[-1]
    return tuple(dice.shuffled([*sizes, count]))


def _new_shape(dice: Dice, x: Flow) -> Shape:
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
    last = _either_sign(dice, dice.between(first, rank - 1), rank)
    return dice.pick(({}, {"start_dim": first}, {"start_dim": first, "end_dim": last}))


def _split(dice: Dice, x: Flow) -> Args:
    size = x.shape[dim := _dim(dice, len(x.shape))]
    cut = dice.between(0, size)
    sections = (cut, size - cut) if dice.chance(0.4) else max(cut, 1, size // 4)
    return {"split_size": sections, "dim": dim}


def _unfold(dice: Dice, x: Flow) -> Args:
    size = dice.between(1, min(4, x.shape[dim := _dim(dice, len(x.shape))]))
    return {"dimension": dim, "size": size, "step": dice.between(1, size + 2)}


def _diagonal(dice: Dice, x: Flow) -> Args:
    rank = len(x.shape)
    first, second = (_either_sign(dice, d, rank) for d in dice.shuffled(range(max(rank, 2)))[:2])
    return {"offset": dice.pick((0, 1, -1, 2, -2, 6)), "dim1": first, "dim2": second}


def _as_strided(dice: Dice, x: Flow) -> Args:
    moved = dice.chance(0.4)
    start = dice.between(0, min(4, x.storage - 1)) if moved else x.layout.offset
    room, sizes, strides = x.storage - start - 1, [], []
    for _ in range(dice.between(1, 3)):
        sizes.append(dice.pick((2, 3, 1)))
        strides.append(min(dice.pick((1, 2, 3, 5, 0)), max(room, 0) // max(sizes[-1] - 1, 1)))
        room -= (sizes[-1] - 1) * strides[-1]
    args: Args = {"size": tuple(sizes), "stride": tuple(strides)}
    return {**args, "storage_offset": start} if moved else args


def _reduction(dice: Dice, x: Flow) -> Args:
    if not dice.chance(0.6):
        return {}
    dim = _dim(dice, len(x.shape))
    return {"dim": dim, "keepdim": True} if dice.chance(0.3) else {"dim": dim}


def _operand(name: str) -> Callable[[Dice, Flow], Args]:
    return lambda dice, x: {name: dice.pick((2, 3, 1, 0))}


_ARGUMENTS: dict[str, Callable[[Dice, Flow], Args]] = {
    "index": _index,
    "narrow": _narrow,
    "select": _select,
    "transpose": lambda dice, x: {n: _dim(dice, len(x.shape)) for n in ("dim0", "dim1")},
    "permute": _permute,
    "expand": _expand,
    "squeeze": _squeeze,
    "unsqueeze": lambda dice, x: {"dim": _dim(dice, len(x.shape) + 1)},
    "view": lambda dice, x: {"size": _new_shape(dice, x)},
    "reshape": lambda dice, x: {"shape": _new_shape(dice, x)},
    "flatten": _flatten,
    "split": _split,
    "unfold": _unfold,
    "diagonal": _diagonal,
    "as_strided": _as_strided,
    "sum": _reduction,
    "argmax": _reduction,
    **dict.fromkeys(("add_", "sub_", "mul_"), _operand("other")),
    "fill_": _operand("value"),
}


def step_on(dice: Dice, op: str, x: Flow) -> Step:
    """A view, write or consumer of `x`. It is invalid only where `x` allows no valid one."""
    if not x.shape:  # drawn as for one element, which the rules accept or leave open
        x = x._replace(layout=x.layout._replace(shape=(1,), strides=(1,)))
    return Step(op, _ARGUMENTS[op](dice, x) if op in _ARGUMENTS else {})


LEADING_VIEWS = {"index": 6, "permute": 2, "transpose": 1, "narrow": 1, "expand": 1, "reshape": 1}


def step_giving(dice: Dice, op: str, shape: Shape) -> tuple[Shape, Step]:
    """A view step whose result has `shape`, and the shape of its input."""
    rank, sizes = len(shape), list(shape)
    dim = dice.below(rank)
    if op == "permute":
        order = dice.shuffled(range(rank))
        return tuple(shape[order.index(d)] for d in range(rank)), Step(op, {"dims": tuple(order)})
    if op == "transpose":
        sizes[dim], sizes[-1] = sizes[-1], sizes[dim]
        return tuple(sizes), Step(op, {"dim0": dim, "dim1": -1})
    if op == "narrow":
        start = dice.between(0, 2)
        sizes[dim] += start + dice.between(0, 1)
        return tuple(sizes), Step(op, {"dim": dim, "start": start, "length": shape[dim]})
    if op == "expand":
        sizes[dim] = 1
        return tuple(sizes), Step(op, {"size": shape})
    if op == "reshape":
        return _factored(dice, prod(shape)), Step(op, {"shape": shape})
    items: list[Item] = []
    whole = [not dice.chance(0.35) for _ in shape]
    for dim, length in enumerate(shape):
        start, step = (0, 1) if whole[dim] else (dice.between(0, 2), dice.between(1, 2))
        stop = start + max(0, (length - 1) * step + 1)
        sizes[dim] = stop if whole[dim] else stop + dice.between(0, 1)
        items.append(_slice(dice, sizes[dim], start, stop, step))
    if shape[0] == 1 and dice.chance(0.3):
        items[0], whole[0], sizes = None, False, sizes[1:]
    return tuple(sizes), Step(op, _key(dice, items, whole))
