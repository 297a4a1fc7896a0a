"""The geometry of windows along one dimension, which is called an axis.

Every axis has a `size` (of the input), a number of `windows`, a `width` (the most elements in a
window) and a `reach` (the most of those that can lie in the input). A tap is a position that a
window reads, and one outside `range(size)` reads nothing of the input.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.dtypes import Array


def output_size(
    *, size: int, kernel: int, stride: int, padding: int = 0, dilation: int = 1, ceil_mode: bool
) -> int:
    """Returns the number of windows, by PyTorch's formula. It is under 1 if none fits.

    `ceil_mode` adds a last, partial window, unless that would start in the right padding.
    """
    room = size + 2 * padding - dilation * (kernel - 1) - 1
    count = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
    return count - 1 if ceil_mode and (count - 1) * stride >= size + padding else count


class Sliding(NamedTuple):
    """Windows of one size at even distances.

    A transposed convolution has the axes of the convolution that it transposes: `size` is its
    result's, and `windows` its input's.
    """

    size: int
    kernel: int
    stride: int
    padding: int = 0
    dilation: int = 1
    ceil_mode: bool = False
    # How much longer the padding is at the end than at the start. It is 1 where "same" is uneven,
    # and negative where an `output_padding` is so long that further windows would fit into it.
    extra: int = 0
    is_weighted: bool = False  # each tap has a weight, as in a convolution

    @property
    def windows(self) -> int:
        return _windows(self)

    @property
    def width(self) -> int:
        return self.kernel

    @property
    def reach(self) -> int:
        """The most elements of the input that one window can touch."""
        return max(1, min(self.kernel, -(-self.size // self.dilation)))

    @property
    def padded_size(self) -> int:
        """The size with both paddings, and with what the last window needs beyond them."""
        return self.size + 2 * self.padding + max(self.extra, 0) + max(self.overhang, 0)

    @property
    def extent(self) -> int:
        """The length from a window's first tap to its last, both included."""
        return self.dilation * (self.kernel - 1) + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the padding; negative if it stops short."""
        return -self.spare - self.extra

    @property
    def spare(self) -> int:
        """How much follows the last window, if the padding is even: an `output_padding`."""
        return self.size + 2 * self.padding - (self.windows - 1) * self.stride - self.extent

    def holding(self, windows: int, spare: int = 0) -> "Sliding":
        """Returns the evenly padded axis that has so many windows, and `spare` after the last."""
        size = (windows - 1) * self.stride + self.extent - 2 * self.padding + spare
        return self._replace(size=size, extra=spare % self.stride - spare)

    def padded_to_same(self) -> "Sliding":
        """Returns the axis with a stride of 1, and padded to have a window for each element."""
        padding, extra = divmod(self.extent - 1, 2)
        return self._replace(stride=1, padding=padding, extra=extra)

    @property
    def misses_input(self) -> bool:
        """Whether some window steps over the whole input, or lies in the padding."""
        if self.dilation <= self.size and self.padding < self.extent:
            return False
        return not self.touched()[1].all()

    def _counting(self, count: int) -> Array:
        """Returns `arange(count)`, of Python's integers if positions could overflow an int64."""
        is_small = max(self.padded_size, self.stride, self.dilation) < 2**61
        return np.arange(count, dtype=np.int64 if is_small else object)

    def _starts(self) -> Array:
        return np.asarray(self._counting(self.windows) * self.stride - self.padding)

    def touched(self, margin: int = 0) -> tuple[Array, Array]:
        """Returns, for each window, its first tap in the input and its number of taps there.

        `margin` positions on either side count as part of the input.
        """
        starts = self._starts()
        skipped = np.maximum(-((starts + margin) // self.dilation), 0)
        stop = np.minimum((self.size + margin - 1 - starts) // self.dilation + 1, self.kernel)
        return starts + skipped * self.dilation, np.maximum(stop - skipped, 0)

    def taps(self) -> Array:
        """Returns `reach` taps for each window, which include all those that lie in the input.

        Unlike `kernel_taps`, this stays small when the kernel is far larger than the input.
        """
        if self.reach == self.kernel:
            return self.kernel_taps()
        first, counts = self.touched()
        steps = self._counting(self.reach)
        taps = first[:, None] + steps * self.dilation
        return np.where(steps < counts[:, None], taps, -1).astype(np.intp, copy=False)

    def kernel_taps(self) -> Array:
        """Returns all `kernel` taps of each window, including those in the padding."""
        taps = self._starts()[:, None] + self._counting(self.kernel) * self.dilation
        return np.asarray(np.clip(taps, -1, self.size) if taps.dtype == object else taps, np.intp)


@lru_cache(maxsize=4096)
def _windows(axis: Sliding) -> int:
    """Caches the count, which rules, features and the reference all ask for repeatedly."""
    return output_size(
        size=axis.size + axis.extra,
        kernel=axis.kernel,
        stride=axis.stride,
        padding=axis.padding,
        dilation=axis.dilation,
        ceil_mode=axis.ceil_mode,
    )


class Adaptive(NamedTuple):
    """`windows` windows that share the dimension between them."""

    size: int
    windows: int

    @property
    def width(self) -> int:
        return min(self.size, -(-self.size // max(self.windows, 1)) + 1)

    @property
    def reach(self) -> int:
        return self.width

    def taps(self) -> Array:
        """Returns `width` taps for each window. A shorter window is filled up with -1."""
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

    @property
    def reach(self) -> int:
        return self.kernel

    def marks(self, samples: Array) -> Array:
        """Returns, for each sample, the real numbers whose whole parts place the windows."""
        spacing = (self.size - self.kernel) / max(self.windows - 1, 1)
        return np.asarray((np.arange(self.windows) + samples[:, None]) * spacing)

    def taps(self, samples: Array) -> Array:
        """Returns the taps for each sample and window. The last window ends with the input."""
        whole = self.marks(samples).astype(np.intp)
        starts = whole - whole[:, :1]
        starts[:, -1] = self.size - self.kernel
        return np.asarray(starts[..., None] + np.arange(self.kernel))


Axis = Sliding | Adaptive | Fractional


def may_overflow(axes: Sequence[Axis]) -> bool:
    """Whether the windows are past the integers that PyTorch's kernels count them in."""
    return prod(axis.width for axis in axes) > limits.INTEGER or any(
        max(axis.stride, axis.dilation, axis.padded_size) > limits.PLAIN_INTEGER
        for axis in axes
        if isinstance(axis, Sliding)
    )
