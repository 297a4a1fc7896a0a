"""Which elements each sample of an interpolation reads along one axis, and with which weights.

Coordinates count the input's elements, so the centre of element 3 is at 3.0. docs/checks.md gives
the reason for each allowance.
"""

from math import frexp
from typing import NamedTuple

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.operators.resizing import Resized

# Kernels compute coordinates in float32 whatever the dtype, and round up to four times on the way.
_COORDINATE_ERROR = 4 * DTYPES["float32"].roundoff
_LONGEST_EXACT = 2**22  # up to here float32 holds every coordinate, if the step is a power of two
_FIXED_POINT_ERROR = 2.0**-14  # of an int16 weight for uint8, relative to the largest weight


class Taps(NamedTuple):
    """What each sample reads. All arrays have the shape [samples, taps].

    A tap may have a weight of zero and still be read, which turns an infinity into NaN.
    """

    sources: Array  # positions along the axis
    weights: Array
    slack: Array  # how far a backend's weight may be from that


class Filter(NamedTuple):
    """The weight of an element as a function of its distance from the sample."""

    radius: int  # 1 for a linear filter, and 2 for a cubic one
    steepness: float  # a bound on its slope
    roundings: int  # a bound on the absolute error of evaluating it, in rounding errors
    a: float = 0.0  # the free coefficient of a cubic one

    def __call__(self, distance: Array) -> Array:
        d, a = np.abs(distance), self.a
        if self.radius == 1:
            return np.asarray(np.maximum(1 - d, 0))
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2
        return np.where(d < 1, near, np.where(d < 2, far, 0))


LINEAR = Filter(1, 1, 3)
CUBIC = Filter(2, 1.5, 32, a=-0.75)  # OpenCV's
ANTIALIASED_CUBIC = CUBIC._replace(a=-0.5)  # Pillow's


def _doubt(axis: Resized, step: float, coordinates: Array) -> Array:
    """Returns how far rounding may move each coordinate."""
    is_exact = frexp(step)[0] in (0, 0.5) and max(axis.size, axis.output) <= _LONGEST_EXACT
    return np.asarray((np.abs(coordinates) + 1) * (0 if is_exact else _COORDINATE_ERROR))


def nearest(axis: Resized, *, is_centred: bool) -> Taps:
    """Returns two taps for each sample: its element, and the other one that it may take instead.

    The two are the same unless the sample is within rounding of the edge between two elements.
    `is_centred` is for "nearest-exact", which places a sample at its centre and not its start.
    """
    step = axis.step()
    from_edge = (np.arange(axis.output)[:, None] + (0.5 if is_centred else 0)) * step
    extremes = from_edge + _doubt(axis, step, from_edge) * [1, -1]
    sources = np.clip(np.floor(extremes), 0, axis.size - 1).astype(np.int64)
    is_tied = sources != sources[:, ::-1]
    return Taps(sources, np.broadcast_to([1.0, 0.0], sources.shape), is_tied.astype(np.float64))


def _within(centres: Array, reach: Array) -> tuple[Array, Array]:
    """Returns a row of positions for each centre, and marks those that are within its reach.

    The rest of a row repeats its first position.
    """
    first = np.ceil(centres - reach)
    positions = first + np.arange(int(2 * reach.max()) + 1)
    is_reached = positions <= centres + reach
    return np.where(is_reached, positions, first).astype(np.int64), is_reached


def _evaluation_error(filter_: Filter, dtype: Dtype) -> float:
    """Returns the absolute error of a weight that is computed at the right coordinate."""
    computed_in = dtype.accumulator if dtype.is_float else DTYPES["float32"]
    return filter_.roundings * computed_in.roundoff + (dtype.roundoff if dtype.is_half else 0)


def _stored(taps: Taps, dtype: Dtype) -> Taps:
    """Allows for the fixed-point weights with which kernels resize an integer image."""
    if dtype.is_float:
        return taps
    error = _FIXED_POINT_ERROR * max(taps.weights.max(), 2.0**-8)  # they have at most 22 bits
    return taps._replace(slack=taps.slack + error * (taps.slack > 0))


def filtered(axis: Resized, filter_: Filter, dtype: Dtype, *, align_corners: bool) -> Taps:
    """Returns the taps of a linear or cubic interpolation. The input's edges are repeated."""
    step, samples = axis.step(align_corners=align_corners), np.arange(axis.output)[:, None]
    centres = samples * step if align_corners else (samples + 0.5) * step - 0.5
    if filter_ is LINEAR:  # it changes no weight, but the second element is now read
        centres = np.maximum(centres, 0)
    doubt = _doubt(axis, step, centres)
    positions, is_read = _within(centres, filter_.radius + doubt)
    weights = filter_(positions - centres) * is_read
    slack = (filter_.steepness * doubt + _evaluation_error(filter_, dtype)) * is_read
    return _stored(Taps(np.clip(positions, 0, axis.size - 1), weights, slack), dtype)


def antialiased(axis: Resized, filter_: Filter, dtype: Dtype, *, align_corners: bool) -> Taps:
    """Returns the taps of a filter that is widened to the step, and cut off at the input's edges.

    `align_corners` changes the step, and not where the first sample lies.
    """
    step = axis.step(align_corners=align_corners)
    centres, width = (np.arange(axis.output)[:, None] + 0.5) * step - 0.5, max(step, 1)
    doubt = _doubt(axis, step, centres + filter_.radius * width)
    positions, is_read = _within(centres, filter_.radius * width + doubt)
    is_read &= (positions >= 0) & (positions < axis.size)
    weights = filter_((positions - centres) / width) * is_read
    slack = (filter_.steepness * doubt / width + _evaluation_error(filter_, dtype)) * is_read
    # The weights are divided by their total, which has the errors of all of them, and its own.
    total = weights.sum(-1, keepdims=True)
    summing = positions.shape[-1] * dtype.accumulator.roundoff
    slack = slack + np.abs(weights) * (slack.sum(-1, keepdims=True) / total + summing)
    sources = np.clip(positions, 0, axis.size - 1)
    return _stored(Taps(sources, weights / total, slack / total), dtype)
