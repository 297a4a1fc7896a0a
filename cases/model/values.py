"""The values that a case leaves unsaid: the default pattern, gaps and further batch entries."""

from functools import lru_cache

import numpy as np

from poolfuzz.cases.model.dtypes import Array, Dtype
from poolfuzz.cases.model.layout import Layout

LONG = 64  # more values than this are too many to read
GOLDEN = (5**0.5 - 1) / 2


def spread(count: int) -> Array:
    """Fractions in [0, 1) that look shuffled, and whose start does not depend on `count`."""
    return np.arange(1, count + 1) * GOLDEN % 1


@lru_cache(maxsize=2)  # an input and its cotangent; at a real model's size this takes seconds
def _shuffle(count: int) -> Array:
    return np.argsort(spread(count), kind="stable")


def whole_numbers(dtype: Dtype) -> int:
    """How far the dtype can count."""
    return int(1 / dtype.roundoff) if dtype.is_float else int(min(dtype.highest, 2**53))


def default_values(count: int, dtype: Dtype) -> Array:
    """-1, 2, -3, 4 and so on, shuffled; they repeat only when the dtype has no more to give."""
    order = _shuffle(count)
    if dtype.lowest == 0:
        return np.asarray((order + 1) % 256)
    exact = whole_numbers(dtype)
    # Each second lap swaps the signs, which doubles the supply of distinct values.
    signs = np.where((order + order // exact * (exact % 2 == 0)) % 2, 1, -1)
    return np.asarray(signs * (order % exact + 1), dtype.wide)


def differing(values: Array, others: Array) -> Array:
    """Where they differ. NaN equals NaN, and the sign of a zero counts."""
    is_same = (values == others) & (np.signbit(values) == np.signbit(others))
    return np.asarray(~is_same & ~(np.isnan(values) & np.isnan(others)))


def background(values: Array, dtype: Dtype) -> Array:
    """The number that most of the flat `values` are, or else the default pattern."""
    bits, counts = np.unique(values.view(np.int64), return_counts=True)  # to tell 0 from -0
    if 2 * counts.max() > len(values):
        return np.array(bits[counts.argmax()]).view(values.dtype)
    return default_values(len(values), dtype)


def gap_value(dtype: Dtype) -> int:
    """What lies between elements: large enough to win a maximum and to show in an average."""
    return int(min(dtype.highest, 28672))


def stored(values: Array, layout: Layout, dtype: Dtype) -> Array:
    """The storage of a tensor. Where elements share memory, the last value stands."""
    if layout.is_plain:
        return np.ascontiguousarray(values.reshape(-1))
    storage = np.full(layout.span, gap_value(dtype), dtype.wide)
    if layout.shares_memory:
        storage[layout.positions().reshape(-1)] = values.reshape(-1)
    else:
        layout.window(storage)[...] = values.reshape(layout.shape)
    return storage


def batch_entry(values: Array, entry: int, dtype: Dtype) -> Array:
    """Entry `entry` of a vmapped operand: the given values, rotated by it and raised by it."""
    if not entry:
        return values
    return dtype.round(np.roll(values.reshape(-1), entry) + entry).reshape(values.shape)
