"""The geometry of pooling along one dimension."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from poolfuzz.cases.dtypes import Array


def output_size(
    *, size: int, kernel: int, stride: int, padding: int = 0, dilation: int = 1, ceil_mode: bool
) -> int:
    room = size + 2 * padding - dilation * (kernel - 1) - 1
    count = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
    return count - 1 if ceil_mode and (count - 1) * stride >= size + padding else count


class Sliding(NamedTuple):
    """Windows of one size at even distances."""

    size: int
    kernel: int
    stride: int
    padding: int = 0
    dilation: int = 1
    ceil_mode: bool = False

    @property
    def windows(self) -> int:
        return _windows(self)

    @property
    def width(self) -> int:
        return self.kernel

    @property
    def extent(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the padding; negative if it stops short."""
        return (self.windows - 1) * self.stride + self.extent - self.size - 2 * self.padding

    @property
    def misses_input(self) -> bool:
        """Whether some window steps over the whole input, or lies in the padding."""
        if self.dilation <= self.size and self.padding < self.extent:
            return False
        taps = self.taps()
        return not ((taps >= 0) & (taps < self.size)).any(axis=1).all()

    def taps(self) -> Array:
        """For each window, the positions that it covers. Those outside the input are padding."""
        starts = np.arange(self.windows) * self.stride - self.padding
        return np.asarray(starts[:, None] + np.arange(self.kernel) * self.dilation)


@lru_cache(maxsize=4096)
def _windows(axis: Sliding) -> int:
    """Rules, features and the reference all ask, several times for each case."""
    return output_size(**axis._asdict())


class Adaptive(NamedTuple):
    """`windows` windows that share the dimension between them."""

    size: int
    windows: int

    @property
    def width(self) -> int:
        return min(self.size, -(-self.size // max(self.windows, 1)) + 1)

    def taps(self) -> Array:
        i, count = np.arange(self.windows)[:, None], max(self.windows, 1)
        taps = i * self.size // count + np.arange(self.width)
        return np.where(taps < -(-(i + 1) * self.size // count), taps, -1)


class Fractional(NamedTuple):
    """`windows` windows of one size, placed by a sample."""

    size: int
    kernel: int
    windows: int

    @property
    def width(self) -> int:
        return self.kernel

    def marks(self, samples: Array) -> Array:
        """For each sample, the real numbers whose whole parts place the windows."""
        pace = (self.size - self.kernel) / max(self.windows - 1, 1)
        return np.asarray((np.arange(self.windows) + samples[:, None]) * pace)

    def taps(self, samples: Array) -> Array:
        whole = self.marks(samples).astype(np.intp)
        starts = whole - whole[:, :1]
        starts[:, -1] = self.size - self.kernel
        return np.asarray(starts[..., None] + np.arange(self.kernel))


Axis = Sliding | Adaptive | Fractional
