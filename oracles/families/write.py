"""The values that a write in place leaves."""

from collections.abc import Callable

import numpy as np

from poolfuzz.cases.dtypes import DTYPES, Array
from poolfuzz.cases.family import Stage
from poolfuzz.oracles.family import Computed, Tensors
from poolfuzz.oracles.tolerance import Value, magnitude

_WRITES: dict[str, Callable[[Array, float], Array]] = {
    "add_": lambda x, number: x + number,
    "sub_": lambda x, number: x - number,
    "mul_": lambda x, number: x * number,
    "fill_": lambda x, number: np.full_like(x, number),
    "zero_": lambda x, number: np.zeros_like(x),
    "neg_": lambda x, number: -x,
}


def write(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    dtype, change = DTYPES[stage.source.dtype], _WRITES[stage.step.op]
    number = next(iter(stage.args.values()), 0)
    rough = change(x.data.astype(np.float64), number)  # shows an overflow that integers would hide
    size = magnitude(rough) + abs(number)
    error = x.bound() * max(abs(number), 1) + 3 * dtype.roundoff * size + dtype.tiny
    fits = ~np.isfinite(x.data) | ((dtype.lowest <= rough) & (rough < dtype.highest))
    return Computed([Value(change(x.data, number), np.where(fits, error, np.inf))])


REFERENCES = {"write": write}
