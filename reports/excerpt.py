"""A finding's excerpt of expected and observed elements, laid out in the tensor's own rows."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

WIDEST = 8  # two rows of this many numbers fit side by side
MOST_ROWS = 12


class Element(NamedTuple):
    position: list[int]
    expected: str
    observed: str
    wrong: bool


class Excerpt(NamedTuple):
    shape: list[int]
    rows: list[list[Element]]

    @property
    def caption(self) -> str:
        shown, size = sum(map(len, self.rows)), prod(self.shape)
        return f"shape {self.shape}" + (f", {shown} of {size:,} elements" if shown < size else "")


def elements(excerpt: dict[str, Any]) -> list[Element]:
    shape, start = excerpt.get("shape", ()), excerpt.get("start", 0)
    found = zip(*(excerpt.get(name, ()) for name in ("expected", "observed", "wrong")))
    return [
        Element(_position(flat, shape), *_written(expected, observed, wrong), bool(wrong))
        for flat, (expected, observed, wrong) in enumerate(found, start)
    ]


def laid_out(excerpt: dict[str, Any]) -> Excerpt | None:
    rows: list[list[Element]] = []
    for element in elements(excerpt):
        if not rows or len(rows[-1]) == WIDEST or element.position[-1:] == [0]:
            rows.append([])
        rows[-1].append(element)
    first = next((n for n, row in enumerate(rows) if any(each.wrong for each in row)), 0)
    start = max(0, min(first - 2, len(rows) - MOST_ROWS))
    return (
        Excerpt(list(excerpt.get("shape", ())), rows[start : start + MOST_ROWS]) if rows else None
    )


def _position(flat: int, shape: Sequence[int]) -> list[int]:
    position = []
    for size in reversed(shape):
        flat, at = divmod(flat, size or 1)
        position.append(at)
    return position[::-1]


def _written(expected: Any, observed: Any, wrong: bool) -> tuple[str, str]:
    """Few digits, but enough that two numbers marked as different look different."""
    for digits in (6, 9, 17):
        pair = _number(expected, digits), _number(observed, digits)
        if not wrong or pair[0] != pair[1]:
            break
    return pair


def _number(value: Any, digits: int) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)
