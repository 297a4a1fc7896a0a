"""The p-norm of each window."""

from math import prod

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.families.avg_pool import averaging
from poolfuzz.oracles.families.max_pool import choice, maxima
from poolfuzz.oracles.family import Computed, Tensors, raised, summed
from poolfuzz.oracles.links import Either, Linear, Link, Piece, Power, linear
from poolfuzz.oracles.tolerance import Value, close
from poolfuzz.oracles.windows import Windows, divisors, windows


def _with_negatives(x: Value, frame: Windows) -> tuple[Value, Windows, Linear]:
    """Follows each plane by its negative, so that a maximum is the largest magnitude.

    Returns the doubled input, the windows that cover both halves, and the map that doubles it.
    """
    sources = np.tile(np.arange(x.data.size).reshape(-1, frame.plane), 2)
    signs = np.repeat([1, -1], frame.plane)
    twice = x.map(lambda a: a.reshape(-1)[sources])
    positions = np.concatenate([frame.positions, frame.positions + frame.plane], -1)
    wider = Windows(positions, np.tile(frame.inside, 2), 2 * frame.plane)
    mirror = linear(sources[..., None], signs[:, None])
    return Value(twice.data * signs, twice.error), wider, mirror


def _infinite_norm(x: Value, frame: Windows, dtype: Dtype) -> Computed:
    """Accepts the maximum in every window, or the largest magnitude in every window.

    PyTorch documents the first, and from 2.13 the second.
    """
    best, candidates = maxima(x, frame, dtype)
    mirrored, wider, mirror = _with_negatives(x, frame)
    largest, extremes = maxima(mirrored, wider, dtype)

    def legal(observed: Array) -> Array:
        accepted = [value.accepts(observed.reshape(best.data.shape)) for value in (best, largest)]
        return max(accepted, key=np.count_nonzero).reshape(observed.shape)

    def links() -> list[Link]:
        of_magnitudes: list[Piece] = [mirror, choice(wider, largest, extremes)]
        return [Either(([choice(frame, best, candidates)], of_magnitudes))]

    error = np.where(close(largest.data, best.data, None), best.bound(), np.inf)
    return Computed([Value(best.data, error, legal)], links)


def _sums_to_zero(x: Value, frame: Windows, p: float, dtype: Dtype) -> Array:
    """Marks the windows whose powers sum to exactly zero, however a backend rounds."""
    taps = frame.gather(x.data, 0)
    is_exact = (frame.gather(x.bound(), 0) == 0) & (taps == np.rint(taps))
    is_exact &= (p == 1) | (np.abs(taps) <= 1)
    adds_exactly = np.abs(taps).sum(-1) * dtype.roundoff <= 1
    return np.asarray(is_exact.all(-1) & adds_exactly & ((taps**p).sum(-1) == 0)).ravel()


def lp_pool(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    frame, dtype, p = windows(stage), DTYPES[stage.source.dtype], stage.args["norm_type"]
    if p == np.inf:
        return _infinite_norm(x, frame, dtype)
    # PyTorch scales the average by the kernel's size, also where a window overhangs the input.
    divisor = divisors(stage)
    size = float(prod(axis.width for axis in stage.axes))
    total = summed(raised(x, p, dtype).map(lambda a: frame.gather(a, 0)), dtype, divisor / size)
    if padding := size - frame.positions.shape[-1]:  # the average may underflow before it is scaled
        total.error = total.bound() + np.where(total.data != 0, padding * dtype.tiny, 0.0)

    def links() -> list[Link]:
        regular = np.where(np.abs(total.data) > 8 * total.bound(), total.data, np.nan)
        scaling = linear(np.arange(regular.size)[:, None], np.array(size))
        mean = averaging(frame, len(regular), divisor)
        flat = _sums_to_zero(x, frame, p, dtype)
        # Below p = 1 the slope at zero is infinite, which must not spoil a window's zero gradient.
        only_in_flat = np.zeros(x.data.size, bool)
        only_in_flat[mean.columns] = True
        only_in_flat[mean.columns[~flat[mean.rows]]] = False
        return [Power(p, flat=only_in_flat), mean, scaling, Power(1 / p, regular.ravel(), flat)]

    return Computed([raised(total, 1 / p, dtype)], links)


REFERENCES = {"lp_pool": lp_pool}
