"""The values that a write in place leaves."""

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Dtype
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.family import Computed, Tensors, operand
from poolfuzz.oracles.tolerance import Value, magnitude

_ARITHMETIC: dict[str, np.ufunc] = {"add_": np.add, "sub_": np.subtract, "mul_": np.multiply}


def _operand(stage: Stage, tensors: Tensors, shape: Shape) -> Value:
    """Returns the write's tensor or number, broadcast to `shape`.

    That is its last argument. `zero_` and `neg_` have none, and get 0.
    """
    names = list(stage.operator.parameters)
    if names and names[-1] in tensors:
        given = operand(tensors, names[-1])
    else:  # kernels round a number to the tensor's dtype, or to float32
        dtype = DTYPES[stage.source.dtype]
        exact = np.array(stage.args[names[-1]] if names else 0, dtype.wide)
        given = Value(exact, 2 * np.abs(dtype.round(exact) - exact).astype(np.float64))
    return given.map(lambda array: np.broadcast_to(array, shape))


def _combined(op: str, x: Value, other: Value, dtype: Dtype) -> Value:
    """Returns `x` plus, minus or times `other`, with the error of both and of the rounding."""
    change = _ARITHMETIC[op]
    x_error, other_error = x.bound(), other.bound()
    rough = change(x.data.astype(np.float64), other.data)  # shows an overflow that integers hide
    carried = x_error + other_error
    if op == "mul_":
        carried = (
            x_error * magnitude(other.data)
            + other_error * magnitude(x.data)
            + x_error * other_error
        )
        # Times infinity, the sign of a value near zero decides all.
        carried = np.where(~np.isfinite(rough) & (x_error + other_error > 0), np.inf, carried)
    error = carried + 3 * dtype.roundoff * (magnitude(rough) + carried) + dtype.tiny
    is_special = ~(np.isfinite(x.data) & np.isfinite(other.data))
    fits = is_special | ((dtype.lowest <= rough - error) & (rough + error < dtype.highest))
    return Value(change(x.data, other.data), np.where(fits & np.isfinite(error), error, np.inf))


def write(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    op, dtype = stage.step.op, DTYPES[stage.source.dtype]
    other = _operand(stage, tensors, (stage.region or stage.source).shape)
    if op == "neg_":  # 0 - x
        return Computed([_combined("sub_", other, x, dtype)])
    return Computed([_combined(op, x, other, dtype) if op in _ARITHMETIC else other])


REFERENCES = {"write": write, "assign": write}
