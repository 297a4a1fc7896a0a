"""The text between the brackets of `x[...]`. It is parsed, never evaluated."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from types import EllipsisType
from typing import Any

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.errors import BadInput, quoted
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.parameters import Chance, Given, Integer, Parameter, smaller
from poolfuzz.cases.reading.plain import integer

Item = int | slice | EllipsisType | str | None  # a string is one of LETTERS, or ARANGE
WHOLE = slice(None)
LETTERS = ("i", "j", "k", "l")  # in a key, each stands for the index tensor of that name
ARANGE = "arange"  # stands for all positions of its dimension, in a tensor that the program makes

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


@lru_cache(maxsize=1024)
def parse_key(text: str) -> tuple[Item, ...]:
    """Returns a key's items: "0, ::2" gives `(0, slice(None, None, 2))`. Raises BadInput."""
    inner = text.strip().removeprefix("[").removesuffix("]").strip().removesuffix(",")
    return tuple(_item(part.strip()) for part in inner.split(","))


def _item(text: str) -> Item:
    if text in ("...", "…", "Ellipsis"):
        return ...
    if text in (*LETTERS, ARANGE):
        return text
    parts = [part.strip() for part in text.split(":")]
    numbers = [int(part) if _INTEGER.fullmatch(part) else None for part in parts]
    readable = all(
        part in ("", "None") if number is None else -(2**63) <= number < 2**63
        for part, number in zip(parts, numbers)
    )
    if not text or not readable or len(parts) > 3:
        raise BadInput(f"{quoted(text)} is not an integer, a slice, ... or None")
    return numbers[0] if len(parts) == 1 else slice(*numbers)


def letters_in(key: str) -> list[str]:
    """Returns the letter of each index tensor in the key, as often as it occurs."""
    return [item for item in parse_key(key) if isinstance(item, str) and item != ARANGE]


def key_source(key: str, x: str, variables: Mapping[str, str]) -> str:
    """Returns a key with index tensors as source. `variables` maps each letter to its own."""
    written = key.split(", ")
    sized = [at for at, text in enumerate(written) if text not in ("...", "None")]
    for dim, at in enumerate(sized):
        if written[at] == ARANGE:
            is_from_end = "..." in written[:at]
            written[at] = f"torch.arange({x}.shape[{dim - len(sized) if is_from_end else dim}])"
    return ", ".join(variables.get(text, text) for text in written)


def format_key(items: Sequence[Item]) -> str:
    """Returns the text that `parse_key` reads as these items. No items give ":"."""
    return ", ".join(_text(item) for item in items or [WHOLE])


def _text(item: Item) -> str:
    if not isinstance(item, slice):
        return "..." if item is ... else str(item)
    parts = (item.start, item.stop) if item.step is None else (item.start, item.stop, item.step)
    return ":".join("" if part is None else str(part) for part in parts)


def _dimensions(items: Sequence[Item], rank: int) -> dict[int, int]:
    """Maps the position of each integer, slice and letter to the dimension that it indexes."""
    sized = [at for at, item in enumerate(items) if isinstance(item, int | slice | str)]
    ellipsis = items.index(...) if ... in items else len(items)
    skipped = rank - len(sized)
    dims = {at: dim + (skipped if at > ellipsis else 0) for dim, at in enumerate(sized)}
    return {at: dim for at, dim in dims.items() if 0 <= dim < rank}


@lru_cache(maxsize=64)
def with_sizes(key: str, shape: Shape) -> list[tuple[Item, int]]:
    """Returns each item with the size of the dimension that it indexes, or 0 if there is none."""
    items = parse_key(key)
    dims = _dimensions(items, len(shape))
    return [(item, shape[dims[at]] if at in dims else 0) for at, item in enumerate(items)]


def _any_item(test: Callable[[Any, int], object]) -> Callable[[Given], bool]:
    """Returns a feature's test that holds if `test(item, size)` does for any item of the key."""
    return lambda given: (
        given.shape is not None
        and any(test(item, size) for item, size in with_sizes(given.value, given.shape))
    )


def _bounds(item: Item) -> list[int]:
    ends = (item.start, item.stop) if isinstance(item, slice) else ()
    return [end for end in ends if end is not None]


def _is_negative(item: Item, size: int) -> bool:
    return item < 0 if isinstance(item, int) else any(bound < 0 for bound in _bounds(item))


def _has_step(item: Item, size: int) -> bool:
    return isinstance(item, slice) and (item.step or 1) > 1


def _spells_out_whole(item: Any, size: int) -> bool:
    return bool(_bounds(item)) and item.indices(size) == (0, size, 1)


