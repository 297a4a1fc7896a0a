"""The links from which derivatives are built.

A reference describes its step as a chain of four sorts of map on flat vectors: `Linear`,
`Bilinear`, `Power` and `Choice`. An average pool is one Linear, a convolution is one Bilinear, a
max pool is one Choice, and an Lp pool has a Power at each end. So no operator needs a derivative
rule of its own.
"""

from math import prod
from typing import Literal, NamedTuple

import numpy as np

from poolfuzz.cases.model.dtypes import Array

Policy = Literal["first", "decided", "possible", "whole"]  # see `Choice.weights`


class Linear(NamedTuple):
    """A sparse affine map: `y = constant`, and then `y[rows] += weights * x[columns]`."""

    rows: Array
    columns: Array
    weights: Array
    size: int  # of y
    constant: Array | None = None  # it has no derivative, but moves the slopes of later powers
    slack: Array | None = None  # how far each weight may be off, if kernels must compute it

    @property
    def terms(self) -> int:
        """The most terms in one sum, forward or backward."""
        return max(int(np.bincount(ends).max(initial=0)) for ends in (self.rows, self.columns))


def linear(sources: Array, weights: Array) -> Linear:
    """Returns the map whose outputs are weighted sums along the last dimension of `sources`.

    `sources` holds positions in the input, and `weights` is broadcast to its shape. For example,
    sources [[0, 1], [2, 3]] with weights 0.5 average a vector of four in pairs.
    """
    count, taps = prod(sources.shape[:-1]), sources.shape[-1]
    weights = np.broadcast_to(weights, sources.shape).reshape(count, taps)
    rows, tap = np.nonzero(weights)
    columns = sources.reshape(count, taps)[rows, tap]
    return Linear(rows, columns, weights[rows, tap].astype(np.float64), count)


def copying(sources: Array, is_copied: Array, result: Array) -> Linear:
    """Returns the map that copies `sources` where `is_copied`, and elsewhere gives `result`."""
    link = linear(sources[:, None], is_copied[:, None])
    return link._replace(constant=np.where(is_copied, 0, result))


class Bilinear(NamedTuple):
    """Sums of products: `y = plus(x)`, and then `y[rows] += weights * x[left] * x[right]`.

    `left` and `right` point into different tensors of the step, such as its input and its weight.

    `spread` is for kernels that mix elements which the sums keep apart, as a convolution does when
    it multiplies by padding or goes through Winograd's or Fourier's transform. If it is above zero,
    each term of a derivative counts as larger by that share of the largest possible product, and a
    NaN or an infinity in any factor leaves all of the derivative open.

    `growth` is for a step that has a third, constant factor in another link, which a kernel may
    apply before or after either of these two, or after the sum. For each product it says how many
    times larger that can make a partial result. A sum is open if one of those may overflow.
    """

    rows: Array
    left: Array
    right: Array
    weights: Array
    size: int  # of y
    plus: Linear | None = None  # such as a bias; None stands for zero
    spread: float = 0.0
    growth: Array | None = None

    @property
    def terms(self) -> int:
        """The most terms in one sum, forward or backward."""
        sums = (self.rows, self.left, self.right)
        most = max(int(np.bincount(ends).max(initial=0)) for ends in sums)
        return most + (self.plus.terms if self.plus else 0)


class Power(NamedTuple):
    """Raises each element to `exponent`."""

    exponent: float
    regular: Array | None = None  # for a root, its argument; NaN where that is too near to zero
    flat: Array | None = None  # where PyTorch sets the gradient to zero, whatever the slope


class Choice(NamedTuple):
    """Each output copies one of several inputs, as a maximum does.

    The first three arrays have the shape [outputs, taps].
    """

    sources: Array  # each tap's position in the input
    candidates: Array  # marks the taps that may win
    inside: Array  # marks the taps that are not padding
    free: Array  # [outputs]: where not even the total of the gradient is promised

    @property
    def undecided(self) -> Array:
        """Marks the outputs whose gradient a backend may place in more than one way."""
        return np.asarray((self.candidates.sum(-1) > 1) | self.free)

    def weights(self, policy: Policy) -> Array:
        """Marks the taps that each output copies under a policy.

        - "first": its first candidate.
        - "decided": its only candidate, and nothing if it is undecided.
        - "possible": every tap that may get some of its gradient.
        - "whole": every tap that is not padding.
        """
        candidates = self.candidates
        if policy == "first":
            return np.asarray(candidates & (candidates.cumsum(-1) == 1))
        if policy == "decided":
            return np.asarray(candidates & ~self.undecided[:, None])
        if policy == "possible":
            return np.where(self.free[:, None], self.inside, candidates)
        return self.inside


Piece = Linear | Bilinear | Power | Choice


class Either(NamedTuple):
    """A step with two legal readings. A backend follows one of them throughout."""

    readings: tuple[list[Piece], list[Piece]]


Link = Piece | Either
