"""The failures of one backend that wait for an experiment, and which of them is next."""

from bisect import insort
from collections import Counter
from collections.abc import Iterator
from math import inf

from poolfuzz.findings.identity import urgency
from poolfuzz.findings.waiting import Waiting
from poolfuzz.fuzz.triage.failure import Failure

ROOM = 500  # a wide fault fails many times a second; what finds no room is counted
_RESUMED = ""  # the group of the cases that an earlier run has left


def _size(failure: Failure) -> tuple[int, int]:
    return len(failure.seen.features), failure.case.input.layout.size


def is_silent(failure: Failure) -> bool:
    """Whether it is a wrong result on valid input."""
    is_lesser, _ = urgency(failure.case, failure.check, failure.seen.features)
    return not is_lesser


class Backlog:
    def __init__(self, hangs_first: bool) -> None:
        self.suspects: dict[str, list[Failure]] = {}  # nothing known fits these; by provisional id
        self.lookalikes: dict[str, list[Failure]] = {}  # by the finding that may explain them
        self.resumed: dict[str, Waiting] = {}  # the last is taken first
        self.dropped: list[Waiting] = []  # for want of room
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
            self._drop_one()

    def _drop_one(self) -> None:
        """The largest of the commonest kind. What nothing known fits is the last to go."""
        lookalikes = max(self.lookalikes.values(), key=len, default=[])
        suspects = max(self.suspects.values(), key=len, default=[])
        if len(lookalikes) <= 1 and self.resumed:
            self.dropped.append(self.resumed.pop(next(iter(self.resumed))))
        elif group := next((each for each in (lookalikes, suspects) if len(each) > 1), None):
            failure = group.pop()
            self.dropped.append(Waiting(failure.case, failure.check))

    def take_all(self) -> list[Failure]:
        failures = list(self)
        self.suspects, self.lookalikes = {}, {}
        return failures

    @property
    def has_silent_suspect(self) -> bool:
        return any(is_silent(group[0]) for group in self.suspects.values())

    def next_suspect(self) -> Failure:
        """Silent wrong results come first. They matter most, and may explain errors too.

        Only a hang that would slow the whole search goes before them. Among the rest, the groups
        take turns, and a milder one starts a few turns late.
        """

        def order(key: str) -> tuple[bool, bool, float]:
            first = self.suspects[key][0]
            is_costly = first.check == "hang" and self._hangs_first
            is_slow = first.check == "hang" and not self._hangs_first
            is_error, is_invalid = first.check.endswith("valid"), "invalid" in first.seen.features
            turns = self._served[key] + 2.5 * (is_error + is_invalid + (first.check == "layout"))
            return not is_costly, not is_silent(first), inf if is_slow else turns

        key = min(self.suspects, key=order)
        self.charge(key)
        return _take(self.suspects, key)

    def next_lookalike(self) -> tuple[str, Failure | tuple[str, Waiting]]:
        """From the group that has had the fewest runs, so that no one fault takes them all."""
        groups = [*self.lookalikes, _RESUMED] if self.resumed else list(self.lookalikes)
        key = min(groups, key=self._served.__getitem__)
        return key, self.resumed.popitem() if key == _RESUMED else _take(self.lookalikes, key)

    def charge(self, key: str) -> None:
        self._served[key] += 1


def _take(groups: dict[str, list[Failure]], key: str) -> Failure:
    failure = groups[key].pop(0)
    if not groups[key]:
        del groups[key]
    return failure
