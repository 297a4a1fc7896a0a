"""Changes a tensor's shape or dtype, and keeps as much as it can of its values and layout."""

from dataclasses import replace
from math import prod

import numpy as np

from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.layout import Layout, Shape, dense_strides

_MOST_REPEATED = 2**20  # elements that are filled from a smaller tensor's values


def with_dim(tensor: Tensor, at: int) -> Tensor:
    """Returns the tensor with a new dimension of size 1 at position `at`."""
    shape, strides, offset = tensor.layout
    grown = (*shape[:at], 1, *shape[at:])
    if tensor.strides is None:
        return replace(tensor, shape=grown)
    stride = shape[at] * strides[at] if at < len(shape) else 1
    return tensor.laid_out(Layout(grown, (*strides[:at], stride, *strides[at:]), offset))


def without_dim(tensor: Tensor, at: int) -> Tensor:
    """Returns the tensor's first slice along dimension `at`."""
    thin = resized(tensor, (*tensor.shape[:at], 1, *tensor.shape[at + 1 :]))
    shape, strides, offset = thin.layout
    layout = Layout(shape[:at] + shape[at + 1 :], strides[:at] + strides[at + 1 :], offset)
    return thin.laid_out(layout)


def resized(tensor: Tensor, shape: Shape) -> Tensor:
    """Returns the tensor in another shape, of any rank.

    Its values are cropped or repeated. A channels-last tensor stays channels-last, one with gaps
    keeps gaps, and so on, so that a fault which depends on the layout survives the change.
    """
    while len(tensor.shape) < len(shape):
        tensor = with_dim(tensor, min(_extra_dim(tensor.shape, shape), len(tensor.shape)))
    while len(tensor.shape) > len(shape):
        tensor = without_dim(tensor, _extra_dim(shape, tensor.shape))
    if shape == tensor.shape:
        return tensor
    layout = Layout(shape, _resized_strides(tensor, shape), tensor.offset)
    return replace(tensor.laid_out(layout), values=_resized_values(tensor, shape))


def _extra_dim(short: Shape, long: Shape) -> int:
    """Returns a dimension of `long` that `short` lacks: the last at which the two differ.

    The shapes are aligned at their ends, as in broadcasting.
    """
    differing = (n for n in range(1, len(short) + 1) if short[-n] != long[-n])
    return len(long) - next(differing, len(short) + 1)


def _resized_values(tensor: Tensor, shape: Shape) -> Array | None:
    values, old_size = tensor.values, tensor.layout.size
    if values is None or not values.ndim:
        return values
    # The new shape has not been checked against the limits, so it may be too large to fill.
    if not old_size or prod(max(size, 1) for size in shape) > max(old_size, _MOST_REPEATED):
        return None
    taken = [np.arange(new) % old for new, old in zip(shape, tensor.shape)]
    return values.reshape(tensor.shape)[np.ix_(*taken)]


def _resized_strides(tensor: Tensor, shape: Shape) -> Shape:
    if tensor.strides is None:
        return dense_strides(shape)
    old = tensor.layout
    # Of two dimensions with one stride, the one of size 1 is the inner one.
    dim_order = sorted(range(len(shape)), key=lambda dim: (-old.strides[dim], -old.shape[dim]))
    dense = dense_strides(shape, dim_order)
    if old.strides == dense_strides(old.shape, dim_order):
        return dense
    if all(new <= size for new, size in zip(shape, old.shape)):
        return old.strides
    # The old strides may overlap in a larger shape. Leave gaps, and keep expanded dimensions so.
    return tuple(2 * new if stride else 0 for new, stride in zip(dense, old.strides))


def retyped(tensor: Tensor, dtype: str) -> Tensor:
    """Returns the tensor in another dtype, with its values rounded and clipped to that."""
    if tensor.dtype == dtype:
        return tensor
    old, new = DTYPES[tensor.dtype], DTYPES[dtype]
    if (values := tensor.values) is not None:
        wide = values.astype(np.float64)
        # An extreme of one dtype becomes the extreme of the other.
        wide = np.where(np.abs(wide) >= old.highest, np.copysign(np.inf, wide), wide)
        wide = np.where(np.isfinite(values), np.clip(wide, new.lowest, new.highest), wide)
        values = new.round(wide if new.is_float else np.nan_to_num(wide, posinf=1, neginf=0))
    return replace(tensor, dtype=dtype, values=values)
