"""The dtypes. On the host every float is a float64 and every integer an int64."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Dtype:
    """A PyTorch dtype's range and precision. For an integer dtype, `roundoff` is 0."""

    name: str
    lowest: float
    highest: float
    roundoff: float = 0.0  # the relative error of one rounding
    tiny: float = 0.0  # smaller results may be flushed to zero

    @property
    def is_float(self) -> bool:
        return self.roundoff > 0

    @property
    def is_half(self) -> bool:
        """Whether it is float16 or bfloat16."""
        return self.roundoff > 2**-24

    @property
    def wide(self) -> type[np.float64] | type[np.int64]:
        """The NumPy type in which the host holds values of this dtype."""
        return np.float64 if self.is_float else np.int64

    @property
    def carrier(self) -> str:
        """The NumPy dtype in which values travel to a worker: NumPy has no bfloat16."""
        return "float32" if self.name == "bfloat16" else self.name

    @property
    def accumulator(self) -> "Dtype":
        """The dtype in which kernels are expected to add up values of this one."""
        return DTYPES["float32"] if self.is_half else self

    def round(self, values: Array) -> Array:
        """Returns the nearest values that this dtype holds, as `wide`. Integers wrap around."""
        if self.name == "bfloat16":
            bits: Array = values.astype(np.float32).reshape(-1).view(np.uint32)
            # Keep the upper 16 bits of the float32, and round ties to even.
            bits = (bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000
            return np.asarray(bits.view(np.float32), np.float64).reshape(values.shape)
        if not self.is_float:
            values = values.astype(np.int64, copy=False)
        return values.astype(self.name, copy=False).astype(self.wide, copy=False)


def _floating(name: str, highest: float, digits: int, tiny: float) -> Dtype:
    return Dtype(name, -highest, highest, 2.0**-digits, tiny)


DTYPES = {
    dtype.name: dtype
    for dtype in (
        _floating("float32", (2 - 2**-23) * 2.0**127, 24, 2.0**-126),
        _floating("float64", (2 - 2**-52) * 2.0**1023, 53, 2.0**-1022),
        _floating("float16", 65504.0, 11, 2.0**-24),
        _floating("bfloat16", (2 - 2**-7) * 2.0**127, 8, 2.0**-126),
        Dtype("int64", -(2**63), 2**63 - 1),
        Dtype("int32", -(2**31), 2**31 - 1),
        Dtype("int8", -128, 127),
        Dtype("uint8", 0, 255),
    )
}
FLOATS = tuple(name for name, dtype in DTYPES.items() if dtype.is_float)
