"""A pool on a quantized tensor: the plain one, between two roundings to the tensor's grid."""

import numpy as np

from poolfuzz.cases.families.via import SCALE, ZERO_POINTS
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.family import Computed, Reference, Tensors
from poolfuzz.oracles.tolerance import Value

NEAR_TIE = 1e-3  # of a step of the grid; kernels scale in float32, so such a value goes either way
CONVERTIBLE = 2.0**20  # beyond the integers that a kernel rounds to, the conversion is undefined


def _on_grid(value: Value, dtype: str) -> Value:
    """Rounds and clamps to what the quantized `dtype` holds. Near a tie, both sides are legal."""
    integers, steps = DTYPES[dtype.removeprefix("q")], value.data / SCALE
    ends = integers.lowest - ZERO_POINTS[dtype], integers.highest - ZERO_POINTS[dtype]
    slack = value.bound() / SCALE + NEAR_TIE
    low, nearest, high = (np.clip(np.round(steps + by), *ends) for by in (-slack, 0, slack))
    is_defined = np.abs(steps) + slack < CONVERTIBLE
    error = np.where(is_defined, np.maximum(high - nearest, nearest - low) * SCALE, np.inf)
    return Value(np.where(is_defined, nearest * SCALE, 0), error)


def quantized(plain: Reference, stage: Stage, x: Value, tensors: Tensors) -> Computed:
    """Returns the result of the reference `plain` on the tensor type that `via` names."""
    dtype = stage.args[VIA]
    return Computed([_on_grid(plain(stage, _on_grid(x, dtype), tensors).results[0], dtype)])
