"""Reads a tensor from JSON data."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import INPUT, Tensor
from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.model.errors import BadInput, quoted
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.values import default_values
from poolfuzz.cases.reading import plain as read

_POSITION = re.compile("0|[1-9][0-9]{0,9}")
# What people bring along from a PyTorch script, and where it belongs in a case.
_TENSOR_HINTS = {
    "size": 'did you mean "shape"?',
    "storage_offset": 'did you mean "offset"?',
    "requires_grad": 'for a gradient, give the case "transforms": ["backward"]',
    "memory_format": 'give "strides", which for channels-last are [H*W*C, 1, W*C, C]',
    "device": "--device chooses it",
}


def _sizes(value: Any) -> Shape:
    return read.items(value, read.natural, limits.RANK)


def read_tensor(data: Any, dtype: str, extra: tuple[str, ...] = ()) -> Tensor:
    """Returns the tensor that JSON data describes, in `dtype` unless it names another.

    `extra` holds the keys that only some tensors may have: "buffer" and "storage".
    """
    optional = ("dtype", "strides", "offset", "values", *extra)
    data = read.fields(data, ("shape",), optional, _TENSOR_HINTS)
    shape, strides = read.field(data, "shape", _sizes), read.field(data, "strides", _sizes)
    if strides is not None and len(strides) != len(shape):
        raise BadInput(f"strides has {len(strides)} entries, but shape has {len(shape)}")
    dtype = read.field(data, "dtype", read.dtype_name, dtype)
    offset = read.field(data, "offset", read.natural, 0)
    layout = Tensor(shape, dtype, strides, offset).layout
    limits.within(math.prod(max(n, 1) for n in shape), limits.ELEMENTS, "the number of elements")
    limits.within(layout.span, limits.STORAGE, "the storage that the strides span")
    values = read.field(data, "values", lambda value: _values(value, shape, DTYPES[dtype]))
    buffer = read.field(data, "buffer", read.flag, False)
    is_abridged = isinstance(data.get("values"), Mapping)
    if data.get("storage", INPUT) != INPUT:
        raise BadInput(f'storage: an input can only lie in that of the first, "{INPUT}"')
    return Tensor(shape, dtype, strides, offset, values, buffer, is_abridged, "storage" in data)


def _element(dtype: Dtype, value: Any) -> int | float:
    number = read.number(value)
    if dtype.is_float:  # a number that rounds to the highest one still fits
        if not math.isfinite(number) or abs(number) <= dtype.highest * (1 + dtype.roundoff / 2):
            return float(number)
    elif dtype.lowest <= number <= dtype.highest and number == int(number):
        return int(number)
    raise BadInput(f"{quoted(value)} does not fit {dtype.name}")


def _abridged(data: Any, count: int, dtype: Dtype) -> Array:
    """Reads `{"fill": 0, "except": {"7": 1}}`. Without a fill, the default pattern is used."""
    data = read.fields(data, ("except",), ("fill",))
    element = partial(_element, dtype)
    limits.within(count, limits.ABRIDGED, "the number of elements with exceptions")
    fill = read.field(data, "fill", element)
    values = default_values(count, dtype) if fill is None else np.full(count, fill, dtype.wide)
    with read.at("except"):
        if not isinstance(exceptions := data["except"], Mapping):
            raise BadInput(f'expected an object such as {{"7": "nan"}}, got {quoted(exceptions)}')
        for place in exceptions:
            if not (_POSITION.fullmatch(read.text(place)) and int(place) < count):
                raise BadInput(f"{quoted(place)} is no row-major position among {count} elements")
            values[int(place)] = read.field(exceptions, place, element)
    return dtype.round(values)


def _values(data: Any, shape: Shape, dtype: Dtype) -> Array:
    """Reads a number to fill with, a flat or nested list, or an abridged list."""
    element = partial(_element, dtype)
    if isinstance(data, Mapping):
        return _abridged(data, math.prod(shape), dtype).reshape(shape or (1,))
    if not isinstance(data, list | tuple):
        return dtype.round(np.array(element(data), dtype.wide))
    if data and isinstance(data[0], list):  # nested, as tolist() gives it
        for size in shape[1:]:
            if not all(isinstance(row, list) and len(row) == size for row in data):
                raise BadInput(f"the nested lists do not have the shape {list(shape)}")
            data = [item for row in data for item in row]
    if len(data) != math.prod(shape):
        raise BadInput(f"{len(data)} values, but shape {list(shape)} has {math.prod(shape)}")
    if (numbers := _plain_numbers(data, dtype)) is None:
        try:
            numbers = np.array([element(item) for item in data], dtype.wide)
        except BadInput:
            numbers = np.array(read.items(data, element, len(data)))  # slower, but names the place
    return dtype.round(numbers).reshape(shape or (1,))


def _plain_numbers(data: Sequence[Any], dtype: Dtype) -> Array | None:
    """Converts a long list at NumPy's speed. Returns None if its items must be read singly."""
    if len(data) > 256 and set(map(type, data)) <= ({int, float} if dtype.is_float else {int}):
        with suppress(OverflowError):
            numbers = np.array(data, dtype.wide)
            if dtype.lowest <= numbers.min() and numbers.max() <= dtype.highest:
                return numbers
    return None
