"""Reads plain values from JSON data.

A reader is a function that takes one JSON value, and returns it converted or raises BadInput.
`field` and `items` run a reader on a part of the data, and add that part's place to the error.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import BadInput, quoted, suggestion

_DTYPE_ALIASES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "long": "int64",
    "int": "int32",
    "bf16": "bfloat16",
    **{f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)},
}
_ATEN = re.compile(r"(?:^|\.)aten(?:\.|::)([^.]+)(?:\.\w+)?$")


class _Placed(BadInput):
    """A BadInput that keeps its place, such as `.steps[0].args`, apart from its cause."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(f"{place.lstrip('.')}: {cause}")
        self.place, self.cause = place, cause


@contextmanager
def at(key: str | int) -> Iterator[None]:
    """Puts a key or a list position in front of the place of any BadInput raised inside."""
    place = f"[{key}]" if isinstance(key, int) else f".{key if key.isprintable() else quoted(key)}"
    try:
        yield
    except _Placed as error:
        raise _Placed(place + error.place, error.cause) from None
    except BadInput as error:
        raise _Placed(place, str(error)) from None


def fields(
    data: Any,
    required: tuple[str, ...],
    optional: tuple[str, ...],
    hints: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Checks an object's keys, and returns its fields without those that are null.

    `hints` maps particular unknown keys to advice, in place of the usual suggestion.
    """
    if not isinstance(data, Mapping):
        with_keys = " with " + " and ".join(map(quoted, required)) if required else ""
        raise BadInput(f"expected an object{with_keys}, got {quoted(data)}")
    hints = hints or {}
    if unknown := [key for key in data if key not in required + optional]:
        key = next((key for key in unknown if key in hints), unknown[0])
        hint = hints.get(key) or suggestion(key, required + optional)
        raise BadInput(f"unknown key {quoted(key)}; {hint}")
    for key in required:
        if data.get(key) is None:
            raise BadInput(f'"{key}" is missing')
    return {key: value for key, value in data.items() if value is not None}


def items(data: Any, read: Callable[[Any], Any], limit: int) -> tuple[Any, ...]:
    """Reads each item of a list, which may hold at most `limit`."""
    if not isinstance(data, list | tuple):
        raise BadInput(f"expected a list, got {quoted(data)}")
    limits.within(len(data), limit, "the length")
    values = []
    for position, item in enumerate(data):
        with at(position):
            values.append(read(item))
    return tuple(values)


def field(
    data: Mapping[str, Any], key: str, read: Callable[[Any], Any], default: Any = None
) -> Any:
    """Returns `read(data[key])`, or `default` if the key is absent."""
    with at(key):
        return read(data[key]) if key in data else default


def check_format(data: Any, newest: int) -> None:
    """Raises BadInput unless the data's "format" is absent, or from 1 to `newest`.

    Call it before `fields`, since a newer format may have keys that this release does not know.
    """
    version = field(data, "format", natural, newest) if isinstance(data, Mapping) else newest
    if version > newest:
        raise BadInput(f"format {version} is newer than this poolfuzz reads ({newest}); upgrade it")
    if version < 1:
        raise BadInput("format: formats start at 1")


def integer(value: Any) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int) or isinstance(value, bool):
        raise BadInput(f"expected an integer, got {quoted(value)}")
    if not -limits.INTEGER - 1 <= value <= limits.INTEGER:
        raise BadInput(f"the integer is past the limit of {limits.INTEGER:,}")
    return value


def natural(value: Any) -> int:
    """Reads an integer from 0 to `limits.SIZE`."""
    if (size := integer(value)) < 0:
        raise BadInput(f"expected 0 or more, got {size}")
    limits.within(size, limits.SIZE, "the integer")
    return size


def number(value: Any) -> int | float:
    """Reads a number, or one of the strings "nan", "inf" and "-inf"."""
    if isinstance(value, str) and value.lower().lstrip("+-") in ("nan", "inf", "infinity"):
        with suppress(ValueError):
            return float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise BadInput(f'expected a number, "nan", "inf" or "-inf", got {quoted(value)}')
    if isinstance(value, int) and abs(value) >= 2**1023:
        raise BadInput("the number is too large")
    return value


def scalar(value: Any) -> int | float:
    """Reads a number, as an int if it is whole and at most 2^53 in size, and else as a float."""
    amount = number(value)
    return int(amount) if abs(amount) <= 2**53 and amount == int(amount) else float(amount)


def flag(value: Any) -> bool:
    if isinstance(value, int | float) and value in (0, 1):
        return bool(value)
    raise BadInput(f"expected true or false, got {quoted(value)}")


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise BadInput(f"expected a string, got {quoted(value)}")
    return str(value)


def value_name(value: Any) -> str:
    """Reads the name of a tensor. It goes into source, so it must be a plain identifier."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,31}", text(value)):
        raise BadInput(f"expected a name of up to 32 letters, digits and _, got {quoted(value)}")
    return str(value)


def bare(value: Any) -> str:
    """Reads a name and drops its qualifiers: `torch.ops.aten.select.int` gives `select`."""
    aten = _ATEN.search(name := text(value).strip())
    return aten[1] if aten else name.removesuffix(".default").rpartition(".")[2]


def named(value: Any, what: str, choices: Any) -> str:
    """Reads one of `choices`, ignoring qualifiers. `what` is the noun for the error message."""
    if (name := bare(value)) not in choices:
        raise BadInput(f"unknown {what} {quoted(value)}; {suggestion(name, choices)}")
    return name


def dtype_name(value: Any) -> str:
    name = bare(value).lower()
    return named(_DTYPE_ALIASES.get(name, name), "dtype", DTYPES)


def one_or_many(read: Callable[[Any], Any], *, holes: bool = False) -> Callable[[Any], Any]:
    """Returns a reader of one item, or of a list as a tuple. With `holes`, it may hold null."""

    def item(value: Any) -> Any:
        return None if holes and value is None else read(value)

    def either(value: Any) -> Any:
        if isinstance(value, str) and value.startswith(("(", "[")):
            raise BadInput(f"write a tuple as a list such as [3, 3], not as {quoted(value)}")
        return items(value, item, 64) if isinstance(value, list | tuple) else read(value)

    return either
