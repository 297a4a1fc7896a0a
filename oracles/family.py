"""What a reference in families/ returns, and the arithmetic that several of them share."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles import tolerance
from poolfuzz.oracles.links import Link
from poolfuzz.oracles.tolerance import Value, close, magnitude, settled

Tensors = Mapping[str, Array]  # a step's tensor arguments, by parameter name


class Computed(NamedTuple):
    """What a reference returns for one step."""

    results: list[Value]  # in row-major order; the caller gives them their shapes
    # Builds the chain from the step's input to its first result. Only derivatives call it.
    links: Callable[[], list[Link]] = list
    # The tensor arguments that have a derivative. The chain then starts from one flat vector: the
    # input, followed by each of these.
    operands: tuple[str, ...] = ()


Reference = Callable[[Stage, Value, Tensors], Computed]


def error_of(name: str) -> str:
    """Returns the key in `Tensors` of the error of an argument that an earlier step computed."""
    return f"error of {name}"


def operand(tensors: Tensors, name: str) -> Value:
    """Returns a tensor argument together with its error."""
    return Value(tensors[name], tensors.get(error_of(name)))


def summed(taps: Value, dtype: Dtype, divisor: Array | int = 1) -> Value:
    """Returns the sum along the last dimension over `divisor`, with the error that it may have.

    Integers are divided towards zero. A sum that may overflow is open.
    """
    sums, size = taps.data.sum(-1), magnitude(taps.data).sum(-1)
    terms = taps.data.shape[-1]
    rounded_up = size * (1 + terms * dtype.accumulator.roundoff * 2)
    error = np.where(rounded_up < dtype.accumulator.highest, 0.0, np.inf)
    if taps.error is not None:
        error = error + taps.error.sum(-1)
    if not dtype.is_float:
        return Value(np.sign(sums) * np.sign(divisor) * (np.abs(sums) // np.abs(divisor)), error)
    error = (error + size * tolerance.summation(terms, dtype)) / np.abs(divisor)
    underflow = np.where(size > 0, terms * dtype.tiny, 0.0)
    return settled(sums / divisor, error + underflow, dtype)


def scattered(shares: Array, targets: Array, stage: Stage, *, are_exact: bool) -> Value:
    """Returns the stage's flat result: zeros, with each share added at its target position.

    If the shares `are_exact`, an element that gets only one of them has no error.
    """
    size, dtype = stage.result.layout.size, DTYPES[stage.result.dtype]
    terms = np.bincount(targets, minlength=size)
    sizes = np.bincount(targets, magnitude(shares), size)
    error = sizes * tolerance.summation(int(terms.max(initial=0)), dtype) + terms * dtype.tiny
    fits = sizes + error < dtype.highest
    if are_exact:
        error = np.where(terms > 1, error, 0.0)
    sums = np.bincount(targets, shares, size).astype(np.float64)
    return Value(sums, np.where(fits, error, np.inf))


def raised(x: Value, exponent: float, dtype: Dtype) -> Value:
    """Returns `x ** exponent`, with its own rounding error and that which `x` carries into it.

    Integers are only ever squared.
    """
    data = x.data**exponent
    if not dtype.is_float:
        fits = magnitude(x.data) ** 2 < dtype.highest
        return settled(data, np.where(fits, x.bound(), np.inf), dtype)
    underflow = np.where(x.data != 0, dtype.tiny, 0.0)
    error = magnitude(data) * tolerance.power(exponent, data, dtype) + underflow
    if x.error is not None:
        for edge in ((x.data - x.error) ** exponent, (x.data + x.error) ** exponent):
            error = error + np.where(close(edge, data, None), 0, np.abs(edge - data))
        error = np.where(x.error == np.inf, np.inf, error)
    overflowed = np.isinf(data) & np.isfinite(x.data)
    unsettled = (x.data == -np.inf) & bool(exponent % 1)  # pow gives infinity, and sqrt NaN
    return settled(data, np.where(overflowed | unsettled, np.inf, error), dtype)
