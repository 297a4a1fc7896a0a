"""What a reference in families/ returns, and the arithmetic that several of them share."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles import tolerance
from poolfuzz.oracles.links import Link
from poolfuzz.oracles.tolerance import Value, close, magnitude, settled

Tensors = Mapping[str, Array]  # a step's tensor arguments


class Computed(NamedTuple):
    results: list[Value]  # in row-major order, of any shape
    links: Callable[[], list[Link]] = list  # only derivatives need them


def summed(taps: Value, dtype: Dtype, divisor: Array | int = 1) -> Value:
    """The sum along the last dimension, divided. Integers are divided towards zero."""
    sums, size = taps.data.sum(-1), magnitude(taps.data).sum(-1)
    terms, accumulator = taps.data.shape[-1], dtype.accumulator
    rounded_up = size * (1 + terms * accumulator.roundoff * 2)
    error = np.where(rounded_up < accumulator.highest, 0.0, np.inf)
    if taps.error is not None:
        error = error + taps.error.sum(-1)
    if not dtype.is_float:
        return Value(np.sign(sums) * np.sign(divisor) * (np.abs(sums) // np.abs(divisor)), error)
    error = (error + size * tolerance.summation(terms, dtype)) / np.abs(divisor)
    return settled(sums / divisor, error + (size > 0) * (terms * dtype.tiny), dtype)


def scattered(shares: Array, targets: Array, stage: Stage, *, are_exact: bool) -> Value:
    """Each share added to its target in the result. A lone one that is exact stays so."""
    size, dtype = stage.result.layout.size, DTYPES[stage.result.dtype]
    terms = np.bincount(targets, minlength=size)
    sizes = np.bincount(targets, magnitude(shares), size)
    error = sizes * tolerance.summation(int(terms.max(initial=0)), dtype) + terms * dtype.tiny
    error = np.where(sizes + error < dtype.highest, error * (terms > are_exact), np.inf)
    return Value(np.bincount(targets, shares, size).astype(np.float64), error)


def raised(x: Value, exponent: float, dtype: Dtype) -> Value:
    data = x.data**exponent
    if not dtype.is_float:
        return settled(
            data, np.where(magnitude(x.data) ** 2 < dtype.highest, x.bound(), np.inf), dtype
        )
    error = magnitude(data) * tolerance.power(exponent, data, dtype) + (x.data != 0) * dtype.tiny
    if x.error is not None:
        for edge in ((x.data - x.error) ** exponent, (x.data + x.error) ** exponent):
            error = error + np.where(close(edge, data, None), 0, np.abs(edge - data))
        error = np.where(x.error == np.inf, np.inf, error)
    overflowed = np.isinf(data) & np.isfinite(x.data)
    unsettled = (x.data == -np.inf) & bool(exponent % 1)  # pow gives infinity, and sqrt NaN
    return settled(data, np.where(overflowed | unsettled, np.inf, error), dtype)
