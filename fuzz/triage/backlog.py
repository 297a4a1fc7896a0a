"""The failures of one backend that wait for an experiment, and which of them is next."""

from bisect import insort
from collections import Counter
from collections.abc import Iterator

from poolfuzz.cases.model import Case
from poolfuzz.fuzz.triage.failure import Failure

ROOM = 500  # a wide fault fails many times a second; what finds no room is counted
_RESUMED = ""  # the group of the cases that an earlier run has left


def _size(failure: Failure) -> tuple[int, int]:
    return len(failure.features), failure.plan.work


class Backlog:
    def __init__(self, hangs_first: bool) -> None:
        self.suspects: dict[str, list[Failure]] = {}  # nothing known fits these; by provisional id
        self.lookalikes: dict[str, list[Failure]] = {}  # by the finding that may explain them
        self.resumed: dict[str, Case] = {}
        self.overflow = 0
        self._hangs_first = hangs_first
        self._served: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Failure]:
        for groups in (self.suspects, self.lookalikes):
            for group in groups.values():
                yield from group

    def add(self, failure: Failure, like: str | None) -> None:
        groups, key = (self.lookalikes, like) if like else (self.suspects, failure.key)
        insort(groups.setdefault(key, []), failure, key=_size)
        everything = [*self.suspects.values(), *self.lookalikes.values()]
        if sum(map(len, everything)) + len(self.resumed) > ROOM:
            longest = max(everything, key=len)
            if len(longest) > 1 or self.resumed:
                self.overflow += 1
                _ = longest.pop() if len(longest) > 1 else self.resumed.popitem()

    def take_all(self) -> list[Failure]:
        failures = list(self)
        self.suspects, self.lookalikes = {}, {}
        return failures

    def next_suspect(self) -> Failure:
        def urgency(key: str) -> tuple[bool, float]:
            # Silent wrong results matter most, and they may explain errors too.
            first = self.suspects[key][0]
            can_wait = (first.check == "hang") != self._hangs_first
            mildness = 2.5 * first.check.endswith("valid") + 2.5 * ("invalid" in first.features)
            return can_wait, self._served[key] + mildness

        key = min(self.suspects, key=urgency)
        self.charge(key)
        return _take(self.suspects, key)

    def next_lookalike(self) -> tuple[str, Failure | tuple[str, Case]]:
        """From the group that has had the fewest runs, so that no one fault takes them all."""
        key = min(
            [*self.lookalikes, *[_RESUMED] * bool(self.resumed)], key=self._served.__getitem__
        )
        return key, self.resumed.popitem() if key == _RESUMED else _take(self.lookalikes, key)

    def charge(self, key: str) -> None:
        self._served[key] += 1


def _take(groups: dict[str, list[Failure]], key: str) -> Failure:
    failure = groups[key].pop(0)
    if not groups[key]:
        del groups[key]
    return failure
