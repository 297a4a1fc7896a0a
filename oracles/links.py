"""The pieces from which derivatives are built: every step is a chain of these three."""

from typing import NamedTuple

import numpy as np

from poolfuzz.cases.model.dtypes import Array


class Linear(NamedTuple):
    """y = constant; y[rows] += weights * x[columns]"""

    rows: Array
    columns: Array
    weights: Array
    size: int  # of y
    constant: Array | None = None  # it has no derivative, but moves the slopes of later powers

    @property
    def terms(self) -> int:
        """The most terms in one sum, forward or backward."""
        return max(int(np.bincount(ends).max(initial=0)) for ends in (self.rows, self.columns))


def linear(sources: Array, weights: Array) -> Linear:
    """The map whose outputs are weighted sums along the last dimension of `sources`."""
    count, taps = int(np.prod(sources.shape[:-1])), sources.shape[-1]
    weights = np.broadcast_to(weights, sources.shape).reshape(count, taps)
    rows, tap = np.nonzero(weights)
    columns = sources.reshape(count, taps)[rows, tap]
    return Linear(rows, columns, weights[rows, tap].astype(np.float64), count)


class Power(NamedTuple):
    exponent: float
    regular: Array | None = None  # for a root, its argument where the derivative is well defined
    flat: Array | None = None  # where PyTorch sets the gradient to zero, whatever the slope

    def slopes(self, x: Array) -> Array:
        slopes = self.exponent * x ** (self.exponent - 1)
        return np.asarray(slopes if self.flat is None else np.where(self.flat, 0, slopes))


class Choice(NamedTuple):
    """Each output copies one of its candidates. Arrays have shape [outputs, taps]."""

    sources: Array
    candidates: Array
    inside: Array
    free: Array  # [outputs]: where not even the total of the gradient is promised

    @property
    def undecided(self) -> Array:
        return np.asarray((self.candidates.sum(-1) > 1) | self.free)

    def weights(self, policy: str) -> Array:
        candidates = self.candidates
        if policy == "first":
            return np.asarray(candidates & (candidates.cumsum(-1) == 1))
        if policy == "decided":
            return np.asarray(candidates & ~self.undecided[:, None])
        if policy == "possible":
            return np.where(self.free[:, None], self.inside, candidates)
        return self.inside


Piece = Linear | Power | Choice


class Either(NamedTuple):
    """A step with two legal readings. A backend follows one of them throughout."""

    readings: tuple[list[Piece], list[Piece]]


Link = Piece | Either
