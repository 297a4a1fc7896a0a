"""Which input elements each output element of a pool covers.

A plane is the pooled dimensions of one channel of one batch entry, flattened. A tap is one element
of a window. Pooling a plane of 4 with a kernel of 3, a stride of 2 and a padding of 1 gives the
positions [[0, 0, 1], [1, 2, 3]], of which the very first is padding and so is not `inside`.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.model.windows import Adaptive, Fractional, Sliding
from poolfuzz.cases.operators.operator import Stage


class Windows(NamedTuple):
    """The taps of every window, as arrays of shape [planes or 1, windows, taps].

    Only a fractional pool has other windows in each plane.
    """

    positions: Array  # in the flattened plane; 0 where the tap is not inside
    inside: Array
    plane: int  # the number of elements in a plane

    def gather(self, x: Array, padding: float) -> Array:
        """Returns the value of every tap in every plane of `x`, or `padding` if it is outside."""
        planes = x.reshape(-1, self.plane)
        if len(self.positions) == 1:
            taken = planes[:, self.positions[0]]
        else:
            taken = planes[np.arange(len(planes))[:, None, None], self.positions]
        return np.where(self.inside, taken, padding)

    def sources(self, planes: int) -> Array:
        """Returns the positions in the whole flattened tensor, which has this many planes."""
        return np.asarray(self.positions + self.plane * np.arange(planes)[:, None, None])


def combined(taps: Sequence[Array], sizes: Sequence[int]) -> Windows:
    """Returns the windows of a plane, from the taps along each of its axes and their sizes.

    Each array of `taps` has the shape [planes or 1, windows along the axis, taps along the axis].
    """
    positions, inside = np.zeros((1, 1, 1), np.intp), np.ones((1, 1, 1), bool)
    for tap, size in zip(taps, sizes):
        tap = tap[:, None, :, None, :]
        positions = positions[:, :, None, :, None] * size + tap
        inside = inside[:, :, None, :, None] & (tap >= 0) & (tap < size)
        shape = (len(inside), prod(inside.shape[1:3]), prod(inside.shape[3:]))
        positions, inside = positions.reshape(shape), inside.reshape(shape)
    return Windows(np.where(inside, positions, 0), inside, prod(sizes))


@lru_cache(maxsize=4)
def _fixed(axes: tuple[Sliding | Adaptive, ...]) -> Windows:
    return combined([axis.taps()[None] for axis in axes], [axis.size for axis in axes])


def whole_kernels(stage: Stage) -> Windows:
    """Like `windows`, but with a tap for every element of the kernel, even of a huge one."""
    axes = [axis for axis in stage.axes if isinstance(axis, Sliding)]
    if all(axis.reach == axis.kernel for axis in axes):
        return _fixed(stage.axes)
    return combined([axis.kernel_taps()[None] for axis in axes], [axis.size for axis in axes])


def windows(stage: Stage, samples: Array | None = None) -> Windows:
    """Returns the stage's windows. Taps that lie in the padding may be left out.

    `samples` place the windows of a fractional pool. Raises Undefined if one is out of range, or if
    rounding could move a window.
    """
    if samples is None:
        return _fixed(stage.axes)
    if not ((samples >= 0) & (samples < 1)).all():
        raise Undefined("a sample lies outside [0, 1)")
    columns = list(samples.reshape(-1, len(stage.axes)).T)
    if len(columns) == 2:  # the 2-d operator, unlike the 3-d one, takes the width's sample first
        columns.reverse()
    taps = []
    for axis, column in zip(stage.axes, columns):
        assert isinstance(axis, Fractional)
        marks = axis.marks(column)[:, :-1]
        error = 4 * DTYPES[stage.source.dtype].roundoff * marks
        if (np.abs(marks - np.rint(marks)) < error).any():
            raise Undefined("rounding decides where a fractional window starts")
        taps.append(axis.taps(column))
    return combined(taps, [axis.size for axis in stage.axes])


def divisors(stage: Stage) -> Array:
    """Returns what an average pool divides each window's sum by."""
    counts = _counts(stage.axes, bool(stage.args.get("count_include_pad")))
    if override := stage.args.get("divisor_override"):
        counts = np.full(counts.size, override, counts.dtype)
    if DTYPES[stage.source.dtype].is_float:
        return counts.astype(np.float64)
    # A sum that has not overflowed is below these bounds, so its quotient is 0 at or past them.
    return np.clip(counts, -limits.INTEGER, limits.INTEGER).astype(np.int64)


@lru_cache(maxsize=4)
def _counts(axes: tuple[Sliding | Adaptive, ...], with_padding: bool) -> Array:
    """Returns how many elements each window averages."""
    could_wrap = prod(axis.width for axis in axes) > limits.INTEGER
    counts = np.ones(1, object if could_wrap else np.int64)
    for axis in axes:
        if isinstance(axis, Sliding):
            along = axis.touched(axis.padding if with_padding else 0)[1]
        else:
            along = (axis.taps() >= 0).sum(1)
        counts = np.multiply.outer(counts, along.astype(counts.dtype))
    return counts.reshape(-1)
