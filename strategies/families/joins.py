"""Draws the steps that take a second tensor, and those that copy or reinterpret one."""

from poolfuzz.cases.families.copies import BYTES
from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.layout import Shape, contiguous
from poolfuzz.cases.operators.operator import Flow
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing, slices, strides

_FORMATS = {4: "channels_last", 5: "channels_last_3d"}


def _sizes(dice: Dice, scale: str) -> Shape:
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
    sizes, dim = list(x.shape), dice.place(len(x.shape))
    sizes[dim] = dice.pick((sizes[dim], sizes[dim], 1, 2, 3, 0))
    return {"other": Tensor(tuple(sizes)), "dim": dim}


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
    "cat": Drawing(share=1, on=_cat, sizes=_sizes),
    "slice_scatter": Drawing(share=0.7, on=_slice_scatter, sizes=_sizes),
    "select_scatter": Drawing(share=0.4, on=slices.select, sizes=_sizes),
    "diagonal_scatter": Drawing(share=0.4, on=strides.diagonal, sizes=_sizes),
    "as_strided_scatter": Drawing(share=0.3, on=_as_strided_scatter, sizes=_sizes),
}
