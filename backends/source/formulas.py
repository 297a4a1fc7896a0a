"""NumPy source that computes a large operand, so that a reproducer need not list its elements."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poolfuzz.cases.model.dtypes import Array, Dtype
from poolfuzz.cases.model.values import (
    GOLDEN,
    background,
    default_values,
    differing,
    gap_value,
    largest_exact_integer,
)
from poolfuzz.cases.operators.parameters import literal
from poolfuzz.cases.plans.transforms import Operand

MOST_LISTED = 256


class Formula(NamedTuple):
    lines: list[str]  # they leave the flat storage in the variable
    exceptions: Array  # the positions that `lines` get wrong, which the caller must assign


def _pattern(name: str, count: int, dtype: Dtype) -> list[str]:
    """Returns source that leaves the same numbers in `name` as `default_values` gives."""
    shuffle = f'order = np.argsort(np.arange(1, {count + 1}) * {GOLDEN} % 1, kind="stable")'
    if dtype.lowest == 0:
        return [shuffle, f"{name} = (order + 1) % 256"]
    lap = largest_exact_integer(dtype)  # after this many, magnitudes start again to stay exact
    signs = "1.0, -1.0" if dtype.is_float else "1, -1"
    turn = f"(order + order // {lap})" if count > lap and lap % 2 == 0 else "order"
    size = f"(order % {lap} + 1)" if count > lap else "(order + 1)"
    return [shuffle, f"{name} = np.where({turn} % 2, {signs}) * {size}"]


def _guesses(name: str, elements: Array, dtype: Dtype) -> Iterator[tuple[list[str], Array]]:
    """Yields formulas that may give the elements, each as its source and what it computes."""
    count = len(elements)
    if not (fill := background(elements, dtype)).ndim:
        yield [f"{name} = np.full({count}, {literal(fill.item())})"], fill.repeat(count)
    yield _pattern(name, count, dtype), default_values(count, dtype)
    if count > 1 and not dtype.is_float:  # as indices often are
        first, step = int(elements[0]), int(elements[1] - elements[0])
        yield [f"{name} = {first} + {step} * np.arange({count})"], first + step * np.arange(count)


def _placing(name: str, operand: Operand, length: int, dtype: Dtype) -> list[str]:
    """Returns source that turns the elements in `name` into the operand's storage of `length`."""
    shape, strides, offset = operand.layout
    lines = []
    for dim, size in operand.batches:
        entry = (*shape[:dim], *shape[dim + 1 :])
        entries = f"[{name}] + [np.roll({name}, n) + n for n in range(1, {size})]"
        lines.append(f"{name} = np.stack([v.reshape({entry}) for v in {entries}], {dim}).ravel()")
    if operand.layout.is_plain:
        return lines
    return [
        *lines,
        f"places = {offset} + np.tensordot({strides}, np.indices({shape}), 1).ravel()",
        f"storage = np.full({length}, {gap_value(dtype)}, {name}.dtype)",
        f"storage[places] = {name}",
        f"{name} = storage",
    ]


def formula(
    name: str, operand: Operand, storage: Array, length: int, dtype: Dtype
) -> Formula | None:
    """Returns source that leaves the operand's storage in `name`, filled with gaps to `length`.

    Returns None if the storage is short enough to list, or no formula gives three quarters of it.
    """
    layout = operand.layout
    # Nested batches are rounded in between, which NumPy cannot do for every dtype.
    if length <= MOST_LISTED or len(operand.batches) > 1 or not (layout.size and layout.shape):
        return None
    if len(storage) != layout.span:  # other inputs lie in it too
        return None
    entry = layout.window(storage)
    for dim, _ in operand.batches:
        entry = entry.take([0], dim)
    for lines, elements in _guesses(name, np.ravel(entry), dtype):
        guessed = operand.storage(elements.reshape(entry.shape), dtype)
        exceptions = np.flatnonzero(differing(guessed, storage))
        if len(exceptions) <= layout.size // 4:
            return Formula(lines + _placing(name, operand, length, dtype), exceptions)
    return None
