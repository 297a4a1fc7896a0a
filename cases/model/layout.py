"""Where a tensor's elements lie in its storage."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate, pairwise
from math import gcd, prod
from operator import mul
from typing import NamedTuple

import numpy as np

from poolfuzz.cases.model.dtypes import Array

Shape = tuple[int, ...]


def dense_strides(shape: Shape, order: Iterable[int] | None = None) -> Shape:
    """Strides without gaps, with the dimensions stored in `order`, outermost first."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(list(range(len(shape)) if order is None else order)):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)


def channels_last_order(rank: int, channel: int = 1) -> list[int]:
    return [dim for dim in range(rank) if dim != channel] + [channel]


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def span(self) -> int:
        """The length of the shortest storage that holds the tensor."""
        reach = sum(map(mul, self.shape, self.strides)) - sum(self.strides)
        return self.offset + (0 if 0 in self.shape else reach + 1)

    @property
    def is_plain(self) -> bool:
        return self == contiguous(self.shape)

    @property
    def is_contiguous(self) -> bool:
        return self.steps_like(contiguous(self.shape).strides)

    @property
    def is_expanded(self) -> bool:
        return self.size > 0 and any(n > 1 and not s for n, s in zip(self.shape, self.strides))

    @property
    def shares_memory(self) -> bool:
        """Whether two elements lie at one position."""
        if not self.size:
            return False
        reach = 0
        for stride, size in sorted(zip(self.strides, self.shape)):
            if size > 1 and stride <= reach:
                if self.size > self.span - self.offset:
                    return True
                positions = np.sort(self.positions(), axis=None)  # np.unique is 60 times slower
                return bool((positions[1:] == positions[:-1]).any())
            reach += (size - 1) * stride
        return False

    def dim_order(self) -> list[int]:
        """The dimensions from the outermost in memory to the innermost."""
        return sorted(range(len(self.shape)), key=lambda dim: -self.strides[dim])

    def steps_like(self, strides: Shape) -> bool:
        """Whether `strides` reach the same elements: a dimension of size 1 is never stepped."""
        if strides == self.strides or not self.size:
            return True
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, strides))

    def as_views(self) -> tuple[Shape, Shape, list[int]] | None:
        """The shape of a dense tensor, steps through it, and the dimension that each one becomes.

        Dimensions of size 1 or stride 0 are left out. None if slices cannot make the layout.
        """
        dims = [d for d in self.dim_order() if self.shape[d] > 1 and self.strides[d]] * (
            self.size > 0
        )
        units = [*accumulate((self.strides[dim] for dim in dims), gcd)][:-1] + [1] * bool(dims)
        steps = [self.strides[dim] // unit for dim, unit in zip(dims, units)]
        room = [self.shape[dim] * step for dim, step in zip(dims[:1], steps)]
        room += [outer // inner for outer, inner in pairwise(units)]
        if any((self.shape[dim] - 1) * step >= n for dim, step, n in zip(dims, steps, room)):
            return None
        return tuple(room), tuple(steps), dims

    def positions(self) -> Array:
        found = np.array(self.offset, dtype=np.intp)
        for size, stride in zip(self.shape, self.strides):
            found = found[..., None] + np.arange(size) * stride
        return found

    def window(self, storage: Array) -> Array:
        """The tensor, as a NumPy view of the one-dimensional `storage`."""
        if not self.size:
            return np.empty(self.shape, storage.dtype)
        item = storage.itemsize
        strides = [stride * item for stride in self.strides]
        return np.ndarray(self.shape, storage.dtype, storage, self.offset * item, strides)


@lru_cache(maxsize=4096)
def contiguous(shape: Shape) -> Layout:
    return Layout(shape, dense_strides(shape))
