"""Values with bounds on their error. docs/checks.md gives the reasons for each bound."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from poolfuzz.cases.model.dtypes import Array, Dtype

# A short sum may be rounded to 16 bits after every term. A longer one must do about as well as
# that, which in practice means accumulating in float32, as PyTorch's own kernels do.
HALF_PRECISION_TERMS = 16


@dataclass
class Value:
    data: Array
    error: Array | None = None  # None is exact; an infinite error leaves the element open
    legal: Callable[[Array], Array] | None = None  # if given, it decides in place of `error`

    def bound(self) -> Array:
        return np.zeros(self.data.shape) if self.error is None else self.error

    def map(self, change: Callable[[Array], Array]) -> "Value":
        return Value(change(self.data), None if self.error is None else change(self.error))

    def reshaped(self, shape: tuple[int, ...]) -> "Value":
        error = None if self.error is None else np.reshape(self.error, shape)
        return Value(np.reshape(self.data, shape), error, self.legal)

    def accepts(self, observed: Array) -> Array:
        if self.legal is not None:
            return self.legal(observed)
        return close(observed, self.data, self.error)


def close(observed: Array, expected: Array, error: Array | None) -> Array:
    same = (observed == expected) | ((observed != observed) & (expected != expected))
    if error is None:
        return np.asarray(same)
    near = (np.abs(observed - expected) <= error) & (observed.dtype.kind == "f")
    return np.asarray(same | near | (error == np.inf))


def summation(terms: int, dtype: Dtype) -> float:
    """The error of a sum that is then scaled, relative to the sum of the terms' magnitudes."""
    native = min(terms, HALF_PRECISION_TERMS) if dtype.is_half else 0
    return (native + 2) * dtype.roundoff + (terms + 2) * dtype.accumulator.roundoff


def power(exponent: float, result: Array, dtype: Dtype) -> Array | float:
    """The relative error of a power. It may go through a logarithm, with a rounded exponent."""
    if exponent in (1, 2):
        return 2 * dtype.roundoff
    return np.asarray((6 + 2 * np.abs(np.log(magnitude(result) + dtype.tiny))) * dtype.roundoff)


def magnitude(data: Array) -> Array:
    """Absolute values. NaN and infinity count as 0: they propagate exactly."""
    return np.where(np.isfinite(data), np.abs(data.astype(np.float64, copy=False)), 0.0)


def settled(data: Array, error: Array, dtype: Dtype) -> Value:
    """A computed value, left open wherever it may have overflowed."""
    fits = magnitude(data) + error < dtype.highest
    return Value(np.asarray(data), np.where(fits, error, np.inf))
