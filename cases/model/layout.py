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
    """Returns strides without gaps. `order` lists the dimensions from the outermost in memory."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(list(range(len(shape)) if order is None else order)):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)


def channels_last_dim_order(rank: int, channel: int = 1) -> list[int]:
    """Returns the dimensions from the outermost in memory, with `channel` moved to the end."""
    return [dim for dim in range(rank) if dim != channel] + [channel]


class Layout(NamedTuple):
    """A shape, with strides and an offset that count elements."""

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
        """Whether it is exactly the layout of a new tensor: row-major strides and no offset."""
        return self == contiguous(self.shape)

    @property
    def is_contiguous(self) -> bool:
        """Whether it is contiguous as in PyTorch, which ignores the offset and unused strides."""
        return self.has_strides_like(contiguous(self.shape).strides)

    @property
    def is_expanded(self) -> bool:
        """Whether a dimension repeats its elements through a stride of 0."""
        return self.size > 0 and any(n > 1 and not s for n, s in zip(self.shape, self.strides))

    @property
    def shares_memory(self) -> bool:
        """Whether two elements lie at one position."""
        if not self.size:
            return False
        # Elements can meet only if some stride is within reach of the smaller ones together.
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

    def has_strides_like(self, strides: Shape) -> bool:
        """Whether `strides` reach the same elements: a dimension of size 1 is never stepped."""
        if strides == self.strides or not self.size:
            return True
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, strides))

    def as_views(self) -> tuple[Shape, Shape, list[int]] | None:
        """Describes the layout as stepped slices of a dense tensor, or returns None if it is not.

        Returns that tensor's shape, the step along each of its dimensions, and the dimension of
        this layout that each becomes. Dimensions of size 1 or stride 0 are left out. Shape (2, 3)
        with strides (6, 2) gives `(2, 6), (1, 2), [0, 1]`.
        """
        dims = [dim for dim in self.dim_order() if self.shape[dim] > 1 and self.strides[dim]]
        if not self.size or not dims:
            return (), (), []
        # Each stride of the dense tensor must divide all the outer ones, and its last one is 1.
        base_strides = [*accumulate((self.strides[dim] for dim in dims[:-1]), gcd), 1]
        steps = [self.strides[dim] // stride for dim, stride in zip(dims, base_strides)]
        base_shape = [self.shape[dims[0]] * steps[0]]
        base_shape += [outer // inner for outer, inner in pairwise(base_strides)]
        if any((self.shape[dim] - 1) * step >= n for dim, step, n in zip(dims, steps, base_shape)):
            return None
        return tuple(base_shape), tuple(steps), dims

    def positions(self) -> Array:
        """Returns each element's index in the storage, in an array of the tensor's shape."""
        grid = np.array(self.offset, dtype=np.intp)
        for size, stride in zip(self.shape, self.strides):
            grid = grid[..., None] + np.arange(size) * stride
        return grid

    def window(self, storage: Array) -> Array:
        """Returns the tensor as a NumPy view of the one-dimensional `storage`."""
        if not self.size:
            return np.empty(self.shape, storage.dtype)
        item = storage.itemsize
        strides = [stride * item for stride in self.strides]
        return np.ndarray(self.shape, storage.dtype, storage, self.offset * item, strides)


@lru_cache(maxsize=4096)
def contiguous(shape: Shape) -> Layout:
    return Layout(shape, dense_strides(shape))


def channels_last(shape: Shape) -> Layout:
    """Returns the dense layout in which dimension 1 is the innermost."""
    return Layout(shape, dense_strides(shape, channels_last_dim_order(len(shape))))
