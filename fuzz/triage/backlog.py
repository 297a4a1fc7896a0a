"""Holds one backend's failures until they can be examined, and chooses which is next."""

from bisect import insort
from collections import Counter
from collections.abc import Iterator
from math import inf

from poolfuzz.findings.identity import ERRORS, urgency
from poolfuzz.findings.waiting import Waiting
from poolfuzz.fuzz.triage.failure import Failure

ROOM = 500  # the most failures to hold, since a common fault fails many times a second
_RESUMED = "resumed"  # names the group of `Backlog.resumed`; no finding's id looks like this
_TURNS_LATE = 2.5  # how long a group is held back for each thing that makes it less serious


def _size(failure: Failure) -> tuple[int, int]:
    return len(failure.seen.features), failure.case.input.layout.size


def is_silent(failure: Failure) -> bool:
    """Returns whether the failure is a wrong result on valid input, which no user would notice."""
    is_lesser, _ = urgency(failure.case, failure.check, failure.seen.features)
    return not is_lesser


class Backlog:
    """The failures that wait, in groups that are each sorted with the smallest case first.

    A suspect is a failure that no known finding fits, so it may have a new cause. A lookalike has
    the essential features of a known finding, and needs an experiment to show whether that explains
    it. A resumed failure was left in the store's queue by an earlier run.

    With `hangs_first`, hangs are examined before all else. Otherwise they come last.
    """

    def __init__(self, hangs_first: bool) -> None:
        self.suspects: dict[str, list[Failure]] = {}  # by provisional id
        self.lookalikes: dict[str, list[Failure]] = {}  # by the finding that may explain them
        self.resumed: dict[str, Waiting] = {}  # the last is taken first
        self.dropped: list[Waiting] = []  # those that did not fit in ROOM
        self._hangs_first = hangs_first
        self._served: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Failure]:
        for groups in (self.suspects, self.lookalikes):
            for group in groups.values():
                yield from group

    def add(self, failure: Failure, like: str | None) -> None:
        """Adds a lookalike of the finding with the id `like`, or a suspect if that is None."""
        groups, key = (self.lookalikes, like) if like else (self.suspects, failure.key)
        insort(groups.setdefault(key, []), failure, key=_size)
        everything = [*self.suspects.values(), *self.lookalikes.values()]
        if sum(map(len, everything)) + len(self.resumed) > ROOM:
            self._drop_one()

    def _drop_one(self) -> None:
        """Moves the failure that is least likely to have a new cause to `dropped`.

        That is the largest case in the biggest group of lookalikes, or else the oldest resumed
        failure, or else the largest case in the biggest group of suspects. A group always keeps its
        last member, so the backlog can exceed ROOM.
        """
        lookalikes = max(self.lookalikes.values(), key=len, default=[])
        suspects = max(self.suspects.values(), key=len, default=[])
        if len(lookalikes) <= 1 and self.resumed:
            self.dropped.append(self.resumed.pop(next(iter(self.resumed))))
        elif len(lookalikes) > 1 or len(suspects) > 1:
            failure = lookalikes.pop() if len(lookalikes) > 1 else suspects.pop()
            self.dropped.append(Waiting(failure.case, failure.check))

    def take_all(self) -> list[Failure]:
        """Removes and returns all suspects and lookalikes. Resumed failures stay."""
        failures = list(self)
        self.suspects, self.lookalikes = {}, {}
        return failures

    @property
    def has_silent_suspect(self) -> bool:
        return any(is_silent(group[0]) for group in self.suspects.values())

    def next_suspect(self) -> Failure:
        """Removes and returns the suspect to examine next. There must be one.

        Silent wrong results come first, because they matter most and may explain errors too.
        Only a hang that would slow the whole search goes before them. Among the rest the groups
        take turns, and a less serious group starts a few turns late.
        """

        def rank(key: str) -> tuple[bool, bool, float]:
            first = self.suspects[key][0]
            is_hang = first.check == "hang"
            mild_signs = [first.check in (*ERRORS, "layout"), "invalid" in first.seen.features]
            turns = self._served[key] + _TURNS_LATE * mild_signs.count(True)
            if is_hang and not self._hangs_first:
                turns = inf
            return not (is_hang and self._hangs_first), not is_silent(first), turns

        key = min(self.suspects, key=rank)
        self.charge(key)
        return _take(self.suspects, key)

    def next_lookalike(self) -> tuple[str, Failure | tuple[str, Waiting]]:
        """Removes a lookalike or a resumed failure, and returns its group's key and the failure.

        A resumed one comes as its id in the queue and its entry. The group that has been charged
        least is chosen, so that no one fault takes all the runs.
        """
        groups = [*self.lookalikes, _RESUMED] if self.resumed else list(self.lookalikes)
        key = min(groups, key=self._served.__getitem__)
        return key, self.resumed.popitem() if key == _RESUMED else _take(self.lookalikes, key)

    def charge(self, key: str) -> None:
        """Counts one turn against the group with this key."""
        self._served[key] += 1


def _take(groups: dict[str, list[Failure]], key: str) -> Failure:
    failure = groups[key].pop(0)
    if not groups[key]:
        del groups[key]
    return failure
