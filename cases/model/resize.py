"""A tensor in another shape or dtype, as like the old one as it can be."""

from dataclasses import replace
from math import prod

import numpy as np

from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.layout import Layout, Shape, dense_strides

_MOST_REPEATED = 2**20  # elements that are filled from a smaller tensor's values


def with_dim(tensor: Tensor, at: int) -> Tensor:
    """The tensor with a new dimension of size 1."""
    shape, strides, offset = tensor.layout
    stride = shape[at] * strides[at] if at < len(shape) else 1
    grown = (*shape[:at], 1, *shape[at:])
    strides = (
        dense_strides(grown) if tensor.strides is None else (*strides[:at], stride, *strides[at:])
    )
    return tensor.laid_out(Layout(grown, strides, offset))


def without_dim(tensor: Tensor, at: int) -> Tensor:
    """The tensor's first slice along a dimension."""
    shape = tensor.shape
    thin = resized(tensor, (*shape[:at], 1, *shape[at + 1 :]))
    strides = thin.layout.strides
    return thin.laid_out(
        Layout(shape[:at] + shape[at + 1 :], strides[:at] + strides[at + 1 :], thin.offset)
    )


def resized(tensor: Tensor, shape: Shape) -> Tensor:
    """The tensor in another shape: its values cropped, its layout of the same kind."""
    if shape == tensor.shape:
        return tensor
    if len(shape) != len(tensor.shape):
        # The dimension that came or went is the first from the end at which the shapes part.
        short, long = sorted((shape, tensor.shape), key=len)
        at = next(
            (d + 1 for d in reversed(range(len(short))) if short[d] != long[d - len(short)]), 0
        )
        at += len(long) - len(short) - 1
        changed = (
            with_dim(tensor, min(at, len(short))) if shape is long else without_dim(tensor, at)
        )
        return resized(changed, shape)
    old, values = tensor.layout, tensor.values
    shrinks = all(new <= size for new, size in zip(shape, old.shape))
    if prod(max(size, 1) for size in shape) > max(
        old.size, _MOST_REPEATED
    ):  # it may be past every limit
        values = None if values is None or values.ndim else values
    elif values is not None and values.ndim:
        taken = [np.arange(new) % max(size, 1) for new, size in zip(shape, old.shape)]
        values = values.reshape(old.shape)[np.ix_(*taken)] if old.size else None
    # Of two dimensions with one stride, the one of size 1 is the inner one.
    order = sorted(range(len(shape)), key=lambda dim: (-old.strides[dim], -old.shape[dim]))
    if tensor.strides is None:
        strides = dense_strides(shape)
    elif old.strides == dense_strides(old.shape, order):
        strides = dense_strides(shape, order)
    elif shrinks:
        strides = old.strides
    else:
        spaced = dense_strides(shape, order)
        strides = tuple(2 * new * bool(stride) for new, stride in zip(spaced, old.strides))
    return replace(tensor.laid_out(Layout(shape, strides, old.offset)), values=values)


def retyped(tensor: Tensor, dtype: str) -> Tensor:
    if tensor.dtype == dtype:
        return tensor
    values, old, new = tensor.values, DTYPES[tensor.dtype], DTYPES[dtype]
    if values is not None:
        wide = values.astype(np.float64)
        # An extreme of one dtype becomes the extreme of the other.
        wide = np.where(np.abs(wide) >= old.highest, np.copysign(np.inf, wide), wide)
        wide = np.where(np.isfinite(values), np.clip(wide, new.lowest, new.highest), wide)
        values = new.round(wide if new.is_float else np.nan_to_num(wide, posinf=1, neginf=0))
    return replace(tensor, dtype=dtype, values=values)
