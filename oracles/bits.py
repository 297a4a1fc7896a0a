"""The bits of a tensor, read as another dtype."""

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.oracles.tolerance import Value


def _narrow(data: Array, dtype: str) -> Array:
    """Returns the data as its dtype stores it. A bfloat16 is the upper half of a float32."""
    if dtype == "bfloat16":
        return (np.array(data, np.float32, order="C").view(np.uint32) >> 16).astype(np.uint16)
    return np.array(data, dtype, order="C")


def _wide(bits: Array, dtype: str) -> Array:
    """Reads the bits as `dtype`, and returns them as float64 or int64."""
    if dtype == "bfloat16":
        bits, dtype = bits.view(np.uint16).astype(np.uint32) << 16, "float32"
    return bits.view(dtype).astype(DTYPES[dtype].wide)


def reinterpreted(value: Value, old: str, new: str) -> Value:
    """Returns a value of dtype `old` as `x.view(new)` reads it.

    An element is open if its bits are not certain, as those of a rounded value, a NaN or a zero are
    not. If the two dtypes differ in size, the last dimension grows or shrinks.
    """
    if old == new:
        return value
    flat = value.map(np.atleast_1d)
    is_open = flat.bound() > 0
    if DTYPES[old].is_float:
        is_open |= np.isnan(flat.data) | (flat.data == 0)
    bits = _narrow(flat.data, old)
    data = _wide(bits, new)
    ratio = bits.size / data.size if data.size else 1
    if ratio > 1:
        is_open = np.asarray(is_open.reshape(*data.shape, -1).any(-1))
    else:
        is_open = is_open.repeat(round(1 / ratio), -1)
    # A later step may flush a subnormal number to zero.
    error = np.where((data != 0) & (np.abs(data) < DTYPES[new].tiny), DTYPES[new].tiny, 0.0)
    result = Value(data, np.where(is_open, np.inf, error))
    return result if value.data.ndim else result.reshaped(())
