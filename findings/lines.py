"""How much of a backend's own pooling code has run."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Lines:
    """A line is the first of a statement."""

    digest: str  # of all the lines, which another release or build may number differently
    total: int
    unreached: dict[str, dict[str, dict[str, str]]]  # file: function: line number: text

    def __iter__(self) -> Iterator[tuple[str, str, int, str]]:
        """The file, function, number and text of each unreached line, in order."""
        for file, functions in sorted(self.unreached.items()):
            found = [(int(n), name, t) for name, some in functions.items() for n, t in some.items()]
            yield from ((file, name, number, text) for number, name, text in sorted(found))

    @property
    def reached(self) -> int:
        return self.total - sum(1 for _ in self)

    def then(self, later: "Lines") -> "Lines":
        """What the two have reached together. Of different code, only the later counts."""
        if later.digest != self.digest:
            return later
        unreached: dict[str, dict[str, dict[str, str]]] = {}
        for file, function, number, text in later:
            if str(number) in self.unreached.get(file, {}).get(function, {}):
                unreached.setdefault(file, {}).setdefault(function, {})[str(number)] = text
        return Lines(self.digest, self.total, unreached)
