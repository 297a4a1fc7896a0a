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
    """An expected tensor, together with the answers that are legal for it.

    `data` is one legal answer. An observed element is accepted if it is within `error` of it. An
    element with an infinite error is called open, because any value is accepted there.

    `legal` is for answers that no interval describes, such as the index of any of several maxima.
    It marks the acceptable elements of an observed array. Later steps see only `error`, which must
    therefore cover all that `legal` accepts.
    """

    data: Array
    error: Array | None = None  # None if every element is exact
    legal: Callable[[Array], Array] | None = None  # if given, it decides in place of `error`

    def bound(self) -> Array:
        """Returns `error`, with zeros in place of None."""
        return np.zeros(self.data.shape) if self.error is None else self.error

    def map(self, change: Callable[[Array], Array]) -> "Value":
        """Applies a rearrangement to both the data and the error. `legal` is dropped."""
        return Value(change(self.data), None if self.error is None else change(self.error))

    def reshaped(self, shape: tuple[int, ...]) -> "Value":
        error = None if self.error is None else self.error.reshape(shape)
        return Value(self.data.reshape(shape), error, self.legal)

    def accepts(self, observed: Array) -> Array:
        """Marks the elements of `observed` that are legal."""
        if self.legal is not None:
            return self.legal(observed)
        return close(observed, self.data, self.error)


def close(observed: Array, expected: Array, error: Array | None) -> Array:
    """Marks the elements that are equal, both NaN, open, or floats within `error`."""
    same = (observed == expected) | ((observed != observed) & (expected != expected))
    if error is None:
        return np.asarray(same)
    near = (np.abs(observed - expected) <= error) & (observed.dtype.kind == "f")
    return np.asarray(same | near | (error == np.inf))


def summation(terms: int, dtype: Dtype) -> float:
    """Returns the error of a sum that is then scaled, relative to its terms' total magnitude."""
    native = min(terms, HALF_PRECISION_TERMS) if dtype.is_half else 0
    return (native + 2) * dtype.roundoff + (terms + 2) * dtype.accumulator.roundoff


def power(exponent: float, result: Array, dtype: Dtype) -> Array | float:
    """Returns the relative error of a power that gives `result`.

    A kernel may compute it through a logarithm, with a rounded exponent.
    """
    if exponent in (1, 2):
        return 2 * dtype.roundoff
    return np.asarray((6 + 2 * np.abs(np.log(magnitude(result) + dtype.tiny))) * dtype.roundoff)


def magnitude(data: Array) -> Array:
    """Returns absolute values. NaN and infinity count as 0, because they propagate exactly."""
    return np.where(np.isfinite(data), np.abs(data.astype(np.float64, copy=False)), 0.0)


def settled(data: Array, error: Array, dtype: Dtype) -> Value:
    """Returns a computed Value, which is open wherever it may have overflowed `dtype`."""
    fits = magnitude(data) + error < dtype.highest
    return Value(np.asarray(data), np.where(fits, error, np.inf))
