"""The text between the brackets of `x[...]`. It is parsed, never evaluated."""

import re
from functools import lru_cache
from types import EllipsisType

from poolfuzz.cases.errors import BadInput, quoted

Item = int | slice | EllipsisType | None

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


@lru_cache(maxsize=1024)
def parse_key(text: str) -> tuple[Item, ...]:
    inner = text.strip().removeprefix("[").removesuffix("]").strip().removesuffix(",")
    return tuple(_item(part.strip()) for part in inner.split(","))


def _item(text: str) -> Item:
    if text in ("...", "…", "Ellipsis"):
        return ...
    parts = [part.strip() for part in text.split(":")]
    numbers = [int(part) if _INTEGER.fullmatch(part) else None for part in parts]
    readable = all(
        part in ("", "None") if number is None else abs(number) < 2**63
        for part, number in zip(parts, numbers)
    )
    if not text or not readable or len(parts) > 3:
        raise BadInput(f"{quoted(text)} is not an integer, a slice, ... or None")
    return numbers[0] if len(parts) == 1 else slice(*numbers)


def format_key(items: tuple[Item, ...]) -> str:
    return ", ".join(_text(item) for item in items)


def _text(item: Item) -> str:
    if not isinstance(item, slice):
        return "..." if item is ... else str(item)
    parts = (item.start, item.stop) if item.step is None else (item.start, item.stop, item.step)
    return ":".join("" if part is None else str(part) for part in parts)
