"""How much of a backend's own pooling code has run."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Lines:
    """Line coverage, kept as the lines not yet reached. A statement counts as its first line."""

    digest: str  # of all the lines, which another release or build may number differently
    total: int
    unreached: dict[str, dict[str, dict[str, str]]]  # file: function: line number: text

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        lines = cls(**data)
        if lines.reached < 0:  # counting them reads each, so other damage shows here too
            raise ValueError("more lines are unreached than there are")
        return lines

    def missed(self) -> Iterator[tuple[str, str, int, str]]:
        """Yields the file, function, number and text of each unreached line, in order."""
        for file, functions in sorted(self.unreached.items()):
            numbered = [(int(key), name) for name, lines in functions.items() for key in lines]
            for number, name in sorted(numbered):
                yield file, name, number, functions[name][str(number)]

    @property
    def reached(self) -> int:
        return self.total - sum(1 for _ in self.missed())

    def then(self, later: "Lines") -> "Lines":
        """Returns the lines that either has reached, or only `later` if the code has changed."""
        if later.digest != self.digest:
            return later
        unreached: dict[str, dict[str, dict[str, str]]] = {}
        for file, function, number, text in later.missed():
            if str(number) in self.unreached.get(file, {}).get(function, {}):
                unreached.setdefault(file, {}).setdefault(function, {})[str(number)] = text
        return Lines(self.digest, self.total, unreached)
