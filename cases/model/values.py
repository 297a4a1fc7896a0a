"""Supplies the values that a case leaves out: the default pattern, gaps and batch entries."""

from functools import lru_cache

import numpy as np

from poolfuzz.cases.model.dtypes import Array, Dtype
from poolfuzz.cases.model.layout import Layout

LONG = 64  # more values than this are too many to read
GOLDEN = (5**0.5 - 1) / 2


def spread(count: int) -> Array:
    """Returns `count` fractions in [0, 1) that look shuffled. A larger count only appends more."""
    return np.arange(1, count + 1) * GOLDEN % 1


@lru_cache(maxsize=2)  # an input and its cotangent; at a real model's size this takes seconds
def _shuffle(count: int) -> Array:
    return np.argsort(spread(count), kind="stable")


def largest_exact_integer(dtype: Dtype) -> int:
    """Returns the number up to which the dtype, and a float64 too, holds every integer."""
    return int(1 / dtype.roundoff) if dtype.is_float else int(min(dtype.highest, 2**53))


def default_values(count: int, dtype: Dtype) -> Array:
    """Returns -1, 2, -3, 4 and so on, shuffled. They repeat only if the dtype has too few."""
    ranks = _shuffle(count)
    if dtype.lowest == 0:
        return np.asarray((ranks + 1) % 256)
    period = largest_exact_integer(dtype)
    # Every second period swaps the signs, which doubles the supply of distinct values.
    # An odd period does that by itself.
    parity = ranks if period % 2 else ranks + ranks // period
    return np.asarray(np.where(parity % 2, 1, -1) * (ranks % period + 1), dtype.wide)


def differing(values: Array, others: Array) -> Array:
    """Returns a mask of where two arrays differ. NaN equals NaN, and 0 differs from -0."""
    is_same = (values == others) & (np.signbit(values) == np.signbit(others))
    return np.asarray(~is_same & ~(np.isnan(values) & np.isnan(others)))


def background(values: Array, dtype: Dtype) -> Array:
    """Returns what to abridge the flat `values` against.

    That is the number that over half of them equal, as an array of rank 0, or else the default
    pattern.
    """
    bits, counts = np.unique(values.view(np.int64), return_counts=True)  # to tell 0 from -0
    if 2 * counts.max() > len(values):
        return np.array(bits[counts.argmax()]).view(values.dtype)
    return default_values(len(values), dtype)


def gap_value(dtype: Dtype) -> int:
    """Returns the filler between elements: large enough to win a maximum and to shift a mean."""
    return int(min(dtype.highest, 28672))


def stored(values: Array, layout: Layout, dtype: Dtype) -> Array:
    """Returns a flat storage that holds `values` in `layout`, with `gap_value` in between.

    Where elements share memory, the last one's value is kept.
    """
    if layout.is_plain:
        return np.ascontiguousarray(values.reshape(-1))
    storage = np.full(layout.span, gap_value(dtype), dtype.wide)
    if layout.shares_memory:
        storage[layout.positions().reshape(-1)] = values.reshape(-1)
    else:
        layout.window(storage)[...] = values.reshape(layout.shape)
    return storage


def batch_entry(values: Array, entry: int, dtype: Dtype) -> Array:
    """Returns the values of one entry of a vmapped operand.

    Entry 0 is `values`. Entry n is those rotated by n places and increased by n, so that a backend
    which mixes up entries gives a wrong result.
    """
    if not entry:
        return values
    return dtype.round(np.roll(values.reshape(-1), entry) + entry).reshape(values.shape)
