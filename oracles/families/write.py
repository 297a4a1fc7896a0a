"""The values that a write in place leaves."""

from collections.abc import Callable

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.family import Computed, Tensors
from poolfuzz.oracles.operands import operand
from poolfuzz.oracles.tolerance import Value, magnitude

_ARITHMETIC: dict[str, Callable[[Array, Array], Array]] = {
    "add_": lambda x, other: x + other,
    "sub_": lambda x, other: x - other,
    "mul_": lambda x, other: x * other,
}


def _operand(stage: Stage, tensors: Tensors, shape: Shape) -> Value:
    """The write's tensor or number, in the shape of what it is written to."""
    name = ["", *stage.operator.parameters][-1]
    if name in tensors:
        given = operand(tensors, name)
    else:  # kernels round a number to the tensor's dtype, or to float32
        dtype, number = DTYPES[stage.source.dtype], stage.args.get(name, 0)
        exact = np.array(number, dtype.wide)
        given = Value(exact, 2 * np.abs(dtype.round(exact) - exact).astype(np.float64))
    return given.map(lambda array: np.broadcast_to(array, shape))


def _combined(op: str, x: Value, other: Value, dtype: Dtype) -> Value:
    change, ours, theirs = _ARITHMETIC[op], x.bound(), other.bound()
    rough = change(x.data.astype(np.float64), other.data)  # shows an overflow that integers hide
    carried = ours + theirs
    if op == "mul_":
        carried = ours * magnitude(other.data) + theirs * magnitude(x.data) + ours * theirs
        # Times infinity, the sign of a value near zero decides all.
        carried = np.where(~np.isfinite(rough) & (ours + theirs > 0), np.inf, carried)
    error = carried + 3 * dtype.roundoff * (magnitude(rough) + carried) + dtype.tiny
    is_special = ~(np.isfinite(x.data) & np.isfinite(other.data))
    fits = is_special | ((dtype.lowest <= rough - error) & (rough + error < dtype.highest))
    return Value(change(x.data, other.data), np.where(fits & np.isfinite(error), error, np.inf))


def write(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    op, dtype = stage.step.op, DTYPES[stage.source.dtype]
    other = _operand(stage, tensors, (stage.region or stage.source).shape)
    if op == "neg_":
        return Computed([_combined("sub_", other, x, dtype)])
    return Computed([_combined(op, x, other, dtype) if op in _ARITHMETIC else other])


REFERENCES = {"write": write, "assign": write}
