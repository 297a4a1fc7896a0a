"""A finding's excerpt of expected and observed elements, laid out in the tensor's own rows."""

import re
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

WIDEST = 8  # two rows of this many numbers fit side by side
MOST_ROWS = 12
LONGEST_WHOLE = 10**10  # a whole number below this is written out

Position = tuple[int, ...]


class Element(NamedTuple):
    """One element of a result, with both of its values written for display."""

    position: list[int]
    expected: str
    observed: str
    wrong: bool


class Excerpt(NamedTuple):
    """The rows of elements that a report shows, out of a tensor of this shape."""

    shape: list[int]
    rows: list[list[Element]]

    @property
    def caption(self) -> str:
        shown, size = sum(map(len, self.rows)), prod(self.shape)
        return f"shape {self.shape}" + (f", {shown} of {size:,} elements" if shown < size else "")


def elements(excerpt: dict[str, Any]) -> list[Element]:
    """Returns the elements of a stored excerpt, which is a run of the flattened tensor."""
    shape, start = excerpt.get("shape", ()), excerpt.get("start", 0)
    triples = zip(*(excerpt.get(name, ()) for name in ("expected", "observed", "wrong")))
    return [
        Element(_position(flat, shape), *_written(expected, observed, wrong), bool(wrong))
        for flat, (expected, observed, wrong) in enumerate(triples, start)
    ]


class Differences:
    """Which elements of a result are wrong, as far as a finding tells.

    An excerpt marks a short run of the tensor, which includes the first wrong element. The
    finding's detail counts the wrong ones in the whole tensor, and that may settle the rest.
    """

    def __init__(self, excerpt: dict[str, Any], detail: str) -> None:
        self.shape: Position = tuple(excerpt.get("shape", ()))
        recorded = {tuple(each.position): each.wrong for each in elements(excerpt)}
        self.wrong = [position for position, is_wrong in recorded.items() if is_wrong]
        self._last_recorded = max(recorded, default=())
        total = re.search(r"\((\d+) of \d+ differ\)$", detail)
        self.total = int(total[1]) if total else None

    def is_wrong(self, position: Position) -> bool | None:
        """Returns whether the element at this index is wrong, or None if that is not known."""
        if position <= self._last_recorded or self.total == len(self.wrong):
            return position in self.wrong
        return True if self.total == prod(self.shape) else None


def laid_out(excerpt: dict[str, Any]) -> Excerpt | None:
    """Returns the rows around the first wrong element, or None if the excerpt is empty.

    A row ends where the tensor's last dimension does, or after WIDEST elements.
    """
    rows: list[list[Element]] = []
    for element in elements(excerpt):
        if not rows or len(rows[-1]) == WIDEST or element.position[-1:] == [0]:
            rows.append([])
        rows[-1].append(element)
    if not rows:
        return None
    first = next((n for n, row in enumerate(rows) if any(each.wrong for each in row)), 0)
    start = max(0, min(first - 2, len(rows) - MOST_ROWS))
    return Excerpt(list(excerpt.get("shape", ())), rows[start : start + MOST_ROWS])


def _position(flat: int, shape: Sequence[int]) -> list[int]:
    """Returns the index in a tensor of this shape of the element with this flat index."""
    position = []
    for size in reversed(shape):
        flat, at = divmod(flat, size or 1)
        position.append(at)
    return position[::-1]


def _written(expected: Any, observed: Any, wrong: bool) -> tuple[str, str]:
    """Writes both numbers in few digits, but in enough that a wrong one looks different."""
    if not wrong:
        return _number(expected, 6), _number(observed, 6)
    first, second = told_apart([expected, observed])
    return first, second


def told_apart(values: Sequence[Any]) -> list[str]:
    """Writes numbers in six digits, or in more if two that differ would then look the same."""
    distinct = len({_number(value, 17) for value in values})
    for digits in (6, 9, 17):
        written = [_number(value, digits) for value in values]
        if len(set(written)) == distinct:
            break
    return written


def _number(value: Any, digits: int) -> str:
    if not isinstance(value, float):
        return str(value)
    if value.is_integer() and abs(value) < LONGEST_WHOLE:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"