_FEATURES = (
    Feature("ellipsis", _any_item(lambda item, size: item is ...)),
    Feature("None index", _any_item(lambda item, size: item is None)),
    Feature("integer index", _any_item(lambda item, size: isinstance(item, int))),
    Feature("slice step", _any_item(_has_step)),
    Feature("whole slice", _any_item(_spells_out_whole)),
    Feature("negative bound", _any_item(_is_negative)),
    Feature(
        "over-long bound",
        _any_item(lambda item, size: any(abs(bound) > size for bound in _bounds(item))),
        prerequisites=("whole slice",),
    ),
)


def _simpler_items(item: Item, size: int) -> Iterator[Item]:
    """Yields what the minimizer may try in place of an item, the boldest first."""
    if isinstance(item, str):  # its tensor would have to go too, which is the operator's move
        return
    yield WHOLE
    if isinstance(item, int):
        place = item % max(size, 1)
        yield slice(place, place + 1)
        yield from (place, *smaller(item, 0))
    elif isinstance(item, slice) and (item.step or 1) > 0:
        start, stop, step = item.indices(size)
        yield slice(start or None, stop if stop < size else None, step if step > 1 else None)
        yield slice(item.start, item.stop)
        yield slice(None, item.stop, item.step)
        yield slice(item.start, None, item.step)
        yield from (slice(n, item.stop, item.step) for n in _nearer_zero(item.start))
        yield from (slice(item.start, n, item.step) for n in _nearer_zero(item.stop))
        yield from (slice(item.start, item.stop, n) for n in smaller(item.step or 1, 2))


def _nearer_zero(bound: int | None) -> list[int]:
    return [-n for n in smaller(-bound)] if bound and bound < 0 else smaller(bound or 0)


class Key(Parameter):
    """The key of an indexing or an assignment, held as text such as ":, 0"."""

    def read(self, data: Any, dtype: str) -> Any:
        key = self._normalized(data)
        if any(isinstance(item, str) for item in parse_key(key)):
            ways = "advanced_index reads through one, and advanced_assign writes"
            raise BadInput(f"{quoted(key)} has an index tensor; {ways}")
        return key

    def _normalized(self, data: Any) -> str:
        key = str(integer(data)) if type(data) is int else data
        if not isinstance(key, str) or re.match(r"\w+\[", key):
            raise BadInput(f'expected what stands in x[...], such as ":, 0", got {quoted(data)}')
        limits.within(len(key), 1000, "the length")
        return format_key(parse_key(key))

    def source(self, value: Any) -> str:
        return format_key(parse_key(value))

    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        return (*_FEATURES, *self._magnitude_features())

    def numbers(self, value: Any) -> list[int]:
        return [int(number) for number in _INTEGER.findall(value)]

    def with_number(self, value: Any, at: int, number: int) -> Any:
        start, end = list(_INTEGER.finditer(value))[at].span()
        return f"{value[:start]}{number}{value[end:]}"

    def smaller(self, value: Any, shape: Shape) -> Iterator[Any]:
        items = parse_key(value)
        dims = _dimensions(items, len(shape))
        for at, item in enumerate(items):
            options: list[list[Item]] = []
            if item is ...:
                options.append([WHOLE] * (len(shape) - len(dims)))
            elif item is None or (item == WHOLE and at == len(items) - 1):
                options.append([])
            if at in dims:
                options += [[simpler] for simpler in _simpler_items(item, shape[dims[at]])]
            yield from (format_key([*items[:at], *new, *items[at + 1 :]]) for new in options)

    def renumbered(self, value: Any, old: int, new: int) -> Any:
        def change(item: Any) -> Any:
            if isinstance(item, slice):
                return slice(change(item.start), change(item.stop), item.step)
            return Integer().renumbered(item, old, new)

        return format_key([change(item) for item in parse_key(value)])

    def without_dimension(self, value: Any, dim: int, rank: int) -> Any:
        items = parse_key(value)
        dims = _dimensions(items, rank)
        return format_key([item for at, item in enumerate(items) if dims.get(at) != dim])

    def spoiled(self, dice: Chance, given: Given, beyond: int) -> Any:
        starts: list[list[Item]] = [[beyond], [-beyond - 1], [slice(None, None, -1)], [0] * 7]
        return format_key((*dice.pick(starts), *parse_key(given.value)[1:]))


class KeyWithTensors(Key):
    """A key such as ":, i", in which at least one letter stands for an index tensor."""

    def read(self, data: Any, dtype: str) -> Any:
        if not letters_in(key := self._normalized(data)):
            raise BadInput(f'{quoted(key)} names no index tensor; use a letter, as in ":, i"')
        return key

    def spoiled(self, dice: Chance, given: Given, beyond: int) -> Any:
        starts: list[list[Item]] = [[beyond], [slice(None, None, -1)], [0] * 7]
        return format_key((*dice.pick(starts), *parse_key(given.value)))
