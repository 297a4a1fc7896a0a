"""The values that a write in place leaves."""

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.families.pointwise import combined, tensor_or_number
from poolfuzz.oracles.family import Computed, Tensors
from poolfuzz.oracles.tolerance import Value

_ARITHMETIC: dict[str, np.ufunc] = {"add_": np.add, "sub_": np.subtract, "mul_": np.multiply}


def write(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    op, dtype = stage.step.op, DTYPES[stage.source.dtype]
    shape = (stage.region or stage.source).shape
    # The operand is the last argument. `zero_` and `neg_` have none, and get 0.
    names = list(stage.operator.parameters)
    zero = Value(np.zeros((), dtype.wide))
    other = tensor_or_number(stage, tensors, names[-1]) if names else zero
    other = other.map(lambda array: np.broadcast_to(array, shape))
    if op == "neg_":  # 0 - x
        return Computed([combined(np.subtract, other, x, dtype)])
    return Computed([combined(_ARITHMETIC[op], x, other, dtype) if op in _ARITHMETIC else other])


REFERENCES = {"write": write, "assign": write}
