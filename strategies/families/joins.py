"""Draws the steps that take a second tensor, and those that copy, flip or reinterpret one."""

from typing import Any

from poolfuzz.cases.families.cat import OTHERS
from poolfuzz.cases.families.copies import BYTES
from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.layout import Shape, contiguous
from poolfuzz.cases.operators.operator import Flow
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing, slices, strides

_FORMATS = {4: "channels_last", 5: "channels_last_3d"}
# How many tensors join the input. Past a handful, compilers copy each instead of fusing them.
_CAT_OTHERS = {1: 10, 2: 5, 3: 2, 0: 1.5, 5: 0.5, 9: 0.5}


def sizes(dice: Dice, scale: str) -> Shape:
    """Draws the sizes after the channels, for a step that takes any shape."""
    lengths = (2, 3, 4, 1, 5, 6) if scale in ("tiny", "channels", "empty") else (8, 16, 17, 33)
    return tuple(dice.pick(lengths) for _ in range(dice.pick((0, 1, 1, 2))))


def _memory_format(dice: Dice, x: Flow) -> Args:
    if not dice.chance(0.4):
        return {}
    return {"memory_format": _FORMATS.get(len(x.shape), "contiguous_format")}


def _view_dtype(dice: Dice, x: Flow) -> Args:
    """Draws another dtype, mostly of the same width."""
    others = [name for name in DTYPES if name != x.dtype]
    alike = [name for name in others if BYTES[name] == BYTES[x.dtype]]
    return {"dtype": dice.pick(others if dice.chance(0.35) else alike)}


def _cat(dice: Dice, x: Flow) -> Args:
    """Draws the other tensors, and the input's places among them."""
    dim = dice.place(len(x.shape))
    args: dict[str, Any] = {"dim": dim}
    count = dice.weighted(_CAT_OTHERS)
    for name in OTHERS[:count]:
        shape = list(x.shape)
        shape[dim] = dice.pick((shape[dim], shape[dim], 1, 2, 3, 0))
        args[name] = Tensor(tuple(shape))
    if dice.chance(0.2 if count else 0.8):
        args["position"] = tuple(sorted(dice.shuffled(range(count + 2))[:2]))
    elif place := dice.between(0, count):
        args["position"] = place
    return args


def _flip(dice: Dice, x: Flow) -> Args:
    rank = len(x.shape)
    count = dice.pick((1, 1, 1, 1, 2, 2, rank, 0))
    dims = tuple(dice.either_sign(dim, rank) for dim in dice.shuffled(range(rank))[:count])
    return {"dims": dims[0] if len(dims) == 1 and dice.chance(0.5) else dims}


def _slice_scatter(dice: Dice, x: Flow) -> Args:
    dim = dice.place(len(x.shape))
    size = x.shape[dim]
    start = dice.between(0, size - 1)
    end = dice.between(start + 1, size + 2)
    bounds = {"start": dice.either_sign(start, size), "end": dice.either_sign(end, size)}
    given = {name: bound for name, bound in bounds.items() if not dice.chance(0.3)}
    if dice.chance(0.3):
        given["step"] = dice.between(2, 3)
    return {"dim": dim, **given}


def _as_strided_scatter(dice: Dice, x: Flow) -> Args:
    whole = x._replace(layout=contiguous(x.shape), storage=x.layout.size)
    return strides.as_strided(dice, whole)


def _assign(dice: Dice, x: Flow) -> Args:
    key = slices.index(dice, x)
    return {**key, "value": dice.pick((2, 0))} if dice.chance(0.2) else key


DRAWINGS = {
    "clone": Drawing(share=0.3, on=_memory_format),
    "contiguous": Drawing(share=0.5, on=_memory_format),
    "view_dtype": Drawing(share=0.5, on=_view_dtype),
    "assign": Drawing(share=1, on=_assign),
    "cat": Drawing(share=1, on=_cat, sizes=sizes),
    "flip": Drawing(share=0.5, on=_flip, sizes=sizes),
    "slice_scatter": Drawing(share=0.7, on=_slice_scatter, sizes=sizes),
    "select_scatter": Drawing(share=0.4, on=slices.select, sizes=sizes),
    "diagonal_scatter": Drawing(share=0.4, on=strides.diagonal, sizes=sizes),
    "as_strided_scatter": Drawing(share=0.3, on=_as_strided_scatter, sizes=sizes),
}
